"""A run as a graph of moments, each caused by earlier ones. It gives the critical path, and replays at other speeds.

The graph is read off the span tree. Inside a container, a span follows the siblings that had ended when it began,
except that a step follows the steps it needs, a tool call follows the point in the reply where it was written, drafts
follow nothing, and a wait for a lock or a queue follows whatever let it go. What a step asked the planner for follows
the point that this step had reached.
"""

from __future__ import annotations

import bisect
import heapq
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter, itemgetter

from gearshift.telemetry.spans import CONTAINERS, Span

_AT_ONCE = 0.01
"""Seconds within which one thing is taken to have set off another."""
_FREED_BY = dict.fromkeys(("queue", "money", "plan", "choice"), "model")
_FREED_BY |= dict.fromkeys(
    ("conflict", "tool slot", "shared read", "shared call", "background", "wait_for_job"), "tool"
)
_FREED_BY |= {"guard": "check"}
_end = attrgetter("end")


@dataclass(frozen=True, slots=True)
class Segment:
    """A stretch of the critical path, spent in `span`, or in gearshift itself when that is None."""

    start: float
    end: float
    span: Span | None

    @property
    def seconds(self) -> float:
        """Its length."""
        return self.end - self.start


_Moment = int
"""An index into the graph's lists, where 0 is the origin, which only the run's start follows.

With an object for each moment, a large trace would spend most of its time in garbage collection.
"""


class Graph:
    """A run's moments. Each comes after the last of its causes, and the time between is its span's, if it has one."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self._children: dict[int | None, list[Span]] = defaultdict(list)
        for span in spans:
            self._children[span.parent].append(span)
        self._times: list[float] = []
        self._causes: list[tuple[_Moment, ...]] = []
        self._spans: list[Span | None] = []
        self._starts: dict[int, _Moment] = {}
        self._ends: dict[int, _Moment] = {}
        self._proposals = _unchosen_proposals(spans)
        self._last = self._add(spans[0], [self._moment(0.0, [])])
        self._link_waits(spans)
        self._spoken = [self._ends[span.id] for span in spans if (span.kind, span.name) == ("wait", "confirmation")]
        """When the user finished speaking, which no speed-up brings forward."""
        self._order = self._causes_first()

    def critical_path(self) -> list[Segment]:
        segments: list[Segment] = []
        moment, times = self._last, self._times
        while causes := self._causes[moment]:
            cause, span = max(reversed(causes), key=times.__getitem__), self._spans[moment]
            if times[moment] > times[cause]:
                merges = segments and segments[-1].span is span
                segments.append(Segment(times[cause], segments.pop().end if merges else times[moment], span))
            moment = cause
        return segments[::-1]

    def replay(self, speed: Callable[[Span], float]) -> float:
        """The wall time, had each span been `speed(span)` times as fast."""
        times = [0.0] * len(self._times)
        for moment in self._order:
            causes, span = self._causes[moment], self._spans[moment]
            spent = self._times[moment] - self._latest(causes)
            times[moment] = max(map(times.__getitem__, causes), default=0.0) + (spent / speed(span) if span else spent)
            if moment in self._spoken:
                times[moment] = max(times[moment] - spent, self._times[moment])
        return times[self._last]

    def _moment(self, time: float, causes: Sequence[_Moment], span: Span | None = None) -> _Moment:
        self._times.append(time)
        self._causes.append(tuple(causes))
        self._spans.append(span)
        return len(self._times) - 1

    def _latest(self, moments: Sequence[_Moment]) -> float:
        return max(map(self._times.__getitem__, moments), default=0.0)

    def _add(self, span: Span, causes: list[_Moment]) -> _Moment:
        start = self._starts[span.id] = self._moment(span.start, causes)
        if span.kind in CONTAINERS:
            end = self._moment(span.end, [start, *self._add_children(span, start)])
        else:
            end = self._moment(span.end, [start, *self._add_nested(span, start)], span)
        if wait := self._proposals.get(span.id):
            end = self._starts[wait.id]
        self._ends[span.id] = end
        return end

    def _add_nested(self, caller: Span, start: _Moment) -> list[_Moment]:
        """The ends of the runs that a call started. Each follows the last that had ended when it began."""
        ends: list[tuple[float, _Moment]] = []
        for run in self._children.get(caller.id, ()):
            over = bisect.bisect(ends, run.start, key=itemgetter(0))
            begun = self._moment(run.start, [ends[over - 1][1] if over else start], caller)
            bisect.insort(ends, (run.end, self._add(run, [begun])))
        return [moment for _, moment in ends]

    def _add_children(self, parent: Span, start: _Moment) -> list[_Moment]:
        """Returns the moments that the parent's end waits for."""
        children = self._children[parent.id]
        floor = start
        anchor: Span | None = None
        running: list[tuple[float, int, Span]] = []
        latest: dict[str, _Moment] = {}
        steps: dict[str | None, Span] = {}
        for child in children:
            call, asker = child.attributes.get("call_id"), steps.get(child.attributes.get("asked_by"))
            if child.kind in ("draft", "run"):
                self._add(child, [start])
            elif child.kind == "step":
                needs = [latest[name] for name in child.attributes.get("needs", ()) if name in latest]
                planned = child.attributes.get("planned", child.start)
                latest[child.name] = self._add(child, [self._during(asker or anchor, planned) or start, *needs])
                steps[child.name] = child
            elif call is not None:
                latest[call] = self._add(child, [latest.get(call) or self._during(anchor, child.start) or start])
            else:
                ended = []
                while running and running[0][0] <= child.start:
                    ended.append(heapq.heappop(running)[2])
                causes = [floor, *(self._ends[span.id] for span in ended if _was_awaited(span, child.start))]
                joins = anchor and (anchor.end > child.start or child.attributes.get("hedge"))
                if (joins or asker) and (moment := self._during(asker or anchor, child.start)):
                    causes.append(moment)  # a hedge, sent while the first request was silent, or a hand-over
                self._add(child, causes)
                floor = self._starts[child.id]
                if anchor is None or _takes_over(child, anchor):
                    anchor = child
            heapq.heappush(running, (child.end, child.id, child))
        rest = [span for _, _, span in running]
        if any(span.attributes.get("chosen") for span in rest):
            rest = [span for span in rest if span.attributes.get("chosen") or span.attributes.get("outcome") == "ok"]
        causes = [floor, *(self._ends[span.id] for span in rest if _was_awaited(span, parent.end))]
        cut_short = parent.status == "cancelled" or parent.attributes.get("outcome") == "deadline"
        if cut_short or parent.end - self._latest(causes) >= _AT_ONCE:  # a timer ended it
            causes += (self._ends[span.id] for span in rest if _was_dropped(span))
        return causes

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
        return self._moment(time, [self._starts[span.id]], span)

    def _link_waits(self, spans: Sequence[Span]) -> None:
        """A wait that nothing in this run ended, such as one behind another run, keeps its length."""
        calls = sorted((s for s in spans if s.kind in ("model", "tool", "check") and s.seconds), key=_end)
        of_kind = {kind: [span for span in calls if span.kind == kind] for kind in ("model", "tool", "check")}
        heard = [span for span in calls if not _was_dropped(span)]
        for wait in spans:
            if wait.kind == "wait" and wait.status == "ok" and wait.name in _FREED_BY:
                freer = _ended_with(wait, of_kind[_FREED_BY[wait.name]])
                if freer and _was_dropped(freer):  # then it was whatever made that call needless
                    freer = _ended_with(wait, heard) or freer
                if freer:
                    self._causes[self._ends[wait.id]] += (self._ends[freer.id],)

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
                stack += ((cause, False) for cause in self._causes[moment])
        return order


def _ended_with(wait: Span, calls: Sequence[Span]) -> Span | None:
    """Of `calls`, which are in order of ending, the one that ended just before `wait` did."""
    position = bisect.bisect(calls, wait.end, key=_end)
    call = calls[position - 1] if position else None
    return call if call and call.end > wait.start and wait.end - call.end < _AT_ONCE else None


def _unchosen_proposals(spans: Sequence[Span]) -> dict[int, Span]:
    """For each draft that proposed an effect in vain, the wait that began then. Its work ended where that began."""
    waits = {}
    for wait in spans:
        if (wait.kind, wait.name, wait.status) == ("wait", "choice", "cancelled"):
            span = wait
            while span.parent is not None:
                span = spans[span.parent]
                if span.attributes.get("outcome") == "proposed" and not span.attributes.get("chosen"):
                    waits[span.id] = wait
    return waits


def _takes_over(span: Span, anchor: Span) -> bool:
    """Whether later calls come from `span`. They do not come from a hedge that lost or failed."""
    outlasts = span.status == "error" and span.end >= anchor.end
    return anchor.end <= span.start or span.status == "ok" or outlasts


def _was_awaited(span: Span, time: float) -> bool:
    """Whether what came at `time` had to wait for `span`, which had ended by then."""
    return not _was_dropped(span) and (time - span.end < _AT_ONCE or not span.attributes.get("background"))


def _was_dropped(span: Span) -> bool:
    """Whether it was cancelled unheard, unlike a call that timed out or a draft that stopped at its proposal."""
    heard = span.attributes.get("timed_out") or span.attributes.get("outcome") == "proposed"
    return span.status == "cancelled" and not heard
