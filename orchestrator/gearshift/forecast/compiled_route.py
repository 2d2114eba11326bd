"""What is worked out once about a route, since policies ask about the same few at every step."""

from __future__ import annotations

from gearshift.forecast.program import ModelLayout, Node, singles, to_program
from gearshift.types.routes import Council, Ensemble, Race, Relay, Route, Single, lookaheads

_REMEMBERED = 512
_LAYOUTS = 16


def merger(route: Route) -> str | None:
    """The route's kind, if it makes one answer from several drafts."""
    merges = isinstance(route, Ensemble | Council) or (isinstance(route, Race) and route.agree > 1)
    return route.kind if merges else None


class CompiledRoute:
    """A route's tiers and models, and its program for each layout of models."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self.tiers = frozenset((*route.tiers(), *lookaheads(route)))
        self.singles = tuple(dict.fromkeys(singles(route)))
        self.variants = tuple(sorted((each for each in self.singles if each.lane or each.index), key=str))
        """Those that are not a tier's first model on its usual lane."""
        self.merger = merger(route)
        first = route.routes[0] if isinstance(route, Relay) else route
        self.opener = first if isinstance(first, Single) else self.singles[0]
        """The model that starts, with its lookahead if it works alone."""
        self._programs: dict[ModelLayout, Node] = {}

    def program(self, layout: ModelLayout) -> Node:
        if (node := self._programs.get(layout)) is None:
            if len(self._programs) >= _LAYOUTS:
                self._programs.clear()
            node = self._programs[layout] = to_program(self.route, layout)
        return node


_compiled: dict[int, CompiledRoute] = {}
"""By identity, which is quick where comparing nested routes is not. A shape keeps its route, and so its id, alive."""


def compile_route(route: Route) -> CompiledRoute:
    if (compiled := _compiled.get(id(route))) is None:
        if len(_compiled) >= _REMEMBERED:
            _compiled.clear()
        compiled = _compiled[id(route)] = CompiledRoute(route)
    return compiled
