"""An evaluation in the terminal: its progress, its table and its warnings."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from gearshift_adapters.evaluation.plot import deadline_label
from gearshift_adapters.evaluation.report import Report, Score
from gearshift_adapters.terminal.console import cell, console, print_table

_HEADERS = ("deadline", "contender", "right", "95% interval", "late", "failed", "mean time", "mean cost")


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal, and in a log a line at each tenth."""
    out = console()

    def log(done: int, total: int) -> None:
        if done and 10 * done // total > 10 * (done - 1) // total:
            out.print(f"{done:,} of {total:,} runs")

    if not out.is_terminal:
        yield log
        return
    columns = "Evaluating", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=out, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def print_scores(report: Report) -> None:
    out = console(stderr=False)
    for heading, scores in (("", report.scores), ("The router's state was seeded with these runs:", report.seeded)):
        if scores and heading:
            out.print(f"\n{heading}" if report.scores else heading)
        if scores:
            print_table(out, map(_row, scores), _HEADERS, right=_HEADERS[2:])


def print_warnings(report: Report) -> None:
    for warning in report.warnings:
        console().print(cell(warning, "yellow"), soft_wrap=True)


def _row(score: Score) -> Sequence[str]:
    start = deadline_label(score.deadline), score.contender
    if score.interval is None:
        return (*start, "-", f"{score.count('not_recorded'):,} not recorded")
    return (
        *start,
        f"{score.right:.1%}",
        f"{100 * score.interval[0]:.1f}-{score.interval[1]:.1%}",
        f"{score.count('late'):,}",
        f"{score.count('failed'):,}",
        f"{score.mean_seconds:.2f} s",
        "unknown" if score.mean_usd is None else f"${score.mean_usd:.5f}",
    )
