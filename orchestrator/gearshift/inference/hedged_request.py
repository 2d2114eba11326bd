"""One try of a call: its request, the hedges that join it, and the one timer that watches them all."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Iterable
from functools import cached_property, partial

import anyio

from gearshift.errors import GearshiftError, ModelError
from gearshift.inference.failover import Itinerary
from gearshift.inference.hedging import EARLIEST, Hedging, may_hedge
from gearshift.inference.in_flight import Exchange
from gearshift.inference.timeouts import Clocks
from gearshift.models.call import Completion
from gearshift.models.health import Target

_SPARE_HEDGES = 2.0
"""Kept for requests that are far past the tail, where a hedge gains most. Each look frees a little of it."""
_LOOK_AGAIN = 1.5
_TICK = 1e-3


class Flight:
    """The first request runs in the caller's task. The first to give content is heard, and the rest are closed."""

    def __init__(self, itinerary: Itinerary, first: Exchange) -> None:
        run = self._run = itinerary.run
        self._itinerary = itinerary
        self._first = first
        self._started = run.now()
        self._first_text_left = run.first_text_left()
        self._in_flight = [first]
        self._winner: Exchange | None = None
        self._outcomes: dict[Exchange, Completion | Exception | None] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._spare_hedges = _SPARE_HEDGES
        self._timer: asyncio.TimerHandle

    async def fly(self) -> Completion:
        limits = self._run.limits
        stated = filter(None, (limits.first_content, limits.silence, limits.call_seconds))
        self._timer = self._run.loop.call_later(min(EARLIEST, self._first_text_left / 2, *stated), self._look)
        try:
            await self._send(self._first)
            while pending := [task for task in self._tasks if not task.done()]:
                await asyncio.wait(pending)
        finally:
            self._timer.cancel()
            if self._in_flight:
                await self._close_hedges()
        outcome = self._outcomes[self._winner or self._first]
        if isinstance(outcome, Exception):
            raise outcome
        assert outcome
        return outcome

    async def _send(self, exchange: Exchange) -> None:
        try:
            if exchange is not self._first:
                late, other = (each.target.endpoint.model.id for each in (self._first, exchange))
                silence = self._run.now() - self._started
                self._run.notice("hedge", f"{late} is silent after {silence:.2f} s. Also asking {other}.")
            self._outcomes[exchange] = await exchange.stream(partial(self._claim, exchange))
            if self._outcomes[exchange]:
                self._claim(exchange)
        except Exception as error:
            self._outcomes[exchange] = error
            if isinstance(error, ModelError):
                self._itinerary.failed(exchange.target, error)
                if self._winner is None and len(self._in_flight) > 1:
                    self._replace_soon(exchange.target)
            elif exchange is self._first or not isinstance(error, GearshiftError):
                self._claim(exchange)  # so that it is raised
        finally:
            self._in_flight.remove(exchange)

    def _replace_soon(self, failed: Target) -> None:
        """The requests that remain are all silent, so they are no reason to put off a retry."""
        silence = self._run.now() + min(self._itinerary.wait(failed), EARLIEST) - self._started
        self._hedging.hedge_after = min(self._hedging.hedge_after, silence)
        self._timer.cancel()
        self._timer = self._run.loop.call_later(0, self._look)

    def _claim(self, exchange: Exchange) -> bool:
        if self._winner is None:
            self._winner = exchange
            for other in self._in_flight:
                if other is not exchange:
                    other.marks["lost"], other.outrun = True, other is self._first
                    other.close()
        return self._winner is exchange

    async def _close_hedges(self) -> None:
        for exchange in self._in_flight:
            exchange.close()
        self._winner = self._first  # no hedge may be heard from now on
        with anyio.CancelScope(shield=True):
            await asyncio.wait(self._tasks)

    def _look(self) -> None:
        """Act on whatever is overdue, and sleep until something next could be."""
        now = self._run.now() + _TICK
        times = [self._check_silence(now)] if self._winner is None else []
        times += [self._check_clocks(exchange, now) for exchange in self._in_flight]
        if (soonest := min(times, default=math.inf)) < math.inf:
            self._timer = self._run.loop.call_at(soonest, self._look)

    def _check_clocks(self, exchange: Exchange, now: float) -> float:
        run = self._run
        clocks = Clocks.of(run.limits, exchange.target, self._itinerary.needs.tokens)
        last_content = exchange.reply.last_at if exchange.reply else None
        if run.deadline < math.inf and not run.limits.silence and may_hedge(exchange.target) and self._has_recourse():
            clocks = clocks.hurried(run.deadline - (now if last_content is None else last_content))
        expiry, reason = clocks.expiry(exchange.started, last_content)
        if expiry <= now:
            exchange.close(timeout=reason)
            return math.inf
        return min(expiry, now + clocks.silence)  # content may start and stop before the next look

    def _has_recourse(self) -> bool:
        """Whether another try is a better bet than waiting: the tier has another model, or this one is known."""
        itinerary = self._itinerary
        own = [each for each in itinerary.ready() if each.endpoint in itinerary.own]
        return any(each != self._first.target or self._hedging.learned for each in own)

    @cached_property
    def _hedging(self) -> Hedging:
        seconds_left = self._run.deadline - self._started
        return Hedging(self._itinerary, self._first.target, seconds_left, self._first_text_left)

    def _check_silence(self, now: float) -> float:
        if not self._run.limits.hedges or not may_hedge(self._first.target) or not self._in_flight:
            return math.inf
        plan, health, silence = self._hedging, self._first.health, now - self._started
        if silence >= plan.hedge_after:
            if health.hedges >= 1 + self._spare_hedges and self._launch(plan.hedges()):
                health.hedges -= 1
                plan.hedge_after = (2 if self._first_text_left < math.inf else 4) * silence
                plan.rescue_after = max(plan.rescue_after, 2 * silence)
            else:
                plan.hedge_after = _LOOK_AGAIN * silence
                self._spare_hedges = 0 if self._first_text_left < math.inf else max(0, self._spare_hedges - 0.5)
        if silence >= plan.rescue_after:
            if self._launch(plan.rescues({each.target.endpoint for each in self._in_flight})):
                plan.hedge_after = plan.rescue_after = 2 * silence
            else:
                plan.rescue_after = _LOOK_AGAIN * silence
        return self._started + min(plan.hedge_after, plan.rescue_after)

    def _launch(self, targets: Iterable[Target]) -> bool:
        """Send a hedge to the first target that has room and money for it."""
        run, itinerary = self._run, self._itinerary
        for target in targets:
            hedge = Exchange(run, target, itinerary.call, itinerary.needs)
            if hedge.try_admit():
                itinerary.sending(hedge, hedge=True)
                self._in_flight.append(hedge)
                self._tasks.append(run.loop.create_task(self._send(hedge)))
                return True
        return False
