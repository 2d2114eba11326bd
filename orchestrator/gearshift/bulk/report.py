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

    def add(self, task: TaskSummary) -> None:
        """Count one more task."""
        self.outcomes[task.status] += 1
        self.usd = None if self.usd is None or task.usd is None else self.usd + task.usd
        self.seconds += task.seconds
        self.inference += task.inference
        self.tools += task.tools
        self.slowest = sorted([*self.slowest, task], key=lambda each: -each.seconds)[:_SLOWEST]
        if task.status != "ok" and len(self.failed) < _LISTED:
            self.failed.append(task)

    def lines(self) -> list[str]:
        """The report as lines of text."""
        if not (total := self.outcomes.total()):
            return ["No task has ended."]
        counts = ", ".join(f"{count:,} {status}" for status, count in self.outcomes.most_common())
        cost = "price unknown" if self.usd is None else f"${self.usd:,.4f}, or ${self.usd / total:.6f} a task"
        parts = {"inference": self.inference, "tools": self.tools}
        split = ", ".join(f"{name} {part:,.1f} s ({part / (self.seconds or 1):.0%})" for name, part in parts.items())
        lines = [
            f"Tasks    {total:,}: {counts}",
            f"Cost     {cost}",
            f"Time     {self.seconds:,.1f} s over all tasks: {split}",
            f"Slowest  {', '.join(f'{each.id} ({each.seconds:,.1f} s)' for each in self.slowest)}",
        ]
        failures = [f"{each.id}: {each.status}: {(each.reason or '')[:_REASON_CHARACTERS]}" for each in self.failed]
        if unlisted := total - self.outcomes["ok"] - len(failures):
            failures.append(f"and {unlisted:,} more")
        return lines + [f"{'' if number else 'Failed':9}{text}" for number, text in enumerate(failures)]

    def __str__(self) -> str:
        return "\n".join(self.lines())
