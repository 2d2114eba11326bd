"""`gearshift report`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from gearshift_adapters.cli.exits import BAD_INPUT
from gearshift_adapters.cli.options import State, state_folder, tell


def report(
    traces: Annotated[
        list[Path] | None,
        Argument(metavar="[TRACE]...", help="Trace files, folders of them, or a batch's results.", readable=False),
    ] = None,
    last: Annotated[int | None, Option(metavar="N", min=1, help="Sum up the last N runs of the command line.")] = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write a self-contained page instead of text.")] = None,
    state: State = None,
) -> None:
    """Show where the time went, and what would have saved it.

    With no TRACE it shows the last run. Several traces are summed up. A file that cannot be read is named and left out,
    and the exit status is then 2.
    """
    from gearshift import ConfigError
    from gearshift_adapters.batch import ResultFile
    from gearshift_adapters.reports.files import RecentTraces, load_traces
    from gearshift_adapters.reports.page import render_page
    from gearshift_adapters.reports.report import RunReport
    from gearshift_adapters.reports.terminal import print_report
    from gearshift_adapters.terminal.batch_progress import print_job_report
    from gearshift_adapters.terminal.console import console

    if traces and last:
        raise ConfigError("--last picks from the runs that are kept. Give either it or trace files.")
    if traces and len(traces) == 1 and (results := ResultFile(traces[0])).holds_results():
        if html:
            raise ConfigError("--html draws traces, and a batch's results hold none. Leave it out.")
        print_job_report(results.report(), console(stderr=False))
        return
    if html and (html.suffix.lower() == ".json" or html.resolve() in map(Path.resolve, traces or ())):
        raise ConfigError(f"--html {html} could overwrite a trace. Name the page to write, such as report.html.")
    loaded, faults = load_traces(traces or RecentTraces(state_folder(state)).last(last or 1))
    if loaded and html:
        try:
            html.write_text(render_page(RunReport.of(loaded)), encoding="utf-8")
        except OSError as error:
            raise ConfigError(f"Cannot write {html}: {error.strerror}.") from error
        tell(f"Wrote {html}")
    elif loaded:
        print_report(RunReport.of(loaded))
    for fault in faults:
        tell(f"gearshift: {fault}")
    if faults:
        raise Exit(BAD_INPUT)
