"""When a request has been silent for too long, and where a second one should go.

A hedge goes to the same tier, and is paid from the endpoint's allowance. A rescue comes much later, may go to
another tier, and needs no allowance: it is a failover that leaves the first request its chance.
"""

from __future__ import annotations

import math
from collections.abc import Collection

from gearshift.inference.failover import Failover
from gearshift.models.endpoints import Endpoint
from gearshift.models.health import Target

EARLIEST = 0.25
"""Without a first-token budget no request is late before this, so most calls never work out their tail."""
_ENOUGH_CALLS = 10
_MARGIN = 1.1
_BLIND_SHARE = 0.6
"""The part of a first-token budget that an endpoint of which little is known may spend in silence."""
_SOONEST_RESCUE, _RESCUE_SECONDS = 10.0, 30.0


def may_hedge(target: Target) -> bool:
    """A second request only slows a shared host, and the flex lane is late by design."""
    profile = target.endpoint.profile
    return target.lane != "flex" and profile.hedged and not profile.host


class HedgePlan:
    """The plan for one request. `hedge_after` and `rescue_after` are seconds of silence."""

    def __init__(self, failover: Failover, target: Target, seconds_left: float, first_text_left: float) -> None:
        client = self._client = failover.client
        self._failover = failover
        self._target = target
        self._urgent = first_text_left < math.inf
        self._alone = len(client.endpoints(failover.call.tier)) == 1
        self.learned = len(client.stats.latency(*target).starts) >= _ENOUGH_CALLS
        # A tail made of stalls is no reason to wait for one, hence the bound by the bulk of the calls.
        tail = _MARGIN * min(self._quantile(target, 0.95), 2 * self._quantile(target, 0.8))
        self.hedge_after = max(EARLIEST, tail if self.learned else 2 * tail)
        hopeless = min(_RESCUE_SECONDS, max(_SOONEST_RESCUE, 10 * tail)) if self.learned else _RESCUE_SECONDS
        self.rescue_after = max(2 * tail, min(hopeless, seconds_left / 2, 2 * first_text_left))
        if self._urgent:
            in_time = first_text_left - self._quantile(target, 0.5)
            usual = self._quantile(target, 0.9) if self.learned else _BLIND_SHARE * first_text_left
            self.hedge_after = min(self.hedge_after, max(in_time, usual))
        elif not self.learned:  # the tail is a guess, and the deadline is not
            halfway, prior = max(EARLIEST, seconds_left / 2), target.endpoint.model.prior
            if self._alone:
                self.hedge_after = max(self.hedge_after, min(halfway, max(_RESCUE_SECONDS, 10 * tail)))
            elif prior is None or prior.first_token is None:
                self.hedge_after = min(self.hedge_after, halfway)
        if client.health[target].breaker.open:
            self.rescue_after = self.hedge_after

    def hedges(self) -> list[Target]:
        """Where a hedge may go, quickest first. An alternative is worth a slower start, unless time is short."""
        own, first = self._failover.own, self._target
        targets = [
            each
            for each in self._failover.ready()
            if may_hedge(each)
            and (self.learned or self._urgent or self._alone if each == first else each.endpoint in own)
        ]
        handicap = 1.01 if self._urgent else 2.0
        return sorted(targets, key=lambda each: self._quantile(each, 0.5) * (handicap if each == first else 1))

    def rescues(self, silent: Collection[Endpoint]) -> list[Target]:
        """Where a rescue may go. Only a budget of time justifies a weaker tier."""
        failover = self._failover
        targets = [each for each in failover.ready() if may_hedge(each) and each.endpoint not in silent]
        if failover.call._backed:
            return [each for each in targets if each.endpoint in failover.own]
        hurried = self._urgent or failover.run.deadline < math.inf
        return [each for each in targets if hurried or not failover.is_weaker(each.endpoint)]

    def _quantile(self, target: Target, share: float) -> float:
        tokens = self._failover.needs.tokens
        return self._client.stats.first_token_quantile(target.endpoint, share, prompt_tokens=tokens, lane=target.lane)
