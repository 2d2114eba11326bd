"""How many of a run's output tokens had to be written one after another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from gearshift.telemetry.spans import CONTAINERS, Span


def sequential_tokens(spans: Sequence[Span]) -> int:
    """The longest chain: drafts count as their longest, and a step follows only the steps that it needs."""
    children: dict[int | None, list[Span]] = defaultdict(list)
    for span in spans:
        children[span.parent].append(span)

    def length(span: Span) -> int:
        if span.attributes.get("probe") or span.attributes.get("guess"):
            return 0
        if span.usage:
            return span.usage.output
        if span.kind == "drafts":
            return max(map(length, children[span.id]), default=0)
        floor = longest = 0
        steps: dict[str, int] = {}
        beside: list[tuple[float, int]] = []  # nested runs and their callers: when each ended, and its chain
        for child in children[span.id]:
            if child.kind == "step":
                needs = [*child.attributes.get("needs", ()), child.attributes.get("asked_by", "")]
                before = max(steps.get(name, 0) for name in needs)
                steps[child.name] = max(floor, before) + length(child)
                longest = max(longest, steps[child.name])
            elif child.kind == "run" or (child.kind not in CONTAINERS and children.get(child.id)):
                beside.append(
                    (child.end, max([floor, *(n for end, n in beside if end <= child.start)]) + length(child))
                )
                longest = max(longest, beside[-1][1])
            else:
                floor = longest = longest + length(child)
        return longest

    return sum(map(length, children[None]))
