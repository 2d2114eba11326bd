"""Rate limits on an endpoint, or on a processor that several share."""

from __future__ import annotations

import asyncio
import bisect
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from enum import IntEnum

import anyio

from gearshift.models.endpoints import Endpoint

_MINUTE = 60.0
_MOST_OVERTAKES = 8


class Priority(IntEnum):
    """The order of calls at a full endpoint. Deadlines order the calls of one priority."""

    INTERACTIVE = 0
    BULK = 1


@dataclass(slots=True, eq=False)
class Permit:
    """One request's share of a rate limit. `tokens` is an estimate until the request has ended."""

    endpoint: Endpoint
    tokens: int
    counted_at: float | None = None
    """When it entered, for as long as it counts against a rate."""


@dataclass(order=True, slots=True)
class _Waiter:
    priority: Priority
    deadline: float
    arrival: int
    permit: Permit = field(compare=False)
    admitted: anyio.Event = field(compare=False, default_factory=anyio.Event)


@dataclass(slots=True)
class _Meter:
    """What one endpoint was sent in the last minute."""

    permits: deque[Permit] = field(default_factory=deque)
    tokens: int = 0

    def has_room(self, permit: Permit, now: float) -> bool:
        """A request above the whole allowance of tokens goes alone."""
        while self.permits and self.next_room <= now + 1e-6:
            old = self.permits.popleft()
            self.tokens, old.counted_at = self.tokens - old.tokens, None
        model = permit.endpoint.model
        return not self.permits or (
            len(self.permits) < (model.requests_per_minute or math.inf)
            and self.tokens + permit.tokens <= (model.tokens_per_minute or math.inf)
        )

    @property
    def next_room(self) -> float:
        return (self.permits[0].counted_at or 0.0) + _MINUTE


class RateLimiter:
    """A queue of calls, by priority and then earliest deadline. The oldest is overtaken only a few times."""

    def __init__(self, places: float, watchers: Collection[Callable[[], None]] = ()) -> None:
        self._watchers = watchers
        self.places = places
        self.busy = 0
        self._queue: list[_Waiter] = []
        self._by_age: dict[int, _Waiter] = {}
        self._arrivals = itertools.count()
        self._overtakes = 0
        self._meters: defaultdict[Endpoint, _Meter] = defaultdict(_Meter)
        self._timer: asyncio.TimerHandle | None = None

    @property
    def waiting(self) -> int:
        return len(self._queue)

    @property
    def backlog(self) -> float:
        """How many calls' time a new call would wait."""
        if self.busy < self.places and not self._queue:
            return 0.0
        return (self.waiting + 0.5) / min(self.places, max(self.busy, 1))

    def is_idle(self, now: float) -> bool:
        """Whether a new limiter would do the same."""
        latest = (meter.permits[-1].counted_at or 0.0 for meter in self._meters.values() if meter.permits)
        return not (self.busy or self._queue) and all(at + _MINUTE <= now for at in latest)

    def is_shut(self, endpoint: Endpoint, tokens: int, *, until: float) -> bool:
        """Whether the endpoint's rates keep such a request out for all that time."""
        meter = self._meters.get(endpoint)
        if meter is None or meter.has_room(Permit(endpoint, tokens), asyncio.get_running_loop().time()):
            return False
        return meter.next_room >= until

    def try_enter(self, permit: Permit) -> bool:
        return not self._queue and self._enter(permit)

    async def wait(self, permit: Permit, priority: Priority, deadline: float) -> None:
        waiter = _Waiter(priority, deadline, next(self._arrivals), permit)
        bisect.insort(self._queue, waiter)
        self._by_age[waiter.arrival] = waiter
        self._admit()
        try:
            await waiter.admitted.wait()
        except BaseException:
            if waiter.admitted.is_set():
                self.leave(permit, None)
            else:
                self._remove(waiter)
                self._admit()
            raise

    def leave(self, permit: Permit, tokens: int | None) -> None:
        """`tokens` is what the request used, or None if it was never sent."""
        self.busy -= 1
        if permit.counted_at is not None:
            meter = self._meters[permit.endpoint]
            meter.tokens += (tokens or 0) - permit.tokens
            permit.tokens = tokens or 0
            if tokens is None:
                meter.permits.remove(permit)
        self._admit()
        for watcher in self._watchers:
            watcher()

    def _enter(self, permit: Permit) -> bool:
        if self.busy >= self.places:
            return False
        model = permit.endpoint.model
        if model.requests_per_minute or model.tokens_per_minute:
            meter, now = self._meters[permit.endpoint], asyncio.get_running_loop().time()
            if not meter.has_room(permit, now):
                return False
            permit.counted_at = now
            meter.permits.append(permit)
            meter.tokens += permit.tokens
        self.busy += 1
        return True

    def _admit(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._queue and self.busy < self.places:
            oldest = next(iter(self._by_age.values()))
            waiter = oldest if self._overtakes >= _MOST_OVERTAKES else self._queue[0]
            if not self._enter(waiter.permit):
                meter = self._meters[waiter.permit.endpoint]
                self._timer = asyncio.get_running_loop().call_at(meter.next_room, self._admit)
                return
            self._overtakes = 0 if waiter is oldest else self._overtakes + 1
            self._remove(waiter)
            waiter.admitted.set()

    def _remove(self, waiter: _Waiter) -> None:
        del self._queue[bisect.bisect_left(self._queue, waiter)], self._by_age[waiter.arrival]


class RateLimiters:
    """One limiter for each endpoint, or for each host that endpoints share."""

    def __init__(self, watchers: set[Callable[[], None]] | None = None) -> None:
        self.watchers = set() if watchers is None else watchers
        """Called whenever a request gives its permit back."""
        self._limiters: dict[object, RateLimiter] = {}

    def are_idle(self, now: float) -> bool:
        return all(each.is_idle(now) for each in self._limiters.values())

    def of(self, endpoint: Endpoint) -> RateLimiter:
        key = endpoint.profile.host or endpoint
        if key not in self._limiters:
            self._limiters[key] = RateLimiter(endpoint.profile.concurrency or math.inf, self.watchers)
        return self._limiters[key]
