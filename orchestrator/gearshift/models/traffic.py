"""The rate limits and health of the endpoints: those that all runs share, and those of each user's key."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from weakref import WeakSet

from gearshift.models.endpoints import Endpoint
from gearshift.models.health import Health, Target
from gearshift.models.rate_limits import RateLimiter, RateLimiters

_FEWEST_SWEPT = 64


class Traffic:
    """The state of the endpoints on one event loop."""

    def __init__(self) -> None:
        self.limiters = RateLimiters()
        self.health: dict[Target, Health] = defaultdict(Health)
        self._accounts: dict[bytes, _Account] = {}
        """By a digest of the key."""
        self._sweep_at = _FEWEST_SWEPT

    def under(self, keys: Mapping[Endpoint, str], now: float) -> tuple[RateLimiters, dict[Target, Health]]:
        """`limiters` and `health` for a run that has these keys of its own."""
        if len(self._accounts) >= self._sweep_at:
            self._accounts = {digest: each for digest, each in self._accounts.items() if not each.is_idle(now)}
            self._sweep_at = max(_FEWEST_SWEPT, 2 * len(self._accounts))
        accounts = {
            endpoint: self._accounts.setdefault(hashlib.sha256(key.encode()).digest(), _Account(self.limiters))
            for endpoint, key in keys.items()
        }
        return _RunLimiters(self.limiters, accounts), _RunHealth(self.health, accounts)


class _Account:
    """What providers count for one key."""

    def __init__(self, shared: RateLimiters) -> None:
        self.limiters = RateLimiters(shared.watchers)
        self.health: dict[Target, Health] = {}
        self.runs: WeakSet[_RunLimiters] = WeakSet()

    def is_idle(self, now: float) -> bool:
        """Whether it can be forgotten: no run has the key, and nothing would hold one back."""
        cooling = any(each.cool_down.until > now for each in self.health.values())
        return not (self.runs or cooling) and self.limiters.are_idle(now)


class _RunLimiters(RateLimiters):
    """Each endpoint's limiter for the run's key. A processor that models share has one for everybody."""

    def __init__(self, shared: RateLimiters, accounts: Mapping[Endpoint, _Account]) -> None:
        super().__init__(shared.watchers)
        self._shared = shared
        self._accounts = accounts
        for account in accounts.values():
            account.runs.add(self)

    def of(self, endpoint: Endpoint) -> RateLimiter:
        account = self._accounts.get(endpoint)
        return (account.limiters if account and not endpoint.profile.host else self._shared).of(endpoint)


class _RunHealth(dict[Target, Health]):
    """Each target's health for the run's key."""

    def __init__(self, shared: Mapping[Target, Health], accounts: Mapping[Endpoint, _Account]) -> None:
        self._shared = shared
        self._accounts = accounts

    def __missing__(self, target: Target) -> Health:
        health = self._shared[target]
        if account := self._accounts.get(target.endpoint):
            health = account.health.setdefault(target, Health(health))
        self[target] = health
        return health
