"""The routing decisions in a trace, and what came of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from gearshift import Trace
from gearshift.internal import Span
from gearshift_adapters.reports.figures import label, number, outcome

_REASON = 600


@dataclass(frozen=True, slots=True)
class RoutingRow:
    """One routing decision, read from its `route` span."""

    span: Span
    escalated: bool
    """Whether an answer was not accepted, and the step went on to another rung or route."""

    @property
    def step(self) -> str:
        return label(self.span.step_id)

    @property
    def route(self) -> str:
        return label(self.span.name)

    @property
    def reason(self) -> str:
        return label(self.span.attributes.get("reason"), _REASON)

    @property
    def outcome(self) -> str:
        return outcome(self.span)

    @property
    def assumed(self) -> str:
        forecast = self.span.attributes.get("forecast")
        names = forecast.get("assumed") if isinstance(forecast, dict) else None
        return ", ".join(map(label, names)) if isinstance(names, list) else ""

    def forecast(self, figure: str) -> float | None:
        forecast = self.span.attributes.get("forecast")
        return number(forecast.get(figure)) if isinstance(forecast, dict) else None


def decisions(trace: Trace) -> list[RoutingRow]:
    escalated: set[int | None] = {span.id for span in _given_up(trace)}
    for span in reversed(trace.spans):
        if span.id in escalated and span.kind != "route":
            escalated.add(span.parent)
    return [RoutingRow(span, span.id in escalated) for span in trace.spans if span.kind == "route"]


def false_starts(trace: Trace) -> set[int]:
    """The ids of the rungs and routes that were given up for a later one that succeeded."""
    dropped = (span for span in _given_up(trace) if span.attributes.get("outcome") != "handed_on")
    return {span.id for span in dropped if outcome(trace.spans[span.parent or 0]) == "ok"}


def _given_up(trace: Trace) -> Iterator[Span]:
    """The tries at an answer that another followed. Drafts only feed what follows them, and a hand-off is no try."""
    spans = trace.spans
    drafts = (span.parent for span in spans if span.kind == "attempt" and span.attributes.get("purpose") == "draft")
    feeders = {spans[draft or 0].parent for draft in drafts}
    tries: dict[int | None, list[Span]] = defaultdict(list)
    for span in spans:
        if span.kind in ("route", "attempt", "drafts") and span.attributes.get("outcome") != "handed_off":
            tries[span.parent].append(span)
    for siblings in tries.values():
        yield from (span for span in siblings[:-1] if span.id not in feeders)
