"""Work whose result was thrown away."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile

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
    superseded = _superseded(spans)
    causes: dict[int | None, str | None] = {}
    groups: dict[str, list[Span]] = defaultdict(list)
    heard: set[int | None] = set()
    """What lies in drafts that were cut short, and fed the next stage as far as they had got."""
    for span in spans:
        if span.attributes.get("heard") or span.parent in heard:
            heard.add(span.id)
        own, inherited = _cause(span, span.parent in decided), causes.get(span.parent)
        if own == "cancelled" and span.id in heard:
            own = None
        cause = causes[span.id] = inherited or own
        if span.id in superseded or span.parent in superseded:
            superseded.add(span.id)
            cause = cause or "rejected"
        if cause and span.kind in ("model", "tool", "check"):
            groups[cause].append(span)
    return {
        cause: Waste(len(calls), sum(s.seconds for s in calls), Cost.of(calls).usd) for cause, calls in groups.items()
    }


def _cause(span: Span, decided: bool) -> str | None:
    outcome = span.attributes.get("outcome")
    if span.attributes.get("probe"):
        return "probe"
    if span.attributes.get("guess"):
        return "guess" if span.kind == "tool" and not span.attributes.get("used") else None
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


def _superseded(spans: Sequence[Span]) -> set[int | None]:
    """The ids of replies that were asked for again, of rungs that failed, and of abandoned plans with their steps."""
    children: dict[int | None, list[Span]] = defaultdict(list)
    for span in spans:
        children[span.parent].append(span)
    found: list[Span] = []
    for span in spans:
        inner = children.get(span.id, [])
        if span.kind == "attempt":
            turns = [
                each for each in inner if (each.kind == "model" and each.status == "ok") or each.name == "background"
            ]
            found += [a for a, b in pairwise(turns) if a.attributes.get("finish") == "stop" and b.kind == "model"]
        elif span.kind in ("route", "draft"):
            rungs = [each for each in inner if each.kind in ("attempt", "drafts")]
            failed = [each for each in rungs if _has_failed(each, children)]
            last_left = max((each.id for each in failed if each is not rungs[-1]), default=-1)
            found += [*failed, *(each for each in inner if each.id < last_left)]
        elif span.kind == "plan" and span.status == "error":
            found += [span, *_steps_of(span, children[0])]
    return {span.id for span in found}


def _steps_of(plan: Span, in_run: Sequence[Span]) -> Iterator[Span]:
    """Its steps began after it, and before the next plan or the one step that takes its place."""
    later = (each for each in in_run if each.id > plan.id and each.attributes.get("asked_by") in (None, plan.step_id))
    if plan.step_id:  # other steps went on meanwhile
        later = (each for each in later if "asked_by" in each.attributes)
    return takewhile(lambda each: each.kind == "step" and each.attributes.get("planned", math.inf) < plan.end, later)


def _has_failed(rung: Span, children: Mapping[int | None, list[Span]]) -> bool:
    """An attempt that was not accepted, or a race with no winner."""
    if rung.kind == "attempt":
        feeds_a_later_stage = rung.attributes.get("purpose") == "draft"
        return rung.attributes.get("outcome") in ("check_failed", "limit", "failed") and not feeds_a_later_stage
    drafts = children.get(rung.id, [])
    attempts = [each for draft in drafts for each in children.get(draft.id, []) if each.kind == "attempt"]
    is_race = bool(attempts) and all(each.attributes.get("purpose") != "draft" for each in attempts)
    return (
        is_race
        and rung.status == "ok"
        and not any(each.attributes.get("chosen") and each.attributes.get("outcome") == "ok" for each in drafts)
    )
