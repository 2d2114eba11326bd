"""Where a run's wall time went."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from gearshift.telemetry.spans import Span
from gearshift.telemetry.waste import Waste, wasted

_MODEL, _TOOL, _WAIT = range(3)
_ACTIVITY = {"model": _MODEL, "tool": _TOOL, "check": _TOOL, "wait": _WAIT}
_PARTS = ("inference", "tools", "overlap", "waiting", "overhead")


@dataclass(frozen=True, slots=True)
class Work:
    """The time of a set of calls."""

    calls: int
    busy: float
    """Their lengths, added up."""
    wall: float
    """The time during which at least one was running."""
    first_token: float
    """The part of model calls' `busy` time before their first content."""
    generation: float
    """The rest of it."""

    @classmethod
    def of(cls, spans: Sequence[Span]) -> Work:
        """The time of these calls."""
        wall = reached = 0.0
        for start, end in sorted((span.start, span.end) for span in spans):
            wall += max(0.0, end - max(start, reached))
            reached = max(reached, end)
        models = [span for span in spans if span.kind == "model"]
        silent = sum(span.seconds if span.first_token is None else span.first_token for span in models)
        writing = max(0.0, sum(span.seconds for span in models) - silent)
        return cls(len(spans), sum(span.seconds for span in spans), wall, silent, writing)


@dataclass(frozen=True)
class Timing:
    """Seconds of `wall` time, and five disjoint parts that sum to it. The properties break it down further."""

    wall: float
    inference: float
    """Only models were busy."""
    tools: float
    """Only tools or checks were busy."""
    overlap: float
    """Both were busy."""
    waiting: float
    """Neither was, and something was queued, backing off or awaiting approval."""
    overhead: float
    """The rest."""

    if TYPE_CHECKING:

        @property
        def _spans(self) -> Sequence[Span]: ...

    @classmethod
    def of(cls, spans: Sequence[Span], wall: float) -> Timing:
        """The split of `wall` seconds among these spans."""
        edges, nested = [], _nested_stretches(spans)
        for span in spans:
            if (activity := _ACTIVITY.get(span.kind)) is not None:
                edges += [(span.start, activity, 1), (span.end, activity, -1)]
                for start, end in nested.get(span.id, ()):  # the call only waited, and the spans inside say for what
                    edges += [(start, activity, -1), (end, activity, 1)]
        busy = [0, 0, 0]
        inference = tools = overlap = waiting = last = 0.0
        for time, activity, change in sorted(edges):
            if busy[_MODEL] and busy[_TOOL]:
                overlap += time - last
            elif busy[_MODEL]:
                inference += time - last
            elif busy[_TOOL]:
                tools += time - last
            elif busy[_WAIT]:
                waiting += time - last
            busy[activity] += change
            last = time
        timing = cls(wall, inference, tools, overlap, waiting, max(0.0, wall - inference - tools - overlap - waiting))
        vars(timing)["_spans"] = spans  # not a field, so that the stored form is the six figures alone
        return timing

    @cached_property
    def work(self) -> Work:
        """Every model call, tool call and check together. One that started runs counts as their calls."""
        callers = _nested_stretches(self._spans)
        return Work.of([span for span in self._of_kind("model", "tool", "check") if span.id not in callers])

    @property
    def parallelism(self) -> float:
        """How many calls were running at once, on average."""
        return self.work.busy / self.wall if self.wall else 0.0

    @cached_property
    def by_model(self) -> dict[str, Work]:
        """The time of each model's calls, by its id."""
        return {name: Work.of(spans) for name, spans in _group(self._of_kind("model"), lambda span: span.name)}

    @cached_property
    def by_tool(self) -> dict[str, Work]:
        """The time of each tool's and check's calls, by its name."""
        return {name: Work.of(spans) for name, spans in _group(self._of_kind("tool", "check"), lambda span: span.name)}

    @cached_property
    def by_step(self) -> dict[str, Timing]:
        """The split of each step's time, by its id. The items of a fan-out count as their step."""
        in_steps = (span for span in self._spans if span.step_id)
        return {
            name: Timing.of(spans, sum(each.seconds for each in spans if (each.kind, each.parent) == ("step", 0)))
            for name, spans in _group(in_steps, lambda span: (span.step_id or "").partition("[")[0])
        }

    @cached_property
    def wasted(self) -> dict[str, Waste]:
        """Work thrown away, by cause: "race", "probe", "guess", "hedge", "retry", "rejected" or "cancelled"."""
        return wasted(self._spans)

    def _of_kind(self, *kinds: str) -> Iterator[Span]:
        return (span for span in self._spans if span.kind in kinds)

    def __str__(self) -> str:
        parts = ((name, getattr(self, name)) for name in _PARTS)
        shares = (f"{name} {seconds:.2f} s ({seconds / (self.wall or 1):.0%})" for name, seconds in parts)
        return f"{self.wall:.2f} s: {', '.join(shares)}"


def _nested_stretches(spans: Sequence[Span]) -> dict[int, list[list[float]]]:
    """By a span's id, the stretches in which some run that it started was at work."""
    found: dict[int, list[list[float]]] = {}
    for run in spans:
        if run.kind == "run" and run.parent is not None:
            stretches = found.setdefault(run.parent, [])
            if stretches and run.start <= stretches[-1][1]:
                stretches[-1][1] = max(stretches[-1][1], run.end)
            else:
                stretches.append([run.start, run.end])
    return found


def _group(spans: Iterable[Span], key: Callable[[Span], str]) -> Iterable[tuple[str, list[Span]]]:
    groups: dict[str, list[Span]] = defaultdict(list)
    for span in spans:
        groups[key(span)].append(span)
    return groups.items()
