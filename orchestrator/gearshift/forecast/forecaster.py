"""Forecasts for one step: each endpoint's time, cost and error, and from those any route's."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from gearshift.forecast.compiled_route import CompiledRoute, compile_route
from gearshift.forecast.learning.estimates import normal_tail
from gearshift.forecast.program import AttemptDistribution, ModelLayout, Node, Placement, RouteScore, Scenario
from gearshift.forecast.stats import ModelStats
from gearshift.forecast.step_profile import StepProfile
from gearshift.models.endpoints import Endpoint
from gearshift.telemetry.spans import Usage
from gearshift.types.model import Lane
from gearshift.types.policy import Forecast
from gearshift.types.routes import Route, Single

if TYPE_CHECKING:
    from gearshift.forecast.simulation import Simulation

_TURNS_WITH_TOOLS = 2.0
_COMMON_LENGTH = 0.75
"""The share of the variance in reply length that is due to the step, and so common to its drafts."""


class _AttemptEstimate(NamedTuple):
    distribution: AttemptDistribution
    start: float
    """The median seconds to its first token, queueing included."""
    start_spread: float


class _RouteScorer:
    """Where routes that name the same lanes are simulated."""

    def __init__(self, scenario: Scenario, layout: ModelLayout) -> None:
        self._scenario = scenario
        self._layout = layout
        self._known = _scores(scenario)
        self._simulation: Simulation | None = None

    def score(self, compiled: CompiledRoute) -> RouteScore:
        node = compiled.program(self._layout)
        if (score := self._known.get(node)) is None:
            score = self._simulate().score(node)
            if len(self._known) < 64:
                self._known[node] = score
        return score

    def false_accept_rate(self, compiled: CompiledRoute) -> float:
        return self._simulate().false_accept_rate(compiled.program(self._layout))

    def _simulate(self) -> Simulation:
        if self._simulation is None:
            from gearshift.forecast.simulation import Simulation

            self._simulation = Simulation(self._scenario)
        return self._simulation


class Forecaster:
    """The forecasts for one step. A lone unchecked model is worked out directly. Anything else is simulated."""

    def __init__(self, stats: ModelStats, step: StepProfile, vet: Callable[[Route | str], Route]) -> None:
        self._stats = stats
        self.step = step
        self._vet = vet
        self._errors = stats.learned.errors
        self._estimates: dict[tuple[Endpoint, Lane], _AttemptEstimate] = {}
        self._scorers: dict[tuple[tuple[str, Lane], ...], _RouteScorer] = {}
        self._unpriced = {name for name, endpoint in step.endpoints.items() if endpoint.price() is None}

    def forecast(self, route: Route | str) -> Forecast:
        compiled, step = self._compile(route), self.step
        if step.check is None and isinstance(lone := compiled.route, Single) and not step.rejected:
            seconds, usd, wrong, late = self._alone(self._estimate(step.endpoints[lone.tier], lone.lane))
        else:
            seconds, usd, wrong, late = self._scorer(compiled).score(compiled)
        if compiled.merger:
            wrong = min(wrong * self._errors.correction(compiled.merger), 1 - late)
        return Forecast(seconds, usd if self._unpriced.isdisjoint(compiled.tiers) else None, wrong, late)

    def false_accept_rate(self, route: Route) -> float:
        """The chance that an answer which the route accepts is wrong."""
        compiled = self._compile(route)
        return min(self._scorer(compiled).false_accept_rate(compiled) * self._errors.correction(compiled.merger), 0.99)

    def evidence(self, route: Route | str) -> int:
        compiled, judged = self._compile(route), self._errors.judged
        if compiled.merger:
            return judged.get(compiled.merger, 0)
        return min(judged.get(self.step.endpoints[name].name, 0) for name in compiled.tiers)

    def _compile(self, route: Route | str) -> CompiledRoute:
        compiled = compile_route(route if isinstance(route, Route) else self._vet(route))
        if not compiled.tiers <= self.step.endpoints.keys():
            self._vet(route)
        return compiled

    def _alone(self, estimate: _AttemptEstimate) -> RouteScore:
        distribution, step = estimate.distribution, self.step
        spread = math.hypot(distribution.common, distribution.own)
        seconds = distribution.median * math.exp(spread**2 / 2)
        z = _z(step.seconds_left, distribution.median, spread)
        late, written = normal_tail(z), 1.0
        if step.seconds_left < math.inf:
            written = normal_tail(spread - z) + late * step.seconds_left / seconds
        start = (estimate.start, estimate.start_spread) if step.live else (distribution.median, spread)
        late = max(late, normal_tail(_z(step.first_token_left, *start)))
        return RouteScore(
            seconds * written,
            distribution.prompt_usd + distribution.reply_usd * written,
            distribution.wrong * (1 - late),
            late,
        )

    def _estimate(self, endpoint: Endpoint, lane: Lane | None) -> _AttemptEstimate:
        key = endpoint, lane or endpoint.lane
        if key not in self._estimates:
            self._estimates[key] = self._work_out(*key)
        return self._estimates[key]

    def _work_out(self, endpoint: Endpoint, lane: Lane) -> _AttemptEstimate:
        """Adds up the parts of an attempt's time, and fits one lognormal to their mean and variance."""
        stats, step = self._stats, self.step
        effort, latency = stats.learned.effort, stats.latency(endpoint, lane)
        length, reply, prompt = latency.length("step"), latency.writing("step"), step.prompt_tokens
        cached = int(min(stats.warm_tokens(endpoint, lane, step.messages), prompt) * latency.cache_share.value)
        turns = effort(f"turns {endpoint.name}", _TURNS_WITH_TOOLS) if step.has_tools else 1.0

        prefill = stats.prefill(endpoint, prompt - cached)
        starting = latency.first_token.mean * (prefill + turns - 1)
        replies = turns * latency.growth.factor(step.ask_tokens)
        writing = replies * reply.mean
        queueing = step.backlog.get(endpoint, 0.0) * (latency.first_token.mean + writing / turns)
        delay = queueing + turns * latency.lost.value
        around = effort(f"check {step.check}", 0.0) + (effort("tools", 0.0) if step.has_tools else 0.0)
        mean = delay + starting + writing + around
        variance = (
            starting**2 * math.expm1(latency.first_token.variance)
            + writing**2 * math.expm1(reply.variance)
            + (delay**2 + around**2) / 4
        )
        total = math.log1p(variance / mean**2)
        common = math.log1p((writing / mean) ** 2 * math.expm1(_COMMON_LENGTH * min(length.variance, reply.variance)))

        prompt_usd = reply_usd = 0.0
        if price := endpoint.price(lane):
            reread = int((turns - 1) * prompt)
            prompt_usd = price.of(Usage(input=prompt + reread, cached=cached + int(reread * latency.cache_share.value)))
            reply_usd = replies * length.mean * price.output / 1e6
        wrong = stats.error_rate(endpoint, step.features)
        if step.only_form_is_judged:
            wrong += (1 - wrong) * stats.learned.share(f"invalid {endpoint.name}")
        distribution = AttemptDistribution(
            median=mean * math.exp(-total / 2),
            common=math.sqrt(common),
            own=math.sqrt(total - common),
            wrong=wrong,
            prompt_usd=prompt_usd,
            reply_usd=reply_usd,
        )
        start = queueing + latency.lost.value + math.exp(latency.first_token.center) * prefill
        return _AttemptEstimate(distribution, start, math.sqrt(latency.first_token.variance))

    def _scorer(self, compiled: CompiledRoute) -> _RouteScorer:
        if (scorer := self._scorers.get(compiled.lanes)) is None:
            step = self.step
            models = list(dict.fromkeys(step.endpoints.values()))
            slots: dict[tuple[Endpoint, Lane], int] = {(each, each.lane): slot for slot, each in enumerate(models)}
            placements = []
            for name, lane in (*((name, None) for name in step.endpoints), *compiled.lanes):
                endpoint = step.endpoints[name]
                slot = slots.setdefault((endpoint, lane or endpoint.lane), len(slots))
                host, places = endpoint.profile.host, endpoint.profile.concurrency or math.inf
                placements.append(
                    ((name, lane), Placement(slot, models.index(endpoint), host or endpoint.name, places, bool(host)))
                )
            layout = ModelLayout(tuple(placements), step.check is not None, step.typed, step.has_tools)
            scenario = self._scenario([self._estimate(*each).distribution for each in slots], models)
            scorer = self._scorers[compiled.lanes] = _RouteScorer(scenario, layout)
        return scorer

    def _scenario(self, distributions: list[AttemptDistribution], models: list[Endpoint]) -> Scenario:
        """Rounded to well within what is known, so that steps which are much alike share their scores."""
        step, correlation = self.step, self._errors.correlation
        check_miss_rate = _round(self._errors.check_miss_rate(step.check), 0.1)
        deadline, due = _round(step.seconds_left, 0.02), _round(step.first_token_left, 0.02)
        correlations = (
            round(correlation.within, 2),
            round(correlation.across * 25) / 25,
            round(correlation.length_correlation, 1),
        )
        rejected = tuple(map(step.rejected.count, models))
        return Scenario(
            tuple(map(_rounded, distributions)), rejected, *correlations, check_miss_rate, deadline, min(deadline, due)
        )


@lru_cache(maxsize=128)
def _scores(scenario: Scenario) -> dict[Node, RouteScore]:
    """Where the scores of routes in such a world are kept."""
    return {}


def _rounded(distribution: AttemptDistribution) -> AttemptDistribution:
    spreads = round(distribution.common * 25) / 25, round(distribution.own * 25) / 25
    wrong = 1 / (1 + _round(1 / distribution.wrong - 1, 0.08))
    return AttemptDistribution(
        _round(distribution.median, 0.04),
        *spreads,
        wrong,
        _round(distribution.prompt_usd, 0.1),
        _round(distribution.reply_usd, 0.1),
    )


def _round(value: float, step: float) -> float:
    """To the nearest of a ladder of values that are a share `step` apart."""
    return math.exp(round(math.log(value) / step) * step) if 0 < value < math.inf else value


def _z(limit: float, median: float, spread: float) -> float:
    return math.log(max(limit, 1e-9) / median) / spread
