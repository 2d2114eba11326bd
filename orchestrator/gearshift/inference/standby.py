"""A standby: a second request beside a reply that has paused part-way, when a deadline is near."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import anyio

from gearshift.errors import ModelError
from gearshift.inference.continuation import Continuation
from gearshift.inference.failover import Failover
from gearshift.inference.hedging import may_hedge
from gearshift.inference.in_flight import InFlightRequest
from gearshift.models.call import Completion, Listener, ModelCall, needs_of
from gearshift.types.budget import handover_seconds

_SHORTEST_PAUSE = 5.0
_HANDOVER_TURNS = 8


def pause_allowed(seconds_left: float) -> float:
    """How long a reply may be silent before a standby is sent, so as to leave that the time to answer."""
    return max(_SHORTEST_PAUSE, seconds_left / 3)


async def _handover_lag() -> float:
    """What a hand-over takes on the event loop as it is now. It is several turns, and a busy loop's are long."""
    started = anyio.current_time()
    for _ in range(_HANDOVER_TURNS):
        await asyncio.sleep(0)
    return 2 * (anyio.current_time() - started)


class Standby:
    """A request that is written unheard. Its `completion` replaces the paused reply unless that ends well first."""

    def __init__(self, failover: Failover, paused: InFlightRequest, request: InFlightRequest, said: str) -> None:
        self.completion: Completion | None = None
        self.target = request.target
        self._failover = failover
        self._paused = paused
        self._request = request
        self._said = said
        self._launched = failover.run.now()
        self._closed = asyncio.Event()
        self.task = failover.run.loop.create_task(self._send())

    @classmethod
    def launch(
        cls,
        failover: Failover,
        paused: InFlightRequest,
        going_on: Callable[[str], ModelCall],
        before: Sequence[Standby],
    ) -> Standby | None:
        """It goes to the least tried model that has room and money for it."""
        said = failover.call._listener.said()
        call = replace(going_on(said), _listener=Listener(), _on_tool_call=None)
        targets = [
            each for each in failover.ready() if may_hedge(each) and (not call._backed or each.endpoint in failover.own)
        ]
        for target in sorted(targets, key=[paused.target, *(each.target for each in before)].count):
            if call._backed and target == paused.target:
                continue
            if (request := InFlightRequest(failover.client, target, call, needs_of(call))).try_admit():
                failover.sending(request, hedge=True)
                return cls(failover, paused, request, said)
        return None

    @property
    def last_heard(self) -> float:
        """When it last gave content, or else started; never, once it has a whole reply."""
        if self.completion:
            return math.inf
        if self.task.done():
            return -math.inf
        return (self._request.reply and self._request.reply.last_at) or self._launched

    def stands_in(self) -> bool:
        """Whether it has a whole reply that goes on from what the user has been given."""
        return self.completion is not None and self._failover.call._listener.said() == self._said

    def close(self) -> None:
        if not self.completion:
            self._request.marks["lost"] = True
        self._request.close()
        self._closed.set()

    async def _send(self) -> None:
        failover, run, target = self._failover, self._failover.run, self._request.target
        run.notice(
            "hedge", f"{self._paused.target.endpoint.model.id} has paused. Also asking {target.endpoint.model.id}."
        )
        try:
            completion = await self._request.stream(lambda: True)
            if completion and self._said.strip():
                Continuation(failover.call, self._said).whole(completion.text)  # or else it is a failed try
            self.completion = completion
        except Exception as error:  # the paused reply goes on, whatever became of this one
            if isinstance(error, ModelError):
                failover.failed(target, error)
            return
        if self.completion and failover.is_weaker(target.endpoint):  # the paused reply is better, if it can be in time
            lag = await _handover_lag()
            left = max(0.0, min(run.deadline, failover.call._due) - run.now() - lag)
            with anyio.move_on_after(left / 2 if self.completion.calls else left - handover_seconds(left)):
                await self._closed.wait()
        if self.stands_in() and not self._closed.is_set():
            self._paused.marks["lost"] = True
            self._paused.close()
