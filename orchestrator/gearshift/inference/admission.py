"""Lets calls through to an endpoint, or to a processor that several share, a few at a time."""

from __future__ import annotations

import heapq
import itertools
import math
from dataclasses import dataclass, field

import anyio

from gearshift.inference.roster import Endpoint


@dataclass(order=True, slots=True)
class _Waiter:
    deadline: float
    arrival: int
    admitted: anyio.Event = field(compare=False, default_factory=anyio.Event)
    gone: bool = field(compare=False, default=False)


class Gate:
    """A limit on calls in flight. Waiting calls go earliest deadline first."""

    def __init__(self, places: float) -> None:
        self.places = places
        self.busy = 0
        self._queue: list[_Waiter] = []
        self._arrivals = itertools.count()

    @property
    def backlog(self) -> float:
        """How many calls' time a new call would wait."""
        return 0.0 if self.busy < self.places else (len(self._queue) + 0.5) / self.places

    def try_enter(self) -> bool:
        if self.busy >= self.places:
            return False
        self.busy += 1
        return True

    async def wait(self, deadline: float) -> None:
        waiter = _Waiter(deadline, next(self._arrivals))
        heapq.heappush(self._queue, waiter)
        try:
            await waiter.admitted.wait()
        except BaseException:
            waiter.gone = True
            if waiter.admitted.is_set():
                self.leave()
            raise

    def leave(self) -> None:
        while self._queue:
            waiter = heapq.heappop(self._queue)
            if not waiter.gone:
                waiter.admitted.set()
                return
        self.busy -= 1


class Gates:
    """One gate for each endpoint, or for each host that endpoints share."""

    def __init__(self) -> None:
        self._gates: dict[object, Gate] = {}

    def of(self, endpoint: Endpoint) -> Gate:
        key = endpoint.profile.host or endpoint
        if key not in self._gates:
            self._gates[key] = Gate(endpoint.profile.concurrency or math.inf)
        return self._gates[key]
