"""Forecasts for one step: each endpoint's time, cost and error, and from those any route's."""

from __future__ import annotations

import math
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from gearshift.inference.backend import Usage
from gearshift.inference.roster import Endpoint
from gearshift.routing.learning.estimates import normal_tail
from gearshift.routing.policy import Forecast
from gearshift.routing.program import Law, Layout, Score, Seat, World, program
from gearshift.routing.routes import Council, Ensemble, Race, Route, Single
from gearshift.routing.situation import Situation

if TYPE_CHECKING:
    from gearshift.routing.experience import Experience
    from gearshift.routing.simulation import Simulation

_TURNS_WITH_TOOLS = 2.0
_COMMON_LENGTH = 0.75
"""The share of the variance in reply length that is due to the step, and so common to its drafts."""


class _Outlook(NamedTuple):
    law: Law
    start: float
    """The median seconds to its first token, queueing included."""
    start_spread: float


def merger(route: Route) -> str | None:
    """The route's kind, if it makes one answer from several drafts."""
    return (
        route.kind if isinstance(route, Ensemble | Council) or (isinstance(route, Race) and route.agree > 1) else None
    )


class Forecaster:
    """A lone unchecked model is worked out directly. Anything else is simulated."""

    def __init__(self, experience: Experience, situation: Situation) -> None:
        self._experience = experience
        self.situation = situation
        self._mistakes = experience.knowledge.mistakes
        self._outlooks: dict[Endpoint, _Outlook] = {}
        self._unpriced = {name for name, endpoint in situation.endpoints.items() if endpoint.price() is None}

    def forecast(self, route: Route) -> Forecast:
        seconds, usd, wrong, late = self._score(route)
        if kind := merger(route):
            wrong = min(wrong * self._mistakes.correction(kind), 1 - late)
        priced = not self._unpriced or self._unpriced.isdisjoint(route.tiers())
        return Forecast(seconds, usd if priced else None, wrong, late)

    def slip(self, route: Route) -> float:
        """The chance that an answer which the route accepts is wrong."""
        slip = self._simulation.slip(program(route, self._layout, _is_keyed(route)))
        return min(slip * self._mistakes.correction(merger(route)), 0.99)

    def evidence(self, route: Route) -> int:
        judged = self._mistakes.judged
        if kind := merger(route):
            return judged.get(kind, 0)
        return min(judged.get(self.situation.endpoints[name].name, 0) for name in route.tiers())

    def _score(self, route: Route) -> Score:
        situation = self.situation
        if isinstance(route, Single) and situation.check is None and not situation.rejected:
            return self._alone(self._outlook(situation.endpoints[route.tier]))
        known, key = self._known, (route, _is_keyed(route))
        if (score := known.get(key)) is None:
            score = self._simulation.score(program(route, self._layout, key[1]))
            if len(known) < 64:
                known[key] = score
        return score

    def _alone(self, outlook: _Outlook) -> Score:
        law, situation = outlook.law, self.situation
        spread = math.hypot(law.common, law.own)
        seconds = law.median * math.exp(spread**2 / 2)
        z = _z(situation.seconds_left, law.median, spread)
        late, written = normal_tail(z), 1.0
        if situation.seconds_left < math.inf:
            written = normal_tail(spread - z) + late * situation.seconds_left / seconds
        start = (outlook.start, outlook.start_spread) if situation.live else (law.median, spread)
        late = max(late, normal_tail(_z(situation.first_token_left, *start)))
        return Score(seconds * written, law.prompt_usd + law.reply_usd * written, law.wrong * (1 - late), late)

    def _outlook(self, endpoint: Endpoint) -> _Outlook:
        if endpoint not in self._outlooks:
            self._outlooks[endpoint] = self._work_out(endpoint)
        return self._outlooks[endpoint]

    def _work_out(self, endpoint: Endpoint) -> _Outlook:
        """Adds up the parts of an attempt's time, and fits one lognormal to their mean and variance."""
        experience, situation = self._experience, self.situation
        effort, speed = experience.knowledge.effort, experience.speed(endpoint)
        length, reply, prompt = speed.length("step"), speed.writing("step"), situation.prompt_tokens
        cached = int(min(situation.warm.get(endpoint.model.id, 0), prompt) * speed.cache_share.value)
        turns = effort(f"turns {endpoint.name}", _TURNS_WITH_TOOLS) if situation.has_tools else 1.0

        prefill = experience.prefill(endpoint, prompt - cached)
        starting = speed.first_token.mean * (prefill + turns - 1)
        replies = turns * speed.growth.factor(situation.ask_tokens)
        writing = replies * reply.mean
        queueing = situation.backlog.get(endpoint, 0.0) * (speed.first_token.mean + writing / turns)
        delay = queueing + turns * speed.lost.value
        around = effort(f"check {situation.check}", 0.0) + (effort("tools", 0.0) if situation.has_tools else 0.0)
        mean = delay + starting + writing + around
        variance = (
            starting**2 * math.expm1(speed.first_token.variance)
            + writing**2 * math.expm1(reply.variance)
            + (delay**2 + around**2) / 4
        )
        total = math.log1p(variance / mean**2)
        common = math.log1p((writing / mean) ** 2 * math.expm1(_COMMON_LENGTH * min(length.variance, reply.variance)))

        prompt_usd = reply_usd = 0.0
        if price := endpoint.price():
            reread = int((turns - 1) * prompt)
            prompt_usd = price.of(Usage(input=prompt + reread, cached=cached + int(reread * speed.cache_share.value)))
            reply_usd = replies * length.mean * price.output / 1e6
        law = Law(
            median=mean * math.exp(-total / 2),
            common=math.sqrt(common),
            own=math.sqrt(total - common),
            wrong=experience.error_rate(endpoint, situation.features),
            prompt_usd=prompt_usd,
            reply_usd=reply_usd,
            rejected=min(situation.rejected.count(endpoint), 4),
        )
        start = queueing + speed.lost.value + math.exp(speed.first_token.center) * prefill
        return _Outlook(law, start, math.sqrt(speed.first_token.variance))

    @cached_property
    def _endpoints(self) -> list[Endpoint]:
        return list(dict.fromkeys(self.situation.endpoints.values()))

    @cached_property
    def _layout(self) -> Layout:
        situation, seats = self.situation, []
        for name, endpoint in situation.endpoints.items():
            host, places = endpoint.profile.host, endpoint.profile.concurrency or math.inf
            seats.append((name, Seat(self._endpoints.index(endpoint), host or endpoint.name, places, bool(host))))
        return Layout(tuple(seats), situation.check is not None, situation.typed)

    @cached_property
    def _world(self) -> World:
        """Rounded to well within what is known, so that steps which are much alike share their scores."""
        situation, kinship = self.situation, self._mistakes.kinship
        laws = tuple(
            Law(
                _round(law.median, 0.04),
                round(law.common * 25) / 25,
                round(law.own * 25) / 25,
                1 / (1 + _round(1 / law.wrong - 1, 0.08)),
                _round(law.prompt_usd, 0.1),
                _round(law.reply_usd, 0.1),
                law.rejected,
            )
            for law in (self._outlook(endpoint).law for endpoint in self._endpoints)
        )
        leak = _round(self._mistakes.leak(situation.check), 0.1)
        deadline, due = (_round(each, 0.02) for each in (situation.seconds_left, situation.first_token_left))
        correlations = round(kinship.within, 2), round(kinship.across, 2), round(kinship.wordy_when_hard, 1)
        return World(laws, *correlations, leak, deadline, min(deadline, due))

    @cached_property
    def _known(self) -> dict[tuple[Route, bool], Score]:
        return _scores(self._world, self._layout)

    @cached_property
    def _simulation(self) -> Simulation:
        from gearshift.routing.simulation import Simulation

        return Simulation(self._world)


@lru_cache(maxsize=128)
def _scores(world: World, layout: Layout) -> dict[tuple[Route, bool], Score]:
    """Where the scores of routes in such a world are kept."""
    return {}


def _is_keyed(route: Route) -> bool:
    return isinstance(route, Race) and route.key is not None


def _round(value: float, step: float) -> float:
    """To the nearest of a ladder of values that are a share `step` apart."""
    return math.exp(round(math.log(value) / step) * step) if 0 < value < math.inf else value


def _z(limit: float, median: float, spread: float) -> float:
    return math.log(max(limit, 1e-9) / median) / spread
