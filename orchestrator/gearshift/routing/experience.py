"""What an orchestrator has learned about its models, and the forecasts that follow from it."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from gearshift.errors import ConfigError
from gearshift.inference.backend import Request, Usage
from gearshift.inference.model import Prior
from gearshift.inference.roster import Endpoint
from gearshift.routing.policy import Forecast, Outcome
from gearshift.routing.routes import Cascade, Council, Ensemble, Race, Route, Single
from gearshift.routing.situation import Situation
from gearshift.telemetry.spans import Span

if TYPE_CHECKING:
    from gearshift.strategies.job import Attempt

_PRIORS = {"fast": (0.3, 400.0, 0.25), "standard": (0.8, 80.0, 0.10), "planner": (2.0, 50.0, 0.07)}
_REPLY_TOKENS = 200
_SPREAD = 0.6
_REMEMBERED_RUNS = 2_000


@dataclass(slots=True)
class _Belief:
    first_token: float
    tokens_per_second: float
    error_rate: float


class Experience:
    def __init__(self) -> None:
        self._beliefs: dict[Endpoint, _Belief] = {}
        self._outcomes: OrderedDict[str, list[tuple[Outcome, Endpoint | None]]] = OrderedDict()

    def observe_call(self, endpoint: Endpoint, request: Request, span: Span) -> None:
        """Learn from one model call, however it ended."""
        if span.status == "ok" and span.first_token is not None and span.usage:
            belief = self._belief(endpoint, span.attributes["tier"])
            belief.first_token += 0.2 * (span.first_token - belief.first_token)
            if (writing := span.seconds - span.first_token) > 0:
                belief.tokens_per_second += 0.2 * (span.usage.output / writing - belief.tokens_per_second)

    def observe_route(
        self, run_id: str, situation: Situation, outcome: Outcome, attempts: Sequence[Attempt], answer: Attempt | None
    ) -> None:
        """Learn from the attempts that one decision led to. `answer` is None when the route was cut short."""
        self._outcomes.setdefault(run_id, []).append((outcome, answer.endpoint if answer else None))
        if len(self._outcomes) > _REMEMBERED_RUNS:
            self._outcomes.popitem(last=False)

    def feedback(self, run_id: str, correct: bool) -> list[Outcome]:
        """Learn whether a run's answer was right. Returns the outcomes that led to it, for the policy to hear."""
        if run_id not in self._outcomes:
            raise ConfigError(f"Run {run_id!r} is unknown, or too old to be remembered.")
        return [replace(outcome, correct=correct) for outcome, _ in self._outcomes[run_id][-1:]]

    def error_rate(self, endpoint: Endpoint, tier: str) -> float:
        return self._belief(endpoint, tier).error_rate

    def call_seconds(self, endpoint: Endpoint, tier: str, prompt_tokens: int) -> float:
        """How long a typical call takes."""
        belief = self._belief(endpoint, tier)
        return belief.first_token + _REPLY_TOKENS / belief.tokens_per_second

    def forecast(self, route: Route, situation: Situation) -> Forecast:
        seconds, usd, wrong = self._expect(route, situation)
        left = situation.seconds_left
        late = 0.5 * math.erfc(math.log(max(left, 1e-9) / max(seconds, 1e-9)) / _SPREAD / math.sqrt(2))
        return Forecast(seconds, None if math.isnan(usd) else usd, wrong * (1 - late), late)

    def _expect(self, route: Route, situation: Situation) -> tuple[float, float, float]:
        if isinstance(route, Single):
            endpoint = situation.endpoints[route.tier]
            price = endpoint.price()
            usd = price.of(Usage(input=situation.prompt_tokens, output=_REPLY_TOKENS)) if price else math.nan
            return self.call_seconds(endpoint, route.tier, 0), usd, self.error_rate(endpoint, route.tier)
        if isinstance(route, Ensemble):
            draft, refine = (self._expect(Single(tier), situation) for tier in route.tiers())
            usd = route.rounds * (route.drafts * draft[1] + refine[1]) + refine[1]
            return route.rounds * (1.3 * draft[0] + refine[0]) + refine[0], usd, 0.6 * refine[2]
        assert isinstance(route, Cascade | Race | Council)
        seconds, usd, wrong = self._expect(route.routes[0], situation)
        for part in route.routes[1:] if situation.has_check else ():
            then = self._expect(part, situation)
            seconds, usd, wrong = seconds + wrong * then[0], usd + wrong * then[1], min(wrong, then[2]) * 0.9
        return seconds, usd, wrong

    def _belief(self, endpoint: Endpoint, tier: str) -> _Belief:
        if endpoint not in self._beliefs:
            priors = endpoint.model.prior or Prior(), endpoint.profile.prior or Prior()
            stated = [(prior.first_token, prior.tokens_per_second, prior.error_rate) for prior in priors]
            columns = zip(*stated, _PRIORS.get(tier, _PRIORS["fast"]), strict=True)
            self._beliefs[endpoint] = _Belief(*(next(v for v in column if v is not None) for column in columns))
        return self._beliefs[endpoint]
