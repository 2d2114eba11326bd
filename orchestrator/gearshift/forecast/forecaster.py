"""Forecasts for one step: each endpoint's time, cost and error, and from those any route's."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from gearshift.forecast.compiled_route import Shape, shape_of
from gearshift.forecast.learning.estimates import normal_tail
from gearshift.forecast.program import Law, Layout, Node, Score, Seat, World
from gearshift.forecast.step_profile import Situation
from gearshift.models.endpoints import Endpoint
from gearshift.telemetry.spans import Usage
from gearshift.types.model import Lane
from gearshift.types.policy import Forecast
from gearshift.types.routes import Route, Single

if TYPE_CHECKING:
    from gearshift.forecast.simulation import Simulation
    from gearshift.forecast.stats import Experience

_TURNS_WITH_TOOLS = 2.0
_COMMON_LENGTH = 0.75
"""The share of the variance in reply length that is due to the step, and so common to its drafts."""


class _Outlook(NamedTuple):
    law: Law
    start: float
    """The median seconds to its first token, queueing included."""
    start_spread: float


class _Stage:
    """Where routes that name the same lanes are simulated."""

    def __init__(self, world: World, layout: Layout) -> None:
        self._world = world
        self._layout = layout
        self._known = _scores(world)
        self._simulation: Simulation | None = None

    def score(self, shape: Shape) -> Score:
        node = shape.program(self._layout)
        if (score := self._known.get(node)) is None:
            score = self._simulate().score(node)
            if len(self._known) < 64:
                self._known[node] = score
        return score

    def slip(self, shape: Shape) -> float:
        return self._simulate().slip(shape.program(self._layout))

    def _simulate(self) -> Simulation:
        if self._simulation is None:
            from gearshift.forecast.simulation import Simulation

            self._simulation = Simulation(self._world)
        return self._simulation


class Forecaster:
    """A lone unchecked model is worked out directly. Anything else is simulated."""

    def __init__(self, experience: Experience, situation: Situation, vet: Callable[[Route | str], Route]) -> None:
        self._experience = experience
        self.situation = situation
        self._vet = vet
        self._mistakes = experience.knowledge.mistakes
        self._outlooks: dict[tuple[Endpoint, Lane], _Outlook] = {}
        self._stages: dict[tuple[tuple[str, Lane], ...], _Stage] = {}
        self._unpriced = {name for name, endpoint in situation.endpoints.items() if endpoint.price() is None}

    def forecast(self, route: Route | str) -> Forecast:
        shape, situation = self._shape(route), self.situation
        if situation.check is None and isinstance(lone := shape.route, Single) and not situation.rejected:
            seconds, usd, wrong, late = self._alone(self._outlook(situation.endpoints[lone.tier], lone.lane))
        else:
            seconds, usd, wrong, late = self._stage(shape).score(shape)
        if shape.merger:
            wrong = min(wrong * self._mistakes.correction(shape.merger), 1 - late)
        return Forecast(seconds, usd if self._unpriced.isdisjoint(shape.tiers) else None, wrong, late)

    def slip(self, route: Route) -> float:
        """The chance that an answer which the route accepts is wrong."""
        shape = self._shape(route)
        return min(self._stage(shape).slip(shape) * self._mistakes.correction(shape.merger), 0.99)

    def evidence(self, route: Route | str) -> int:
        shape, judged = self._shape(route), self._mistakes.judged
        if shape.merger:
            return judged.get(shape.merger, 0)
        return min(judged.get(self.situation.endpoints[name].name, 0) for name in shape.tiers)

    def _shape(self, route: Route | str) -> Shape:
        shape = shape_of(route if isinstance(route, Route) else self._vet(route))
        if not shape.tiers <= self.situation.endpoints.keys():
            self._vet(route)
        return shape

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

    def _outlook(self, endpoint: Endpoint, lane: Lane | None) -> _Outlook:
        key = endpoint, lane or endpoint.lane
        if key not in self._outlooks:
            self._outlooks[key] = self._work_out(*key)
        return self._outlooks[key]

    def _work_out(self, endpoint: Endpoint, lane: Lane) -> _Outlook:
        """Adds up the parts of an attempt's time, and fits one lognormal to their mean and variance."""
        experience, situation = self._experience, self.situation
        effort, speed = experience.knowledge.effort, experience.speed(endpoint, lane)
        length, reply, prompt = speed.length("step"), speed.writing("step"), situation.prompt_tokens
        cached = int(min(experience.warm_tokens(endpoint, lane, situation.messages), prompt) * speed.cache_share.value)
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
        if price := endpoint.price(lane):
            reread = int((turns - 1) * prompt)
            prompt_usd = price.of(Usage(input=prompt + reread, cached=cached + int(reread * speed.cache_share.value)))
            reply_usd = replies * length.mean * price.output / 1e6
        wrong = experience.error_rate(endpoint, situation.features)
        if situation.only_form_is_judged:
            wrong += (1 - wrong) * experience.knowledge.share(f"invalid {endpoint.name}")
        law = Law(
            median=mean * math.exp(-total / 2),
            common=math.sqrt(common),
            own=math.sqrt(total - common),
            wrong=wrong,
            prompt_usd=prompt_usd,
            reply_usd=reply_usd,
        )
        start = queueing + speed.lost.value + math.exp(speed.first_token.center) * prefill
        return _Outlook(law, start, math.sqrt(speed.first_token.variance))

    def _stage(self, shape: Shape) -> _Stage:
        if (stage := self._stages.get(shape.lanes)) is None:
            situation = self.situation
            models = list(dict.fromkeys(situation.endpoints.values()))
            slots: dict[tuple[Endpoint, Lane], int] = {(each, each.lane): slot for slot, each in enumerate(models)}
            seats = []
            for name, lane in (*((name, None) for name in situation.endpoints), *shape.lanes):
                endpoint = situation.endpoints[name]
                slot = slots.setdefault((endpoint, lane or endpoint.lane), len(slots))
                host, places = endpoint.profile.host, endpoint.profile.concurrency or math.inf
                seats.append(
                    ((name, lane), Seat(slot, models.index(endpoint), host or endpoint.name, places, bool(host)))
                )
            layout = Layout(tuple(seats), situation.check is not None, situation.typed, situation.has_tools)
            world = self._world([self._outlook(*each).law for each in slots], models)
            stage = self._stages[shape.lanes] = _Stage(world, layout)
        return stage

    def _world(self, laws: list[Law], models: list[Endpoint]) -> World:
        """Rounded to well within what is known, so that steps which are much alike share their scores."""
        situation, kinship = self.situation, self._mistakes.kinship
        leak = _round(self._mistakes.leak(situation.check), 0.1)
        deadline, due = _round(situation.seconds_left, 0.02), _round(situation.first_token_left, 0.02)
        correlations = round(kinship.within, 2), round(kinship.across * 25) / 25, round(kinship.wordy_when_hard, 1)
        rejected = tuple(map(situation.rejected.count, models))
        return World(tuple(map(_rounded, laws)), rejected, *correlations, leak, deadline, min(deadline, due))


@lru_cache(maxsize=128)
def _scores(world: World) -> dict[Node, Score]:
    """Where the scores of routes in such a world are kept."""
    return {}


def _rounded(law: Law) -> Law:
    spreads = round(law.common * 25) / 25, round(law.own * 25) / 25
    wrong = 1 / (1 + _round(1 / law.wrong - 1, 0.08))
    return Law(_round(law.median, 0.04), *spreads, wrong, _round(law.prompt_usd, 0.1), _round(law.reply_usd, 0.1))


def _round(value: float, step: float) -> float:
    """To the nearest of a ladder of values that are a share `step` apart."""
    return math.exp(round(math.log(value) / step) * step) if 0 < value < math.inf else value


def _z(limit: float, median: float, spread: float) -> float:
    return math.log(max(limit, 1e-9) / median) / spread
