"""The simulated scores of routes on one step, which steps that are much alike share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from gearshift.forecast.compiled_route import CompiledRoute
from gearshift.forecast.learning.error_model import ErrorModel
from gearshift.forecast.lineup import Lineup
from gearshift.forecast.program import AttemptDistribution, Node, RouteScore, Scenario
from gearshift.forecast.step_profile import StepProfile

if TYPE_CHECKING:
    from gearshift.forecast.simulation import Simulation

_REMEMBERED_SCORES = 64


class RouteScorer:
    """The scorer of routes that name the same lanes and models. `attempts` has one for each of the lineup's slots."""

    def __init__(
        self, lineup: Lineup, attempts: Sequence[AttemptDistribution], step: StepProfile, errors: ErrorModel
    ) -> None:
        deadline, correlation = _round(step.seconds_left, 0.02), errors.correlation
        self._lineup = lineup
        self._scenario = Scenario(
            distributions=tuple(map(_rounded, attempts)),
            rejected=tuple(map(step.rejected.count, lineup.models)),
            within=round(correlation.within * 100) / 100,
            across=round(correlation.across * 25) / 25,
            length_correlation=round(correlation.length_correlation * 10) / 10,
            check_miss_rate=_round(errors.check_miss_rate(step.check), 0.1),
            deadline=deadline,
            due=min(deadline, _round(step.first_token_left, 0.02)),
        )
        self._known = _scores(self._scenario)

    def score(self, compiled: CompiledRoute) -> RouteScore:
        node = self._lineup.program(compiled)
        if (score := self._known.get(node)) is None:
            score = self._simulation.score(node)
            if len(self._known) < _REMEMBERED_SCORES:
                self._known[node] = score
        return score

    def false_accept_rate(self, compiled: CompiledRoute) -> float:
        return self._simulation.false_accept_rate(self._lineup.program(compiled))

    @cached_property
    def _simulation(self) -> Simulation:
        from gearshift.forecast.simulation import Simulation

        return Simulation(self._scenario)


@lru_cache(maxsize=128)
def _scores(scenario: Scenario) -> dict[Node, RouteScore]:
    """Where the scores of routes in such a scenario are kept."""
    return {}


def _rounded(distribution: AttemptDistribution) -> AttemptDistribution:
    """To well within what is known of it."""
    median, common, own, doubt, wrong, prompt_usd, reply_usd = distribution
    return AttemptDistribution(
        _round(median, 0.04),
        round(common * 25) / 25,
        round(own * 25) / 25,
        round(doubt * 25) / 25,
        1 / (1 + _round(1 / wrong - 1, 0.08)),
        _round(prompt_usd, 0.1),
        _round(reply_usd, 0.1),
    )


def _round(value: float, step: float) -> float:
    """To the nearest of a ladder of values that are a share `step` apart."""
    return math.exp(round(math.log(value) / step) * step) if 0 < value < math.inf else value
