"""A summary of how a run went."""

from __future__ import annotations

from typing import Any

from rich.text import Text

from gearshift import Result, StepResult
from gearshift_adapters.terminal.console import cell, console, print_table, status_style
from gearshift_adapters.terminal.text import waiting_call

_PARTS = ("inference", "tools", "overlap", "waiting", "overhead")
_NAME, _REASON = 40, 400


def print_summary(result: Result[Any]) -> None:
    """Print each step's route, the status, the time split, the cost and any calls that wait, on stderr."""
    out, timing = console(), result.timing
    out.line()
    if result.steps:
        print_table(out, map(_row, result.steps), ("step", "route", "model", "status"))
        out.line()
    status = f"{result.status}: {result.reason}" if result.reason else result.status
    parts = (f"{name} {getattr(timing, name):.2f}" for name in _PARTS)
    facts = {
        "status": cell(status, status_style(result.status), limit=_REASON),
        "time": cell(f"{timing.wall:.2f} s: {', '.join(parts)}"),
        "cost": cell(str(result.cost)),
    }
    print_table(out, ((cell(name, "dim"), fact) for name, fact in facts.items()))
    if result.pending:
        out.line()
        out.print(cell(f"Run {result.run_id} waits for approval of:", "yellow"), soft_wrap=True)
        for call in result.pending:
            out.print(f"    {waiting_call(call)}", soft_wrap=True)


def _row(step: StepResult) -> tuple[Text, ...]:
    return (
        cell(step.id, "bold", limit=_NAME),
        cell(str(step.decision.route) if step.decision else "-", "cyan"),
        cell(step.model or "-"),
        cell(step.status, status_style(step.status)),
    )
