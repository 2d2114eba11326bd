"""A trace as the rows of a timeline."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from gearshift import Trace
from gearshift.internal import Span
from gearshift_adapters.reports.figures import label, number

_ACTIVITIES = {"model": "model", "tool": "tool", "check": "tool", "wait": "wait"}
_GRAZE = 0.01
"""The critical path touches the very end of a wait, on its way from whatever held the wait up. That is not marked."""


@dataclass(slots=True, eq=False)
class OutlineRow:
    """One span of the timeline, with those shown below it."""

    span: Span
    depth: int
    children: list[OutlineRow] = field(default_factory=list)
    critical: float = 0.0
    """The seconds of the critical path that lie in this span or below it."""

    @property
    def name(self) -> str:
        name = label(self.span.name)
        return f"wait: {name}" if self.span.kind == "wait" else name

    @property
    def activity(self) -> str | None:
        """What was busy: "model", "tool" or "wait". It is None for a row that only holds others."""
        return _ACTIVITIES.get(self.span.kind)

    @property
    def silent(self) -> float:
        """The seconds before a model's first token."""
        if self.span.kind != "model":
            return 0.0
        first = number(self.span.first_token)
        return self.span.seconds if first is None else min(first, self.span.seconds)

    def walk(self) -> Iterator[OutlineRow]:
        """This row and every row below it, in reading order."""
        stack = [self]
        while stack:
            yield (row := stack.pop())
            stack += reversed(row.children)


def outline(trace: Trace) -> OutlineRow:
    """The run's row. A span that says nothing new, such as a route's only attempt, is merged into its parent."""
    spans = trace.spans
    family = Counter(span.parent for span in spans)
    rows, holders = [OutlineRow(spans[0], 0)], [0]
    for span in spans[1:]:
        parent = rows[holder := holders[span.parent or 0]]
        repeats = span.kind == "attempt" and family[span.parent] == 1 and span.name == parent.span.name
        rows.append(OutlineRow(span, parent.depth + 1))
        if span.kind == "drafts" or (repeats and not span.content):
            holders.append(holder)
        else:
            holders.append(span.id)
            parent.children.append(rows[-1])
    for segment in trace.critical_path:
        if segment.span and (segment.span.kind != "wait" or segment.seconds > _GRAZE * segment.span.seconds):
            rows[segment.span.id].critical += segment.seconds
    for row in reversed(rows):
        row.critical += sum(child.critical for child in row.children)
    return rows[0]
