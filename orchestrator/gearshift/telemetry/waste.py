"""Work whose result was thrown away."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from gearshift.telemetry.cost import Cost
from gearshift.telemetry.spans import Span


@dataclass(frozen=True, slots=True)
class Waste:
    """The calls that were thrown away for one cause."""

    calls: int
    seconds: float
    """Busy time, which may have overlapped useful work."""
    usd: float | None


def wasted(spans: Sequence[Span]) -> dict[str, Waste]:
    """An ensemble's drafts are not waste when they feed the refiner; they are when another draft ends the step."""
    decided = {span.parent for span in spans if span.attributes.get("chosen")}
    causes: dict[int | None, str | None] = {}
    groups: dict[str, list[Span]] = defaultdict(list)
    for span in spans:
        cause = causes[span.id] = causes.get(span.parent) or _cause(span, span.parent in decided)
        if cause and span.kind in ("model", "tool", "check"):
            groups[cause].append(span)
    return {
        cause: Waste(len(calls), sum(s.seconds for s in calls), Cost.of(calls).usd) for cause, calls in groups.items()
    }


def _cause(span: Span, decided: bool) -> str | None:
    outcome = span.attributes.get("outcome")
    if span.kind == "draft":
        return "race" if decided and outcome != "ok" and not span.attributes.get("chosen") else None
    if span.kind == "attempt":
        return (
            "rejected" if outcome in ("check_failed", "limit") and span.attributes.get("purpose") != "draft" else None
        )
    if span.kind == "model" and span.status == "error":
        return "retry"
    if span.kind in ("model", "tool", "check") and span.status == "cancelled" and "timed_out" not in span.attributes:
        return "hedge" if span.attributes.get("lost") else "cancelled"
    return None
