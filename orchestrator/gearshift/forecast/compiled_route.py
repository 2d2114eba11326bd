"""What is worked out once about a route, since policies ask about the same few at every step."""

from __future__ import annotations

from collections.abc import Iterator

from gearshift.forecast.program import Layout, Node, compiled
from gearshift.types.model import Lane
from gearshift.types.routes import Cascade, Council, Ensemble, Race, Route, Single

_REMEMBERED = 512
_LAYOUTS = 16


def merger(route: Route) -> str | None:
    """The route's kind, if it makes one answer from several drafts."""
    merges = isinstance(route, Ensemble | Council) or (isinstance(route, Race) and route.agree > 1)
    return route.kind if merges else None


class Shape:
    def __init__(self, route: Route) -> None:
        self.route = route
        self.tiers = frozenset(route.tiers())
        self.lanes = tuple(sorted(set(_named_lanes(route))))
        self.merger = merger(route)
        self._programs: dict[Layout, Node] = {}

    def program(self, layout: Layout) -> Node:
        if (node := self._programs.get(layout)) is None:
            if len(self._programs) >= _LAYOUTS:
                self._programs.clear()
            node = self._programs[layout] = compiled(self.route, layout)
        return node


_shapes: dict[int, Shape] = {}
"""By identity, which is quick where comparing nested routes is not. A shape keeps its route, and so its id, alive."""


def shape_of(route: Route) -> Shape:
    if (shape := _shapes.get(id(route))) is None:
        if len(_shapes) >= _REMEMBERED:
            _shapes.clear()
        shape = _shapes[id(route)] = Shape(route)
    return shape


def _named_lanes(route: Route) -> Iterator[tuple[str, Lane]]:
    if isinstance(route, Single) and route.lane:
        yield route.tier, route.lane
    elif isinstance(route, Cascade | Race | Council):
        for part in route.routes:
            yield from _named_lanes(part)
