"""Where a run's wall time went."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from gearshift.telemetry.spans import Span

_MODEL, _TOOL, _WAIT = range(3)
_ACTIVITY = {"model": _MODEL, "tool": _TOOL, "check": _TOOL, "wait": _WAIT}
_PARTS = ("inference", "tools", "overlap", "waiting", "overhead")


@dataclass(frozen=True, slots=True)
class Timing:
    """Seconds of `wall` time, and five disjoint parts that sum to it."""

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

    @classmethod
    def of(cls, spans: Iterable[Span], wall: float) -> Timing:
        edges = []
        for span in spans:
            if (activity := _ACTIVITY.get(span.kind)) is not None:
                edges += [(span.start, activity, 1), (span.end, activity, -1)]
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
        return cls(wall, inference, tools, overlap, waiting, max(0.0, wall - inference - tools - overlap - waiting))

    def __str__(self) -> str:
        parts = ((name, getattr(self, name)) for name in _PARTS)
        shares = (f"{name} {seconds:.2f} s ({seconds / (self.wall or 1):.0%})" for name, seconds in parts)
        return f"{self.wall:.2f} s: {', '.join(shares)}"
