"""A run as a graph of moments, each caused by earlier ones. It gives the critical path, and replays at other speeds.

The graph is read off the span tree. Inside a container, a span follows the siblings that had ended when it began,
except that a step follows the steps it needs, a tool call follows the point in the reply where it was written, drafts
follow nothing, and a wait for a lock or a queue follows whatever let it go.
"""

from __future__ import annotations

import bisect
import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from gearshift.telemetry.spans import CONTAINERS, Span

_AT_ONCE = 0.01
"""Seconds within which one thing is taken to have set off another."""
_FREED_BY = dict.fromkeys(("queue", "money", "plan", "choice"), "model")
_FREED_BY |= dict.fromkeys(("conflict", "tool slot", "shared read", "background", "wait_for_job"), "tool")


@dataclass(frozen=True, slots=True)
class Segment:
    """A stretch of the critical path, spent in `span`, or in gearshift itself when that is None."""

    start: float
    end: float
    span: Span | None

    @property
    def seconds(self) -> float:
        return self.end - self.start


@dataclass(slots=True, eq=False)
class _Moment:
    """It comes after the last of its `causes`, and the time between is spent in `span`."""

    time: float
    causes: list[_Moment] = field(default_factory=list)
    span: Span | None = None


class Graph:
    def __init__(self, spans: Sequence[Span]) -> None:
        self._children: dict[int | None, list[Span]] = defaultdict(list)
        for span in spans:
            self._children[span.parent].append(span)
        self._starts: dict[int, _Moment] = {}
        self._ends: dict[int, _Moment] = {}
        self._last = self._add(spans[0], [])
        self._link_waits(spans)
        self._order = self._causes_first()

    def critical_path(self) -> list[Segment]:
        segments: list[Segment] = []
        moment = self._last
        while moment.causes:
            cause = max(reversed(moment.causes), key=lambda each: each.time)
            if moment.time > cause.time:
                merges = segments and segments[-1].span is moment.span
                segments.append(Segment(cause.time, segments.pop().end if merges else moment.time, moment.span))
            moment = cause
        return segments[::-1]

    def replay(self, speed: Callable[[Span], float]) -> float:
        """The wall time, had each span been `speed(span)` times as fast."""
        times: dict[_Moment, float] = {}
        for moment in self._order:
            spent = moment.time - max((cause.time for cause in moment.causes), default=0.0)
            ready = max((times[cause] for cause in moment.causes), default=0.0)
            times[moment] = ready + (spent / speed(moment.span) if moment.span else spent)
        return times[self._last]

    def _add(self, span: Span, causes: list[_Moment]) -> _Moment:
        start = self._starts[span.id] = _Moment(span.start, causes)
        if span.kind in CONTAINERS:
            end = _Moment(span.end, [start, *self._add_children(span, start)])
        else:
            end = _Moment(span.end, [start], span)
        self._ends[span.id] = end
        return end

    def _add_children(self, parent: Span, start: _Moment) -> list[_Moment]:
        """Returns the moments that the parent's end waits for."""
        children = self._children[parent.id]
        cut_short = parent.status == "cancelled" or parent.attributes.get("outcome") == "deadline"
        floor = start
        anchor: Span | None = None
        running: list[tuple[float, int, Span]] = []
        latest: dict[str, _Moment] = {}
        for child in children:
            call = child.attributes.get("call_id")
            if child.kind == "draft":
                self._add(child, [start])
            elif child.kind == "step":
                needs = [latest[name] for name in child.attributes.get("needs", ()) if name in latest]
                planned = child.attributes.get("planned", child.start)
                latest[child.name] = self._add(child, [self._during(anchor, planned) or start, *needs])
            elif call is not None:
                latest[call] = self._add(child, [latest.get(call) or self._during(anchor, child.start) or start])
            else:
                ended = []
                while running and running[0][0] <= child.start:
                    ended.append(heapq.heappop(running)[2])
                causes = [floor, *self._awaited(ended, child.start, cut_short=False)]
                if anchor and anchor.end > child.start and (moment := self._during(anchor, child.start)):
                    causes.append(moment)  # a hedge, sent while the first request was silent
                self._add(child, causes)
                floor = self._starts[child.id]
                if child.status != "cancelled" or anchor is None or anchor.end <= child.start:
                    anchor = child
            heapq.heappush(running, (child.end, child.id, child))
        rest = [span for _, _, span in running]
        if any(span.attributes.get("chosen") for span in rest):
            rest = [span for span in rest if span.attributes.get("chosen") or span.attributes.get("outcome") == "ok"]
        return [floor, *self._awaited(rest, parent.end, cut_short=cut_short or all(map(_was_dropped, rest)))]

    def _awaited(self, ended: Iterable[Span], time: float, *, cut_short: bool) -> list[_Moment]:
        """Of the spans that had ended by `time`, those that what came next had to wait for."""
        return [
            self._ends[span.id]
            for span in ended
            if (cut_short or not _was_dropped(span))
            and (time - span.end < _AT_ONCE or not span.attributes.get("background"))
        ]

    def _during(self, span: Span | None, time: float) -> _Moment | None:
        """The moment that `span` had reached at `time`; its end, if it was over."""
        if span is None or time < span.start:
            return None
        if time >= span.end:
            return self._ends[span.id]
        if span.kind in CONTAINERS:
            begun = [child for child in self._children[span.id] if child.start <= time]
            kept = [child for child in begun if not _was_dropped(child)] or begun
            return self._during(kept[-1], time) if kept else self._starts[span.id]
        return _Moment(time, [self._starts[span.id]], span)

    def _link_waits(self, spans: Sequence[Span]) -> None:
        """A wait that nothing in this run ended, such as one behind another run, keeps its length."""
        ends = {
            kind: sorted((s.end, s.id) for s in spans if s.kind == kind and s.seconds) for kind in ("model", "tool")
        }
        for span in spans:
            if span.kind == "wait" and span.status == "ok" and span.name in _FREED_BY:
                candidates = ends[_FREED_BY[span.name]]
                if position := bisect.bisect(candidates, (span.end, len(spans))):
                    time, freer = candidates[position - 1]
                    if time > span.start and span.end - time < _AT_ONCE:
                        self._ends[span.id].causes.append(self._ends[freer])

    def _causes_first(self) -> list[_Moment]:
        order: list[_Moment] = []
        seen: set[_Moment] = set()
        stack = [(self._last, False)]
        while stack:
            moment, expanded = stack.pop()
            if expanded:
                order.append(moment)
            elif moment not in seen:
                seen.add(moment)
                stack.append((moment, True))
                stack += ((cause, False) for cause in moment.causes)
        return order


def _was_dropped(span: Span) -> bool:
    """Whether it was cancelled unheard, unlike a call that timed out or a draft that stopped at its proposal."""
    heard = span.attributes.get("timed_out") or span.attributes.get("outcome") == "proposed"
    return span.status == "cancelled" and not heard
