"""The forecast of any route on one step, from those of its models."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from gearshift.forecast.attempts import AttemptEstimate, estimate_attempt
from gearshift.forecast.compiled_route import CompiledRoute, compile_route
from gearshift.forecast.learning.estimates import normal_tail
from gearshift.forecast.lookahead import lookahead_seconds
from gearshift.forecast.program import RouteScore, singles
from gearshift.forecast.scorer import RouteScorer
from gearshift.forecast.stats import ModelStats
from gearshift.forecast.step_profile import StepProfile
from gearshift.models.endpoints import Endpoint
from gearshift.types.budget import handover_seconds
from gearshift.types.model import Lane
from gearshift.types.policy import Forecast
from gearshift.types.routes import Backstop, Route, Single

_ALL_BUT_SURE = 2.6
"""Standard deviations, which leave a chance of one in 200."""


class Forecaster:
    """The forecasts for one step. Unchecked models, alone or as a backstop, are worked out; all else is simulated."""

    def __init__(self, stats: ModelStats, step: StepProfile, vet: Callable[[Route | str], Route]) -> None:
        self.step = step
        self._stats = stats
        self._vet = vet
        self._errors = stats.learned.errors
        self._estimates: dict[tuple[Endpoint, Lane], AttemptEstimate] = {}
        self._bases: dict[str, tuple[bool, tuple[Any, ...]]] = {}
        self._blind_spot = self._errors.blind_spot(step.check)
        self._scorers: dict[tuple[Single, ...], RouteScorer] = {}

    def forecast(self, route: Route | str) -> Forecast:
        compiled, step = self._compile(route), self.step
        route, plain = compiled.route, step.check is None and not step.rejected
        if plain and isinstance(route, Single):
            seconds, usd, wrong, late = self._alone(route)
        elif plain and isinstance(route, Backstop) and route.routes == compiled.singles:
            seconds, usd, wrong, late = self._backed(*compiled.singles)
        else:
            seconds, usd, wrong, late = self._scorer(compiled).score(compiled)
        if compiled.merger:
            wrong = min(wrong * self._errors.correction(compiled.merger), 1 - late)
        wrong += (1 - wrong - late) * self._blind_spot
        if compiled.opener.lookahead:
            saved, spent = self._lookahead(compiled.opener)
            seconds, usd = max(seconds - saved, seconds / 2), usd + spent
        priced, assumed = self._bases.get(compiled.models) or self._basis(compiled)
        return Forecast(seconds, usd if priced else None, wrong, late, assumed)

    def safe_seconds(self, route: Route) -> float:
        """A time within which the route is all but sure to end, whatever is true of its models."""
        attempts = (self._estimate(each).distribution for each in singles(route))
        return sum(
            each.median * math.exp(_ALL_BUT_SURE * math.hypot(each.common, each.own, each.doubt)) for each in attempts
        )

    def backup_delay(self, backup: Route, seconds_left: float) -> float:
        """How long a backstop's backup can wait and be as safe. Under a check it may be needed at any moment."""
        if self.step.check or seconds_left == math.inf:
            return 0.0
        return max(0.0, seconds_left - 2 * self.safe_seconds(backup))

    def false_accept_rate(self, route: Route) -> float:
        """The chance that an answer which the route accepts is wrong."""
        compiled = self._compile(route)
        return min(self._scorer(compiled).false_accept_rate(compiled) * self._errors.correction(compiled.merger), 0.99)

    def evidence(self, route: Route | str) -> int:
        compiled, judged, compared = self._compile(route), self._errors.judged, self._errors.compared
        if compiled.merger:
            return judged.get(compiled.merger, 0)
        names = [self.step.endpoint(each).name for each in compiled.singles]
        return min([judged.get(name, 0) + compared.get(name, 0) for name in names])

    def _compile(self, route: Route | str) -> CompiledRoute:
        compiled = compile_route(route)
        if compiled.specialists:
            self._vet(route)
        return compiled

    def _basis(self, compiled: CompiledRoute) -> tuple[bool, tuple[Any, ...]]:
        """Whether the route's models all have a price, and what is only assumed of them."""
        priced, assumed = True, set[str]()
        for estimate in map(self._estimate, compiled.singles):
            priced &= estimate.priced
            assumed.update(estimate.assumed)
        basis = self._bases[compiled.models] = priced, tuple(filter(assumed.__contains__, ("time", "turns", "error")))
        return basis

    def _alone(self, route: Single, seconds_left: float | None = None) -> RouteScore:
        (attempt, start, *_), step = self._estimate(route), self.step
        limit = step.seconds_left if seconds_left is None else seconds_left
        spread = math.hypot(attempt.common, attempt.own, attempt.doubt)
        median = attempt.median * math.exp(-(attempt.doubt**2) / 2)
        seconds, late, written = median * math.exp(spread**2 / 2), 0.0, 1.0
        if limit < math.inf:
            late = normal_tail(z := _z(limit, median, spread))
            written = normal_tail(spread - z) + late * limit / seconds
        if step.first_token_left < math.inf:
            if step.live:
                median = math.exp(start.center - start.center_variance / 2)
                spread = math.sqrt(start.variance + start.center_variance)
            late = max(late, normal_tail(_z(step.first_token_left, median, spread)))
        usd = attempt.prompt_usd + attempt.reply_usd * written
        return RouteScore(min(seconds * written, limit), usd, attempt.wrong * (1 - late), late)

    def _backed(self, preferred: Single, backup: Single) -> RouteScore:
        left = self.step.seconds_left
        first, second = self._alone(preferred, left - handover_seconds(left)), self._alone(backup)
        delay = self.backup_delay(backup, left)
        started = self._alone(preferred, delay).p_late if delay else 1.0
        late = first.p_late * second.p_late
        if self.step.first_token_left < left and self.safe_seconds(preferred) > left:  # no text is given until the end
            late = max(late, self._alone(preferred, self.step.first_token_left).p_late)
        wrong = min(first.p_wrong + first.p_late * second.p_wrong, 1 - late)
        return RouteScore(first.seconds, first.usd + started * second.usd, wrong, late)

    def _lookahead(self, route: Single) -> tuple[float, float]:
        """The seconds that guesses are expected to save, and their cost."""
        assert route.lookahead
        step, guesser = self.step, Single(route.lookahead)
        guesses = self._estimate(guesser).distribution
        saved = lookahead_seconds(self._stats.learned, step.toolset, step.endpoint(guesser)) if step.toolset else 0.0
        return saved, guesses.prompt_usd + guesses.reply_usd

    def _estimate(self, route: Single) -> AttemptEstimate:
        endpoint = self.step.endpoint(route)
        return self._estimate_on(endpoint, route.lane or endpoint.lane)

    def _estimate_on(self, endpoint: Endpoint, lane: Lane) -> AttemptEstimate:
        if (estimate := self._estimates.get((endpoint, lane))) is None:
            estimate = self._estimates[endpoint, lane] = estimate_attempt(self._stats, self.step, endpoint, lane)
        return estimate

    def _scorer(self, compiled: CompiledRoute) -> RouteScorer:
        if (scorer := self._scorers.get(compiled.variants)) is None:
            step = self.step
            lineup = self._stats.lineup(
                tuple(step.endpoints),
                tuple(map(tuple, step.endpoints.values())),
                compiled.variants,
                checked=step.check is not None,
                typed=step.typed,
                tools=step.toolset is not None,
            )
            attempts = [self._estimate_on(*slot).distribution for slot in lineup.slots]
            scorer = self._scorers[compiled.variants] = RouteScorer(lineup, attempts, step, self._errors)
        return scorer


def _z(limit: float, median: float, spread: float) -> float:
    return math.log(max(limit, 1e-9) / median) / spread
