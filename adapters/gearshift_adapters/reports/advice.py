"""Whether a faster model would help, and which changes would save most. Every figure comes from a replay."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gearshift import Trace
from gearshift.internal import Graph, Span
from gearshift_adapters.reports.figures import label, outcome, percent, seconds
from gearshift_adapters.reports.routing import false_starts

INSTANT = 1e12
"""A speed-up that leaves no time to speak of."""
_WORTHWHILE = 0.02
"""The least share of the wall time that a change must save to be mentioned."""
_DEGREES = ((0.35, "help a lot"), (0.2, "help"), (0.05, "help a little"))
"""By the share of the wall time that doubling the models' speed saves, which is at most a half."""
_MOST_TRIED = 6
_REMEDIES = {
    "queue": "Let model calls run without queueing (raise the model's concurrency)",
    "tool slot": "Let more tools run at once (raise Limits.concurrent_tools)",
    "conflict": "Keep tool calls from waiting on each other (narrow what they write)",
    "approval": "Approve tool calls without asking a person",
    "money": "Raise the usd budget, so that calls do not wait for money",
    "backoff": "Avoid failed model calls and their back-off (list a second model)",
}
_SKIP_AHEAD = "Start on the model that succeeded, skipping the attempts before it"


@dataclass(frozen=True, slots=True)
class Suggestion:
    """A change, and what it would save, both in words."""

    action: str
    saving: str


def verdict(traces: Sequence[Trace]) -> tuple[str, str]:
    """The answer to "would a faster model help?", and its grounds."""
    if not any(trace.cost.calls for trace in traces):
        return "A faster model would not help.", "No model was called."
    wall = sum(trace.timing.wall for trace in traces)
    twice, instant = (max(0.0, wall - sum(t.what_if(inference=speed) for t in traces)) for speed in (2, INSTANT))
    share = twice / wall if wall else 0.0
    degree = next((words for least, words in _DEGREES if share >= least), "hardly help")
    grounds = f"Models twice as fast would save {percent(twice, wall)} of the time, and instant ones "
    grounds += f"{percent(instant, wall)}."
    if any(outcome(trace.spans[0]) in ("deadline", "cancelled") for trace in traces):
        grounds += " Work that was cut short counts only as far as it got."
    return f"A faster model would {degree}.", grounds


def best_changes(traces: Sequence[Trace]) -> list[Suggestion]:
    """At most two, the best first. Each saving stands alone: they do not add up."""
    savings: dict[str, float] = defaultdict(float)
    slowest = _slowest_calls(traces)
    for trace in traces:
        for action, wall in (*_speed_ups(trace, slowest), *_removals(trace)):
            savings[action] += trace.timing.wall - wall
    wall, runs = sum(trace.timing.wall for trace in traces), len(traces)
    best = sorted(savings.items(), key=lambda item: -item[1])[:2]
    return [
        Suggestion(action, f"saves {seconds(saved / runs)}{' a run' if runs > 1 else ''} ({percent(saved, wall)})")
        for action, saved in best
        if saved > _WORTHWHILE * wall
    ]


def _slowest_calls(traces: Sequence[Trace]) -> list[tuple[str, str]]:
    """The kinds and names of the calls that hold most of the critical paths. No other can save much."""
    held: dict[tuple[str, str], float] = defaultdict(float)
    for trace in traces:
        for segment in trace.critical_path:
            if segment.span and segment.span.kind != "wait":
                held[segment.span.kind, segment.span.name] += segment.seconds
    return sorted(held, key=held.__getitem__, reverse=True)[:_MOST_TRIED]


def _speed_ups(trace: Trace, slowest: Sequence[tuple[str, str]]) -> Iterator[tuple[str, float]]:
    present = {(span.kind, span.name) for span in trace.spans}
    for kind, name in filter(present.__contains__, slowest):
        wall = trace.what_if(inference=2, model=name) if kind == "model" else trace.what_if(tools=2, tool=name)
        yield f'Make the {kind} "{label(name)}" twice as fast', wall


def _removals(trace: Trace) -> Iterator[tuple[str, float]]:
    """Waits and failures that need not have happened at all."""
    avoidable: dict[str, set[int]] = defaultdict(set)
    skipped = false_starts(trace)
    for span in trace.spans:
        if span.parent in skipped:
            skipped.add(span.id)
        if span.kind == "wait" and span.name in _REMEDIES and not _waits_for_the_processor(span):
            avoidable[_REMEDIES[span.name]].add(span.id)
        elif span.kind == "model" and span.status == "error":
            avoidable[_REMEDIES["backoff"]].add(span.id)
    if skipped:
        avoidable[_SKIP_AHEAD] = skipped
    for action, ids in avoidable.items():
        yield action, _without(trace, ids)


def _waits_for_the_processor(wait: Span) -> bool:
    """Local models queue because they share one, so running them at once would gain nothing."""
    return wait.name == "queue" and label(wait.attributes.get("model")).startswith("local/")


def _without(trace: Trace, ids: set[int]) -> float:
    """The wall time, had these spans taken none. A wait loses its name, which ties it to whatever let it go."""
    spans = [replace(span, name="") if span.id in ids and span.kind == "wait" else span for span in trace.spans]
    return Graph(spans).replay(lambda span: math.inf if span.id in ids else 1)
