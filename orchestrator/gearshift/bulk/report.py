"""The sum of a whole job, in memory that does not grow with it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from gearshift.types.result import Result

_LISTED = 10
_SLOWEST = 5
_REASON_CHARACTERS = 200


@dataclass(frozen=True, slots=True)
class TaskSummary:
    """How one task ended. `inference` and `tools` are the seconds in which any of its models, or tools, was busy."""

    id: str
    status: str
    """The result's, or "error" if an error ended it."""
    reason: str | None
    usd: float | None
    seconds: float
    inference: float
    tools: float

    @classmethod
    def of(cls, result: Result[Any]) -> TaskSummary:
        time, status = result.timing, "error" if result.error else result.status
        busy = time.inference + time.overlap, time.tools + time.overlap
        return cls(str(result.task_id), status, result.reason, result.cost.usd, time.wall, *busy)


@dataclass(slots=True)
class JobReport:
    """The outcomes, cost and time of a job's tasks. Times are added up over tasks. `str` gives it as text."""

    outcomes: Counter[str] = field(default_factory=Counter)
    """How many tasks ended with each status, or with "error"."""
    usd: float | None = 0.0
    """The cost of them all, or None when a price is unknown."""
    seconds: float = 0.0
    inference: float = 0.0
    """The seconds in which a task's models were busy."""
    tools: float = 0.0
    """The seconds in which a task's tools were busy."""
    slowest: list[TaskSummary] = field(default_factory=list)
    """The five that took longest."""
    failed: list[TaskSummary] = field(default_factory=list)
    """The first ten that did not end ok."""

    def __str__(self) -> str:
        return "\n".join(report_lines(self))


def add_task(report: JobReport, task: TaskSummary) -> None:
    """Count one more task."""
    report.outcomes[task.status] += 1
    report.usd = None if report.usd is None or task.usd is None else report.usd + task.usd
    report.seconds += task.seconds
    report.inference += task.inference
    report.tools += task.tools
    report.slowest = sorted([*report.slowest, task], key=lambda each: -each.seconds)[:_SLOWEST]
    if task.status != "ok" and len(report.failed) < _LISTED:
        report.failed.append(task)


def report_lines(report: JobReport) -> list[str]:
    """The report as lines of text."""
    if not (total := report.outcomes.total()):
        return ["No task has ended."]
    counts = ", ".join(f"{count:,} {status}" for status, count in report.outcomes.most_common())
    cost = "price unknown" if report.usd is None else f"${report.usd:,.4f}, or ${report.usd / total:.6f} a task"
    parts = {"inference": report.inference, "tools": report.tools}
    split = ", ".join(f"{name} {part:,.1f} s ({part / (report.seconds or 1):.0%})" for name, part in parts.items())
    lines = [
        f"Tasks    {total:,}: {counts}",
        f"Cost     {cost}",
        f"Time     {report.seconds:,.1f} s over all tasks: {split}",
        f"Slowest  {', '.join(f'{each.id} ({each.seconds:,.1f} s)' for each in report.slowest)}",
    ]
    failures = [f"{each.id}: {each.status}: {(each.reason or '')[:_REASON_CHARACTERS]}" for each in report.failed]
    if unlisted := total - report.outcomes["ok"] - len(failures):
        failures.append(f"and {unlisted:,} more")
    return lines + [f"{'' if number else 'Failed':9}{text}" for number, text in enumerate(failures)]
