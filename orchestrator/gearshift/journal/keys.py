"""The names of a run's points, which follow from its structure and so are the same whatever the timing."""

from __future__ import annotations

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from pydantic_core import to_jsonable_python

from gearshift.runtime.step import StepState
from gearshift.telemetry.spans import Span, current_container
from gearshift.types.plan import Step, tool_name
from gearshift.types.routes import Route, Single

_OPTIONS = {"agree": 1, "drafts": 4, "rounds": 1, "drafter": "standard", "refiner": "standard", "distill": "summary"}
_OPTIONS |= {"summary_tokens": 1_000, "draft_tokens": None, "quorum": None, "draft_seconds": None, "keep": 2}
_OPTIONS |= {"spread": False}
"""The options of routes that go into a key, in order, each with the value at which it is left out."""


class JournalKeys:
    """The keys of a run's facts. Each is a path of spans, as in `/step main/route fast#0/attempt fast#0/reply#2`.

    Whatever runs side by side has a span of its own, so things inside one span happen in order and can be counted.
    """

    def __init__(self, spans: Sequence[Span]) -> None:
        self._spans = spans
        self._paths = {0: ""}
        self._counts: Counter[str] = Counter()
        self._names: dict[StepState, str] = {}
        self._latest: dict[str, str] = {}
        self._labels: dict[int, str] = {}
        self._children: dict[int | None, list[Span]] = defaultdict(list)
        self._sorted = 0
        """How many of the spans are in `_children`."""

    def label(self, span: Span, subject: Route | bool) -> None:
        """Name the span of a route, or of a plan that is or is not a revision."""
        self._labels[span.id] = _route_label(subject) if isinstance(subject, Route) else "revise" if subject else "plan"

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
        """Give a step its key, from what it says, the steps that it needs and the one that it replaces.

        Its id is not enough, since plans reuse ids. An item goes by its place, and has its fan-out as its one input.
        """
        lineage = [self._names.get(each) for each in (*inputs, earlier) if each]
        work = state.item.position if state.item else outline(state.step)
        name = self._names[state] = self._latest[state.id] = digest([work, lineage])[:16]
        return f"/step {name}"

    def _counter(self, name: str) -> str:
        span = current_container()
        return f"{span.id if span else 0} {name}"

    def of(self, span: Span) -> str:
        if span.id not in self._paths:
            if span.kind == "step":
                self._paths[span.id] = f"/step {self._latest.get(span.name, span.name)}"
            else:
                name = self._name(span)
                number = sum(each.id < span.id and self._name(each) == name for each in self._siblings(span))
                self._paths[span.id] = f"{self.of(self._spans[span.parent or 0])}/{name}#{number}"
        return self._paths[span.id]

    def _siblings(self, span: Span) -> list[Span]:
        for each in self._spans[self._sorted :]:
            self._children[each.parent].append(each)
        self._sorted = len(self._spans)
        return self._children[span.parent]

    def _name(self, span: Span) -> str:
        """A span's kind is part of the trace format, and an attempt's name is its tier."""
        return f"{span.kind} {span.name if span.kind == 'attempt' else self._labels.get(span.id, span.kind)}"


def _route_label(route: Route) -> str:
    """A route's part of a key. It reads like `str(route)`, but that may be reworded and this is stored."""
    if isinstance(route, Single):
        name = f"{route.tier}[{route.index}]" if route.index else route.tier
        return f"{name} ({route.lane} lane)" if route.lane else name
    parts = [_route_label(part) for part in getattr(route, "routes", ())]
    parts += [f"{name}={value}" for name, usual in _OPTIONS.items() if (value := getattr(route, name, usual)) != usual]
    return f"{route.kind}({', '.join(parts)})" if parts else route.kind


def outline(step: Step) -> list[Any]:
    """What a step does, in terms that another process would repeat."""
    shape = [step.each, step.replan] if step.replan or step.each is not None else []  # the first release had neither
    return [step.id, step.task, tool_name(step), dict(step.args), step.needs, *shape]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=_plain).encode()).hexdigest()


def _plain(value: Any) -> Any:
    """A value as JSON data that outlives the process, which a set's order and an object's address do not."""
    if isinstance(value, set | frozenset):
        return sorted(map(digest, value))
    return to_jsonable_python(value, bytes_mode="hex", fallback=lambda each: type(each).__name__)
