"""Lets calls through to an endpoint, or to a processor that several share, as fast as its limits allow."""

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
    """Whose calls go first at a full gate. Deadlines order the calls of one priority."""

    INTERACTIVE = 0
    BULK = 1


@dataclass(slots=True, eq=False)
class Ticket:
    """One request's claim on a gate. `tokens` is an estimate until the request has ended."""

    endpoint: Endpoint
    tokens: int
    counted_at: float | None = None
    """When it entered, for as long as it counts against a rate."""


@dataclass(order=True, slots=True)
class _Waiter:
    priority: Priority
    deadline: float
    arrival: int
    ticket: Ticket = field(compare=False)
    admitted: anyio.Event = field(compare=False, default_factory=anyio.Event)


@dataclass(slots=True)
class _Meter:
    """What one endpoint was sent in the last minute."""

    tickets: deque[Ticket] = field(default_factory=deque)
    tokens: int = 0

    def has_room(self, ticket: Ticket, now: float) -> bool:
        """A request above the whole allowance of tokens goes alone."""
        while self.tickets and self.next_room <= now + 1e-6:
            old = self.tickets.popleft()
            self.tokens, old.counted_at = self.tokens - old.tokens, None
        model = ticket.endpoint.model
        return not self.tickets or (
            len(self.tickets) < (model.requests_per_minute or math.inf)
            and self.tokens + ticket.tokens <= (model.tokens_per_minute or math.inf)
        )

    @property
    def next_room(self) -> float:
        return (self.tickets[0].counted_at or 0.0) + _MINUTE


class Gate:
    """Waiting calls go by priority, then earliest deadline first. The oldest is overtaken only a few times."""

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

    def is_shut(self, endpoint: Endpoint, tokens: int, *, until: float) -> bool:
        """Whether the endpoint's rates keep such a request out for all that time."""
        meter = self._meters.get(endpoint)
        if meter is None or meter.has_room(Ticket(endpoint, tokens), asyncio.get_running_loop().time()):
            return False
        return meter.next_room >= until

    def try_enter(self, ticket: Ticket) -> bool:
        return not self._queue and self._enter(ticket)

    async def wait(self, ticket: Ticket, priority: Priority, deadline: float) -> None:
        waiter = _Waiter(priority, deadline, next(self._arrivals), ticket)
        bisect.insort(self._queue, waiter)
        self._by_age[waiter.arrival] = waiter
        self._admit()
        try:
            await waiter.admitted.wait()
        except BaseException:
            if waiter.admitted.is_set():
                self.leave(ticket, None)
            else:
                self._remove(waiter)
                self._admit()
            raise

    def leave(self, ticket: Ticket, tokens: int | None) -> None:
        """`tokens` is what the request used, or None if it was never sent."""
        self.busy -= 1
        if ticket.counted_at is not None:
            meter = self._meters[ticket.endpoint]
            meter.tokens += (tokens or 0) - ticket.tokens
            ticket.tokens = tokens or 0
            if tokens is None:
                meter.tickets.remove(ticket)
        self._admit()
        for watcher in self._watchers:
            watcher()

    def _enter(self, ticket: Ticket) -> bool:
        if self.busy >= self.places:
            return False
        model = ticket.endpoint.model
        if model.requests_per_minute or model.tokens_per_minute:
            meter, now = self._meters[ticket.endpoint], asyncio.get_running_loop().time()
            if not meter.has_room(ticket, now):
                return False
            ticket.counted_at = now
            meter.tickets.append(ticket)
            meter.tokens += ticket.tokens
        self.busy += 1
        return True

    def _admit(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._queue and self.busy < self.places:
            oldest = next(iter(self._by_age.values()))
            waiter = oldest if self._overtakes >= _MOST_OVERTAKES else self._queue[0]
            if not self._enter(waiter.ticket):
                meter = self._meters[waiter.ticket.endpoint]
                self._timer = asyncio.get_running_loop().call_at(meter.next_room, self._admit)
                return
            self._overtakes = 0 if waiter is oldest else self._overtakes + 1
            self._remove(waiter)
            waiter.admitted.set()

    def _remove(self, waiter: _Waiter) -> None:
        del self._queue[bisect.bisect_left(self._queue, waiter)], self._by_age[waiter.arrival]


class Gates:
    """One gate for each endpoint, or for each host that endpoints share."""

    def __init__(self) -> None:
        self.watchers: set[Callable[[], None]] = set()
        """Called whenever a request leaves a gate."""
        self._gates: dict[object, Gate] = {}

    def of(self, endpoint: Endpoint) -> Gate:
        key = endpoint.profile.host or endpoint
        if key not in self._gates:
            self._gates[key] = Gate(endpoint.profile.concurrency or math.inf, self.watchers)
        return self._gates[key]
