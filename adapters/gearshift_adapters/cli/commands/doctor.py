"""`gearshift doctor`."""

from __future__ import annotations

import json
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from gearshift_adapters.cli.exits import FAILED, run_until_stopped
from gearshift_adapters.cli.options import Json, ModelOptions

if TYPE_CHECKING:
    from gearshift_adapters.models.checkup import Checkup, Finding

_FIGURES = ("first token", "tokens/s")
_TRIALS = ("tools", "follow-up", "typed", "hand-over")


def doctor(
    options: ModelOptions,
    seconds: Annotated[float, Option(metavar="N", help="How long each call may take.")] = 60,
    save: Annotated[
        Path | None, Option(metavar="FILE", help="Save what was sent and received, without keys, for a bug report.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Try each tier's model: its key and speed, a tool call and its follow-up, typed output and a hand-over.

    Each model gets up to five short calls, which its provider charges for.
    """
    from gearshift.internal import ModelPool, require_number
    from gearshift_adapters.cli.running import print_json
    from gearshift_adapters.models.checkup import check_up

    require_number("--seconds", seconds)
    tiers = options.models()
    preset = tiers.pop("preset")
    pool = ModelPool(tiers, preset, {})
    with _report(save) as report:
        checkup = run_until_stopped(check_up(pool, seconds, report["calls"]))
        report.update(asdict(checkup))
    for finding in checkup.models:
        if finding.problem and options.base_url:
            finding.problem = finding.problem.replace("Model(api_key=...)", "GEARSHIFT_API_KEY")
    (print_json if as_json else _print)(checkup)
    if not checkup.ok:
        raise Exit(FAILED)


@contextmanager
def _report(path: Path | None) -> Iterator[dict[str, Any]]:
    """The file is tried before any call is paid for, and written however the calls end."""
    from importlib.metadata import version

    from gearshift import StorageError

    def write(mode: str, text: str) -> None:
        try:
            if path:
                with path.expanduser().open(mode, encoding="utf-8") as file:
                    file.write(text)
        except OSError as error:
            raise StorageError(f"Cannot write {path}: {error.strerror}.") from error

    versions = {"python": platform.python_version(), **{name: version(name) for name in ("gearshift", "litellm")}}
    report: dict[str, Any] = {"format": "gearshift-doctor", "version": 1, "versions": versions, "calls": []}
    write("a", "")
    try:
        yield report
    finally:
        write("w", json.dumps(report, indent=1) + "\n")


def _print(checkup: Checkup) -> None:
    from gearshift_adapters.terminal.console import cell, console, print_table

    out = console(stderr=False)
    print_table(out, map(_row, checkup.models), ("tier", "model", "key", *_FIGURES, *_TRIALS), right=_FIGURES)
    notices = [notice for finding in checkup.models for notice in finding.notices]
    if notices or not checkup.ok:
        out.line()
    for notice in notices:
        out.print(cell(notice, "yellow"))
    for problem in dict.fromkeys(finding.problem for finding in checkup.models if finding.problem):
        out.print(cell(problem, "red"))


def _row(finding: Finding) -> list[str]:
    trials = finding.tools, finding.follow_up, finding.typed_output, finding.hand_over
    return [
        ", ".join(finding.tiers),
        finding.model,
        finding.key or "-",
        "-" if finding.first_token is None else f"{finding.first_token:.2f} s",
        "-" if finding.tokens_per_second is None else f"{finding.tokens_per_second:,.0f}",
        *({True: "yes", False: "no", None: "-"}[passed] for passed in trials),
    ]
