"""What all runs know of how an endpoint is doing now: its cool-down, its breaker and its allowance of hedges."""

from __future__ import annotations

import itertools
import math
import random
from typing import NamedTuple

from gearshift.models.endpoints import Endpoint
from gearshift.types.model import Lane

_LONGEST_COOL_DOWN = 3_600.0
"""One wrong header must not shut an endpoint for good."""
_STREAK = 10
_REST_SECONDS = 10.0
_REMEMBERED_FAILURES = 1_000
_MOST_HEDGES_SAVED = 10.0


class Target(NamedTuple):
    """One lane of an endpoint. Providers limit each lane apart from the others."""

    endpoint: Endpoint
    lane: Lane


class CoolDown:
    """A pause in all requests. Afterwards they are let go in a trickle that doubles."""

    def __init__(self) -> None:
        self.until = -math.inf
        self._doubling = 0.0
        self._released = 0

    def begin(self, now: float, seconds: float) -> None:
        until = now + min(seconds, _LONGEST_COOL_DOWN)
        if seconds > 0 and until > self.until:
            if now >= self.until:
                self._released = 0
            self.until, self._doubling = until, min(seconds / 10, 1.0)

    def take_turn(self, deadline: float) -> float:
        """The time at which one more request may go. The trickle takes at most half of the time that it has."""
        place = max(0.0, self._released - random.random())
        self._released += 1
        return self.until + min(self._doubling * math.log2(1 + place), max(0.0, deadline - self.until) / 2)


class Breaker:
    """A circuit breaker. It counts a streak of failures in the order that requests began, as failures end first."""

    def __init__(self) -> None:
        self.open = False
        self._rests_until = -math.inf
        self._numbers = itertools.count()
        self._failed: dict[int, None] = {}

    def resting(self, now: float) -> bool:
        """Whether to prefer other endpoints. Between rests, one request finds out if this one is back."""
        return self.open and now < self._rests_until

    def begin(self, now: float) -> int:
        """Number a request."""
        self._rests_until = now + _REST_SECONDS
        return next(self._numbers)

    def succeed(self) -> None:
        if self.open:
            self.open = False
            self._failed.clear()

    def fail(self, number: int, now: float) -> None:
        self._failed[number] = None
        if len(self._failed) > _REMEMBERED_FAILURES:
            del self._failed[next(iter(self._failed))]
        nearby = "".join("x" if number + step in self._failed else " " for step in range(1 - _STREAK, _STREAK))
        if "x" * _STREAK in nearby:
            self.open, self._rests_until = True, now + _REST_SECONDS


class HedgeAllowance:
    """How many of a target's requests may be hedged now."""

    def __init__(self) -> None:
        self.left = _MOST_HEDGES_SAVED / 2


class Health:
    """The state of one `Target`. That of one key has the `shared` state's breaker and hedges, and its own limits."""

    def __init__(self, shared: Health | None = None) -> None:
        self.breaker: Breaker = shared.breaker if shared else Breaker()
        self.hedges: HedgeAllowance = shared.hedges if shared else HedgeAllowance()
        self.cool_down = CoolDown()
        self.safe_tokens = 32_000
        """Providers refuse a token limit above the model's own. Where that is unknown, none above this is sent."""

    def earn_hedge(self, share: float) -> None:
        self.hedges.left = min(self.hedges.left + share, _MOST_HEDGES_SAVED)
