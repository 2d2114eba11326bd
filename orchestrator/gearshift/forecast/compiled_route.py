"""What is worked out once about a route, since policies ask about the same few at every step."""

from __future__ import annotations

from gearshift.forecast.program import singles
from gearshift.types.model import TIERS
from gearshift.types.routes import Council, Ensemble, Race, Relay, Route, Single, as_route, lookaheads

_REMEMBERED = 512


def merger(route: Route) -> str | None:
    """The route's kind, if it makes one answer from several drafts."""
    merges = isinstance(route, Ensemble | Council) or (isinstance(route, Race) and route.agree > 1)
    return route.kind if merges else None


class CompiledRoute:
    """A route's tiers and models."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self.specialists = frozenset((*route.tiers(), *lookaheads(route))).difference(TIERS)
        self.singles = tuple(dict.fromkeys(singles(route)))
        self.models = repr(sorted(map(repr, self.singles)))
        """Names those, in a form that is quick to look up."""
        self.variants = tuple(sorted((each for each in self.singles if each.lane or each.index), key=str))
        """Those that are not a tier's first model on its usual lane."""
        self.merger = merger(route)
        first = route.routes[0] if isinstance(route, Relay) else route
        self.opener = first if isinstance(first, Single) else self.singles[0]
        """The model that starts, with its lookahead if it works alone."""


_compiled: dict[object, CompiledRoute] = {}
"""A nested route is found by identity, since comparing it is slow. An entry keeps its route, and so its id, alive."""


def compile_route(route: Route | str) -> CompiledRoute:
    key: object = route if isinstance(route, str) else id(route)
    if type(route) is Single:
        key = route.tier, route.lane, route.index, route.lookahead
    if (compiled := _compiled.get(key)) is None:
        if len(_compiled) >= _REMEMBERED:
            _compiled.clear()
        compiled = _compiled[key] = CompiledRoute(as_route(route))
    return compiled
