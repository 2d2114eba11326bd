"""A summary of how a run went."""

from __future__ import annotations

from itertools import groupby
from typing import Any

from rich.text import Text

from gearshift import Result, StepResult
from gearshift_adapters.terminal.console import cell, console, print_table, status_style
from gearshift_adapters.terminal.text import waiting_call

PARTS = ("inference", "tools", "overlap", "waiting", "overhead")
_NAME, _REASON = 40, 400


def print_summary(result: Result[Any]) -> None:
    """Print each step's route, the status, the time split, the cost and any calls that wait, on stderr."""
    out, timing = console(), result.timing
    out.line()
    if result.steps:
        with_items = groupby(result.steps, lambda step: step.id.partition("[")[0])
        print_table(out, (_row(*steps) for _, steps in with_items), ("step", "route", "model", "status"))
        out.line()
    status = f"{result.status}: {result.reason}" if result.reason else result.status
    parts = (f"{name} {getattr(timing, name):.2f}" for name in PARTS)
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


def _row(step: StepResult, *items: StepResult) -> tuple[Text, ...]:
    """A fan-out is one row, with every route and model that its items took."""
    routes = dict.fromkeys(str(each.decision.route) for each in items or [step] if each.decision)
    models = dict.fromkeys(each.model for each in items or [step] if each.model)
    progress = f", {sum(each.status == 'ok' for each in items)} of {len(items)}" if items else ""
    return (
        cell(step.id, "bold", limit=_NAME),
        cell(", ".join(routes) or "-", "cyan"),
        cell(", ".join(models) or "-"),
        cell(step.status + progress, status_style(step.status)),
    )
