"""A batch's progress, spend and time left."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.text import Text

from gearshift.internal import JobReport, report_lines
from gearshift_adapters.batch import Batch, Record
from gearshift_adapters.terminal.console import console
from gearshift_adapters.terminal.text import one_line

_LOG_SECONDS = 30
_FAILURES_SHOWN = 10
_LABEL_WIDTH = 9


@contextmanager
def batch_progress(batch: Batch) -> Iterator[Callable[[Record], None]]:
    """A bar on a terminal, and a line now and then in a log. It ends with the tally, however the batch does."""
    screen = console()
    started = logged = time.monotonic()
    bar = Progress(
        BarColumn(), TextColumn("{task.description}"), console=screen, transient=True, disable=not screen.is_terminal
    )
    row = bar.add_task(f"0/{batch.todo:,}", total=batch.todo)

    def advance(record: Record) -> None:
        nonlocal logged
        done, now = batch.tally.total(), time.monotonic()
        if record["status"] != "ok" and done - batch.tally["ok"] <= _FAILURES_SHOWN:
            screen.print(Text(one_line(f"{record['id']}: {record['status']}: {record['reason']}")[:300]))
        left = timedelta(seconds=round((now - started) / done * max(0, batch.todo - done)))
        state = f"{done:,}/{batch.todo:,}, {_spend(batch)}, {left} left"
        bar.update(row, completed=done, description=state)
        if not screen.is_terminal and now - logged > _LOG_SECONDS:
            logged = now
            screen.print(state)

    try:
        with bar:
            yield advance
    finally:
        counts = [f"{count:,} {status}" for status, count in batch.tally.most_common()]
        counts += [f"{batch.skipped:,} already done"] if batch.skipped else []
        counts += [f"{batch.in_doubt:,} with an effect of unknown outcome"] if batch.in_doubt else []
        if counts:
            screen.print(f"{', '.join(counts)}; {_spend(batch)}; {time.monotonic() - started:.1f} s")


def print_job_report(report: JobReport, screen: Console) -> None:
    for line in report_lines(report):
        screen.print(Text(line[:_LABEL_WIDTH] + one_line(line[_LABEL_WIDTH:])), soft_wrap=True)


def _spend(batch: Batch) -> str:
    return "price unknown" if batch.usd is None else f"${batch.usd:.4f} spent"
