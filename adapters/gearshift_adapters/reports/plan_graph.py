"""A run's plan from left to right, each step one column after the last that it needs."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from gearshift_adapters.reports.outline import OutlineRow

WIDTH, HEIGHT = 176, 52
_ACROSS, _DOWN, _MARGIN = 224, 68, 4
_MOST = 300


@dataclass(slots=True, eq=False)
class PlanNode:
    """A step or a call of the planner, and where it is drawn."""

    row: OutlineRow
    needs: list[PlanNode] = field(default_factory=list)
    column: int = 0
    x: float = 0
    y: float = 0

    @property
    def progress(self) -> str | None:
        """How many of a fan-out's items finished."""
        done, items = (self.row.span.attributes.get(name) for name in ("done", "items"))
        return None if items is None else f"{done} of {items}"


@dataclass(frozen=True, slots=True)
class PlanGraph:
    """A plan, laid out. `left_out` counts the nodes that are too many to draw."""

    nodes: list[PlanNode]
    width: float
    height: float
    left_out: int

    @classmethod
    def of(cls, run: OutlineRow) -> PlanGraph:
        rows = [row for row in run.children if row.span.kind in ("plan", "step")]
        nodes = _linked(rows[:_MOST])
        columns: dict[int, list[PlanNode]] = defaultdict(list)
        for node in nodes:
            columns[node.column].append(node)
        tallest = max(map(len, columns.values()), default=1)
        for index, column in sorted(columns.items()):
            column.sort(key=lambda node: sum(need.y for need in node.needs) / (len(node.needs) or 1))  # fewer crossings
            for place, node in enumerate(column):
                node.x = _MARGIN + index * _ACROSS
                node.y = _MARGIN + (place + (tallest - len(column)) / 2) * _DOWN
        width = max((node.x for node in nodes), default=0) + WIDTH + _MARGIN
        return cls(nodes, width, (tallest - 1) * _DOWN + HEIGHT + 2 * _MARGIN, len(rows) - len(nodes))


def _linked(rows: list[OutlineRow]) -> list[PlanNode]:
    """A step follows the call that planned it, unless it needs a step of that plan. A new plan follows loose ends."""
    nodes: list[PlanNode] = []
    steps: dict[str, PlanNode] = {}
    planner: PlanNode | None = None
    for row in rows:
        node = PlanNode(row)
        asker = steps.get(row.span.attributes.get("asked_by", ""))
        if row.span.kind == "plan":
            needed = {need for each in nodes for need in each.needs}
            node.needs, planner = [each for each in nodes if each not in needed], node
        else:
            node.needs = [steps[name] for name in dict.fromkeys(row.span.attributes.get("needs", ())) if name in steps]
            author = asker or planner
            if author and all(need.column <= author.column for need in node.needs):
                node.needs.append(author)
            steps[row.span.name] = node
        node.column = max((need.column + 1 for need in node.needs), default=0)
        nodes.append(node)
    return nodes
