"""Where one call may still go, and where it should go next."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gearshift.errors import ModelError
from gearshift.inference.in_flight import USUAL_REPLY_TOKENS, InFlightRequest
from gearshift.models.call import ModelCall
from gearshift.models.endpoints import Endpoint, Needs
from gearshift.models.health import Target
from gearshift.types.backend import DISPENSABLE
from gearshift.types.model import TIERS

if TYPE_CHECKING:
    from gearshift.inference.client import ModelClient

_SHORT_WAIT = 1.0
"""A wait up to this is better than leaving the preferred model."""
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.25, 8.0
_FULL = (503, 529)
"""What a provider may say of a full lane, besides 429."""


@dataclass(slots=True)
class _Candidate:
    """One endpoint, and how it has treated this call."""

    target: Target
    requests: int = 0
    error: ModelError | None = None
    not_before: float = -math.inf
    full: bool = False


class Failover:
    """The endpoints that one call may try. Each gets at most `Limits.attempts` requests, hedges included."""

    def __init__(self, client: ModelClient, call: ModelCall, needs: Needs, endpoints: Sequence[Endpoint]) -> None:
        self.client = client
        self.run = client.run
        self.call = call
        self.needs = needs
        self.preferred = endpoints[0]
        self.own = client.pool.own(call.tier)
        self._candidates = {
            each: _Candidate(Target(each, call.lane if call.lane and each in self.own else client.lane(each)))
            for each in endpoints
        }

    def choose(self, *, after_failure: bool) -> Target | None:
        """Going back to an endpoint that has failed this call takes one of the run's retries."""
        target = self._best(may_retry=not after_failure or self.client.retries > 0)
        if after_failure and target and self.has_failed(target):
            self.client.retries -= 1
        return target

    def ready(self) -> list[Target]:
        """The targets that could take a second request at once, in order of preference."""
        now, health = self.run.now(), self.client.health
        targets = (candidate.target for candidate in self._candidates.values() if self._has_tries(candidate))
        return [each for each in targets if not self.wait(each) and not health[each].breaker.resting(now)]

    def is_weaker(self, endpoint: Endpoint) -> bool:
        """Whether it serves only tiers below the call's own."""
        tier, pool = self.call.tier, self.client.pool
        return tier in TIERS and not any(endpoint in pool.own(name) for name in TIERS[TIERS.index(tier) :])

    def has_failed(self, target: Target) -> bool:
        return self._candidates[target.endpoint].error is not None

    def wait(self, target: Target) -> float:
        ready = max(self._candidates[target.endpoint].not_before, self.client.health[target].cool_down.until)
        return max(0.0, ready - self.run.now())

    def sending(self, request: InFlightRequest, *, hedge: bool = False) -> None:
        candidate = self._candidates[request.target.endpoint]
        candidate.requests += 1
        if hedge:
            request.marks["hedge"] = True
            return
        request.health.earn_hedge(self.run.limits.hedges)
        if any(each.error for each in self._candidates.values()):
            request.marks["retry"] = True

    def cut(self, target: Target) -> None:
        """A reply that was cut off by its reservation is no fault of the model's, and takes none of its tries."""
        self._candidates[target.endpoint].requests -= 1

    def failed(self, target: Target, error: ModelError) -> None:
        """Back off from the endpoint. If it asked for a pause, every run keeps to it."""
        candidate, now, asked = self._candidates[target.endpoint], self.run.now(), error.retry_after
        if asked is not None and not 0 <= asked < math.inf:
            asked = None
        usual = random.uniform(0.5, 1) * min(_LONGEST_BACKOFF, _FIRST_BACKOFF * 2.0 ** min(candidate.requests - 1, 10))
        pause = min(usual, self.run.seconds_left() / 4) if asked is None else asked
        candidate.error, candidate.not_before = error, now + pause
        candidate.full = error.fault == "rate_limit" or (target.lane != "standard" and error.status in _FULL)
        if candidate.full or (error.retryable and asked is not None):
            self.client.health[target].cool_down.begin(now, pause)

    def failure(self) -> ModelError:
        """Why the call has nowhere left to go."""
        first, *others = [candidate.error or self._cooling(candidate.target) for candidate in self._candidates.values()]
        text = f"No model could answer. {' '.join(map(str, [first, *others]))}" if others else str(first)
        if first.retryable and self._has_tries(next(iter(self._candidates.values()))):
            text += " The run has used up its retries." if self.client.retries <= 0 else f" {self._too_long()}"
        first.args = (text,)
        return first

    def _best(self, *, may_retry: bool) -> Target | None:
        """The most preferred target that is ready soon, or else the one that is ready first."""
        run = self.run
        short = min(_SHORT_WAIT, run.seconds_left() / 4, run.first_text_left() / 4)
        longest = run.limits.backoff if run.deadline == math.inf else run.seconds_left()
        best, best_rank = None, None
        for candidate in self._candidates.values():
            if not self._has_tries(candidate) or (candidate.error and not may_retry):
                continue
            self._leave_full_lane(candidate)
            wait = self.wait(candidate.target)
            rank = (wait if wait > short else 0.0, self._is_doubtful(candidate))
            if rank == (0.0, False):
                return candidate.target
            if (not wait or wait < longest) and (best_rank is None or rank < best_rank):
                best, best_rank = candidate.target, rank
        return best

    def _is_doubtful(self, candidate: _Candidate) -> bool:
        """It keeps failing, has timed out on this call, has used up its rates until the deadline, or is too dear."""
        run, endpoint = self.run, candidate.target.endpoint
        return (
            self.client.health[candidate.target].breaker.resting(run.now())
            or bool(candidate.error and candidate.error.fault == "timeout")
            or (self._is_too_dear(candidate) and self._has_cheaper())
            or self.client.limiters.of(endpoint).is_shut(
                endpoint, self.needs.tokens + USUAL_REPLY_TOKENS, until=run.deadline
            )
        )

    def _is_too_dear(self, candidate: _Candidate) -> bool:
        endpoint, lane = candidate.target
        reply_tokens = min(self.call.max_tokens or USUAL_REPLY_TOKENS, USUAL_REPLY_TOKENS)
        spend = self.client.spend
        return spend.left < math.inf and not spend.affords(endpoint.price(lane), self.needs.tokens, reply_tokens)

    def _has_cheaper(self) -> bool:
        """Whether the tier has a model that the money does cover."""
        own = (each for each in self._candidates.values() if each.target.endpoint in self.own)
        return any(self._has_tries(each) and not self._is_too_dear(each) for each in own)

    def _has_tries(self, candidate: _Candidate) -> bool:
        most = 1 if self.call.purpose in DISPENSABLE else self.run.limits.attempts
        return candidate.requests < most and (candidate.error is None or candidate.error.retryable)

    def _leave_full_lane(self, candidate: _Candidate) -> None:
        run, (endpoint, lane) = self.run, candidate.target
        if lane == "standard" or not (
            candidate.full or self.client.health[candidate.target].cool_down.until > run.now()
        ):
            return
        reply_tokens = self.call.max_tokens or USUAL_REPLY_TOKENS
        if lane == "priority" or self.client.spend.affords(endpoint.price("standard"), self.needs.tokens, reply_tokens):
            run.notice("lane", f"The {lane} lane of {endpoint.model.id} is full, so this call takes the standard one.")
            candidate.target, candidate.not_before = Target(endpoint, "standard"), -math.inf

    def _cooling(self, target: Target) -> ModelError:
        model, wait = target.endpoint.model.id, self.wait(target)
        text = f"{model} has asked for no requests in the next {wait:,.1f} s."
        return ModelError(text, fault="rate_limit", model=model, retry_after=wait)

    def _too_long(self) -> str:
        if self.run.deadline < math.inf:
            return "Waiting would pass the deadline."
        return "The wait is over Limits.backoff. To sit it out, raise that or give Budget(seconds=...)."
