"""The time that a caller spent in its own tools before a turn, as spans of that turn's trace."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gearshift.telemetry.spans import Span
from gearshift.telemetry.trace import Trace

_STEP = "tools"


def after_tools(trace: Trace, calls: Sequence[tuple[str, str]], seconds: float) -> Trace:
    """The trace, begun `seconds` earlier with a step of these calls, by id and name. Each is given the whole time."""
    run, added = trace.spans[0], len(calls) + 1
    spans = [
        replace(run, start=0.0, end=run.end + seconds),
        Span(1, 0, "step", _STEP, 0.0, seconds, _STEP, attributes={"planned": 0.0, "outcome": "ok", "needs": []}),
    ]
    for id, name in calls:
        spans.append(Span(len(spans), 1, "tool", name, 0.0, seconds, _STEP, attributes={"call_id": id, "caller": True}))
    for span in trace.spans[1:]:
        parent = span.parent + added if span.parent else span.parent
        later = replace(span, id=span.id + added, parent=parent, start=span.start + seconds, end=span.end + seconds)
        if span.kind == "step":
            later.attributes = span.attributes | {"needs": [_STEP]}
        spans.append(later)
    return Trace(trace.run_id, spans, trace.started_at - seconds)
