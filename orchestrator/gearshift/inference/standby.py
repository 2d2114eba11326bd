"""A standby: a second request beside a reply that has paused part-way, when a deadline is near."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import replace

import anyio

from gearshift.errors import ModelError
from gearshift.inference.failover import Failover
from gearshift.inference.hedging import may_hedge
from gearshift.inference.in_flight import InFlightRequest
from gearshift.models.call import Completion, Listener, ModelCall
from gearshift.types.budget import handover_seconds

_SHORTEST_PAUSE = 5.0


def pause_allowed(seconds_left: float) -> float:
    """How long a reply may be silent before a standby is sent, so as to leave that the time to answer."""
    return max(_SHORTEST_PAUSE, seconds_left / 3)


class Standby:
    """A request that is written unheard. Its `completion` replaces the paused reply unless that ends first."""

    def __init__(self, failover: Failover, paused: InFlightRequest, request: InFlightRequest, said: str) -> None:
        self.completion: Completion | None = None
        self._failover = failover
        self._paused = paused
        self._request = request
        self._said = said
        self._closed = asyncio.Event()
        self.task = failover.run.loop.create_task(self._send())

    @classmethod
    def launch(
        cls, failover: Failover, paused: InFlightRequest, going_on: Callable[[str], ModelCall]
    ) -> Standby | None:
        """It goes to the first other model that has room and money for it, or else to the same one."""
        said = failover.call.listener.said()
        call = replace(going_on(said), listener=Listener(), on_tool_call=None)
        targets = [
            each for each in failover.ready() if may_hedge(each) and (not call.backed or each.endpoint in failover.own)
        ]
        for target in sorted(targets, key=lambda each: each == paused.target):
            if call.backed and target == paused.target:
                break
            if (request := InFlightRequest(failover.client, target, call, call.needs())).try_admit():
                failover.sending(request, hedge=True)
                return cls(failover, paused, request, said)
        return None

    def close(self) -> None:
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
        except Exception as error:  # the paused reply goes on, whatever became of this one
            if isinstance(error, ModelError):
                failover.failed(target, error)
            return
        if failover.is_weaker(target.endpoint):  # the paused reply is the better one while it can be in time
            with anyio.CancelScope(deadline=run.deadline - handover_seconds(run.seconds_left())):
                await self._closed.wait()
        if completion and not self._closed.is_set() and failover.call.listener.said() == self._said:
            self.completion, self._paused.marks["lost"] = completion, True
            self._paused.close()
