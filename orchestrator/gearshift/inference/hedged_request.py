"""One try of a call: its request, the hedges that join it, and the one timer that watches them all."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable, Iterable
from functools import cached_property, partial

import anyio

from gearshift._util.task_set import join
from gearshift.errors import GearshiftError, ModelError
from gearshift.inference.failover import Failover
from gearshift.inference.hedging import EARLIEST, HedgePlan, may_hedge
from gearshift.inference.in_flight import InFlightRequest
from gearshift.inference.standby import Standby, pause_allowed
from gearshift.inference.timeouts import Timeouts
from gearshift.models.call import Completion, ModelCall
from gearshift.models.health import Target

_SPARE_HEDGES = 2.0
"""Kept for requests that are far past the tail, where a hedge gains most. Each look frees a little of it."""
_LOOK_AGAIN = 1.5
_TICK = 1e-3


class HedgedRequest:
    """A request, run in the caller's task, and its hedges. The first to give content is heard; the rest are closed."""

    def __init__(self, failover: Failover, first: InFlightRequest, going_on: Callable[[str], ModelCall]) -> None:
        """`going_on` gives the call that goes on from what the user has been given."""
        run = self._run = failover.run
        self._failover = failover
        self._first = first
        self._started = run.now()
        self._first_text_left = run.first_text_left()
        self._in_flight = [first]
        self._winner: InFlightRequest | None = None
        self._outcomes: dict[InFlightRequest, Completion | Exception | None] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._spare_hedges = _SPARE_HEDGES
        self._going_on = going_on
        self._overdue = False
        """The first request has been silent for long enough to be joined even if there were no hurry."""
        self._standbys: list[Standby] = []
        self.stood_in = False
        """The reply is a standby's, and so has not been streamed."""
        self._timer: asyncio.TimerHandle

    async def send_all(self) -> Completion:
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
            for standby in self._standbys:
                standby.close()
            for standby in self._standbys:
                await join(standby.task)
        outcome = self._outcomes[self._winner or self._first]
        if isinstance(outcome, ModelError | None) and (ready := [each for each in self._standbys if each.stands_in()]):
            self.stood_in, outcome = True, ready[0].completion
        if isinstance(outcome, Exception):
            raise outcome
        assert outcome
        return outcome

    async def _send(self, request: InFlightRequest) -> None:
        try:
            if request is not self._first:
                late, other = (each.target.endpoint.model.id for each in (self._first, request))
                silence = self._run.now() - self._started
                self._run.notice("hedge", f"{late} is silent after {silence:.2f} s. Also asking {other}.")
            self._outcomes[request] = await request.stream(partial(self._claim, request))
            if self._outcomes[request]:
                self._claim(request)
        except Exception as error:
            self._outcomes[request] = error
            if isinstance(error, ModelError):
                self._failover.failed(request.target, error)
                if self._winner is None and len(self._in_flight) > 1:
                    self._replace_soon(request.target)
            elif request is self._first or not isinstance(error, GearshiftError):
                self._claim(request)  # so that it is raised
        finally:
            self._in_flight.remove(request)

    def _replace_soon(self, failed: Target) -> None:
        """The requests that remain are all silent, so they are no reason to put off a retry."""
        silence = self._run.now() + min(self._failover.wait(failed), EARLIEST) - self._started
        self._hedging.hedge_after = min(self._hedging.hedge_after, silence)
        self._timer.cancel()
        self._timer = self._run.loop.call_later(0, self._look)

    def _claim(self, request: InFlightRequest) -> bool:
        if self._winner is None:
            self._winner = request
            for other in self._in_flight:
                if other is not request:
                    other.marks["lost"], other.outrun = True, other is self._first and self._overdue
                    other.close()
        return self._winner is request

    async def _close_hedges(self) -> None:
        for request in self._in_flight:
            request.close()
        self._winner = self._first  # no hedge may be heard from now on
        with anyio.CancelScope(shield=True):
            await asyncio.wait(self._tasks)

    def _look(self) -> None:
        """Act on whatever is overdue, and sleep until something next could be."""
        now = self._run.now() + _TICK
        times = [self._check_silence(now)] if self._winner is None else [self._check_pause(self._winner, now)]
        times += [self._check_timeouts(request, now) for request in self._in_flight]
        if (soonest := min(times, default=math.inf)) < math.inf:
            self._timer = self._run.loop.call_at(soonest, self._look)

    def _check_timeouts(self, request: InFlightRequest, now: float) -> float:
        run = self._run
        timeouts = Timeouts.of(run.limits, request.target, self._failover.needs.tokens)
        last_content = request.reply.last_at if request.reply else None
        expiry, reason = timeouts.expiry(request.started, last_content)
        if expiry <= now:
            request.close(timeout=reason)
            return math.inf
        # Content may come meanwhile, and start a shorter clock.
        return min(expiry, now + timeouts.silence, now + pause_allowed(run.deadline - now))

    def _check_pause(self, heard: InFlightRequest, now: float) -> float:
        run, last = self._run, heard.reply.last_at if heard.reply else None
        if last is None or run.deadline == math.inf or run.limits.silence or not may_hedge(heard.target):
            return math.inf
        last = max([last, *(each.last_heard for each in self._standbys)])
        if (due := last + pause_allowed(run.deadline - last)) > now:
            return due
        if standby := Standby.launch(self._failover, heard, self._going_on, self._standbys):
            self._standbys.append(standby)
        return now + 1

    @cached_property
    def _hedging(self) -> HedgePlan:
        seconds_left = self._run.deadline - self._started
        return HedgePlan(self._failover, self._first.target, seconds_left, self._first_text_left)

    def _check_silence(self, now: float) -> float:
        if not self._run.limits.hedges or not may_hedge(self._first.target) or not self._in_flight:
            return math.inf
        plan, health, silence = self._hedging, self._first.health, now - self._started
        if silence >= plan.hedge_after:
            if health.hedges.left >= 1 + self._spare_hedges and self._launch(plan.hedges()):
                health.hedges.left -= 1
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
        run, failover = self._run, self._failover
        for target in targets:
            hedge = InFlightRequest(failover.client, target, failover.call, failover.needs)
            if hedge.try_admit():
                unhurried = HedgePlan(failover, self._first.target, math.inf, math.inf)
                usual = unhurried.hedge_after if target.endpoint in failover.own else unhurried.rescue_after
                self._overdue |= run.now() + _TICK - self._started >= usual
                failover.sending(hedge, hedge=True)
                self._in_flight.append(hedge)
                self._tasks.append(run.loop.create_task(self._send(hedge)))
                return True
        return False
