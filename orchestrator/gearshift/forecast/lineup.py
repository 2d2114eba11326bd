"""The models that routes are simulated with, which are the same from one step to the next."""

from __future__ import annotations

import math

from gearshift.forecast.compiled_route import CompiledRoute
from gearshift.forecast.program import ModelLayout, Node, Placement, to_program
from gearshift.models.endpoints import Endpoint
from gearshift.types.model import Lane
from gearshift.types.routes import Single

_REMEMBERED = 512


class Lineup:
    """The place of each model and lane in a scenario, and each route's program.

    `serving` has the endpoints of each of `tiers`, and `variants` the other lanes and models that the routes name.
    """

    def __init__(
        self,
        tiers: tuple[str, ...],
        serving: tuple[tuple[Endpoint, ...], ...],
        variants: tuple[Single, ...],
        *,
        checked: bool,
        typed: bool,
        tools: bool,
    ) -> None:
        own = dict(zip(tiers, serving, strict=True))
        named = {each: own[each.tier][each.index % len(own[each.tier])] for each in (*map(Single, tiers), *variants)}
        lanes = {single: (endpoint, single.lane or endpoint.lane) for single, endpoint in named.items()}
        self.models = list(dict.fromkeys(named.values()))
        self.slots: list[tuple[Endpoint, Lane]] = [(each, each.lane) for each in self.models]
        """Each model on its usual lane, then any other lanes."""
        self.slots += [each for each in dict.fromkeys(lanes.values()) if each not in self.slots]
        self._layout = ModelLayout({single: self._place(*lanes[single]) for single in named}, checked, typed, tools)
        self._programs: dict[CompiledRoute, Node] = {}

    def program(self, compiled: CompiledRoute) -> Node:
        if (node := self._programs.get(compiled)) is None:
            if len(self._programs) >= _REMEMBERED:
                self._programs.clear()
            node = self._programs[compiled] = to_program(compiled.route, self._layout)
        return node

    def _place(self, endpoint: Endpoint, lane: Lane) -> Placement:
        host, places = endpoint.profile.host, endpoint.profile.concurrency or math.inf
        slot, model = self.slots.index((endpoint, lane)), self.models.index(endpoint)
        return Placement(slot, model, host or endpoint.name, places, bool(host))
