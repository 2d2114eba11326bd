"""Names the points of a run by its structure, so that each has the same name whatever the timing."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from gearshift.telemetry.spans import Span, current_container
from gearshift.types.plan import Step

if TYPE_CHECKING:
    from gearshift.runtime.step import StepState


class JournalKeys:
    """A place is the path of the spans around it, as in `/step main/route fast#0/attempt fast#0/reply#2`.

    Whatever runs side by side has a span of its own, so things inside one span happen in order and can be counted.
    """

    def __init__(self, spans: Sequence[Span]) -> None:
        self._spans = spans
        self._paths = {0: ""}
        self._counts: Counter[str] = Counter()
        self._names: dict[StepState, str] = {}
        self._latest: dict[str, str] = {}

    def here(self) -> str:
        span = current_container()
        return self.of(span) if span else ""

    def take(self, name: str) -> str:
        """The key of the next thing of this name here."""
        key = self.peek(name)
        self._counts[self._counter(name)] += 1
        return key

    def peek(self, name: str, ahead: int = 0) -> str:
        return f"{self.here()}/{name}#{self._counts[self._counter(name)] + ahead}"

    def name_step(self, state: StepState, inputs: Sequence[StepState], earlier: StepState | None) -> str:
        """Plans reuse ids, so a step is known by what it says, the steps that it needs and the one that it replaces."""
        lineage = [self._names.get(each) for each in (*inputs, earlier) if each]
        name = self._names[state] = self._latest[state.step.id] = digest([outline(state.step), lineage])[:16]
        return f"/step {name}"

    def _counter(self, name: str) -> str:
        span = current_container()
        return f"{span.id if span else 0} {name}"

    def of(self, span: Span) -> str:
        if span.id not in self._paths:
            if span.kind == "step":
                self._paths[span.id] = f"/step {self._latest.get(span.name, span.name)}"
            else:
                parent, like = span.parent or 0, (span.parent, span.kind, span.name)
                number = sum((each.parent, each.kind, each.name) == like for each in self._spans[parent : span.id])
                self._paths[span.id] = f"{self.of(self._spans[parent])}/{span.kind} {span.name}#{number}"
        return self._paths[span.id]


def outline(step: Step) -> list[Any]:
    """What a step does, in terms that another process would repeat."""
    tool = getattr(step.tool, "name", None) or getattr(step.tool, "__name__", step.tool)
    return [step.id, step.task, tool, dict(step.args), step.needs]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=_plain).encode()).hexdigest()


def _plain(value: Any) -> Any:
    """Neither a set's order nor an object's address outlives the process."""
    if isinstance(value, set | frozenset):
        return sorted(map(digest, value))
    return to_jsonable_python(value, bytes_mode="hex", fallback=lambda each: type(each).__name__)
