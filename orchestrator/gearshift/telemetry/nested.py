"""The spans of a run that was started inside another, as part of that one's trace."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gearshift.telemetry.spans import Span

_ROUNDING = 1e-6


@dataclass(frozen=True, slots=True)
class NestedRun:
    """A finished run, and where it belongs in its parent."""

    run_id: str
    spans: Sequence[Span]
    caller: Span | None
    """The parent's tool, check or wait that started it."""
    offset: float
    """When it began, on the parent's clock."""


def with_nested(own: list[Span], nested: Sequence[NestedRun]) -> list[Span]:
    """A run's spans, and after them each nested run's. One that outlasted its caller hangs from the run itself."""
    if not nested:
        return own
    spans = list(own)
    for run in sorted(nested, key=lambda run: run.offset):
        first, caller = len(spans), run.caller
        inside = caller is not None and run.offset + run.spans[0].end <= caller.end + _ROUNDING
        holder = caller if caller and inside else own[0]
        for span in run.spans:
            parent = holder if span.parent is None else spans[first + span.parent]
            start, end = (min(max(parent.start, run.offset + time), parent.end) for time in (span.start, span.end))
            times = {"planned": run.offset + span.attributes["planned"]} if "planned" in span.attributes else {}
            spans.append(
                replace(
                    span,
                    id=first + span.id,
                    parent=parent.id,
                    start=start,
                    end=end,
                    step_id=holder.step_id,
                    attributes=span.attributes | times,
                )
            )
        spans[first].attributes |= {"run_id": run.run_id} if inside else {"run_id": run.run_id, "background": True}
    return spans
