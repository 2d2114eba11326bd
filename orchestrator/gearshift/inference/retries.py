"""Retries: a model is tried again where that can help, and another where that is better."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import anyio

from gearshift.errors import Fault, ModelError
from gearshift.inference.continuation import Continuation
from gearshift.inference.failover import Failover
from gearshift.inference.hedged_request import HedgedRequest
from gearshift.inference.in_flight import InFlightRequest
from gearshift.models.call import Completion, ModelCall, needs_of
from gearshift.models.endpoints import Needs
from gearshift.models.health import Target
from gearshift.models.spending import CutShort

if TYPE_CHECKING:
    from gearshift.inference.client import ModelClient


async def complete(client: ModelClient, call: ModelCall, needs: Needs) -> Completion:
    """Raises `ModelError` when no allowed model could answer, and `OverBudget` when the money ran out."""
    endpoints = [each for each in client.endpoints(call.tier, call._prefer) if each not in call._avoid]
    fitting = [endpoint for endpoint in endpoints if not endpoint.misfit(needs)]
    if not fitting:
        reasons = "; ".join(endpoint.misfit(needs) or "" for endpoint in endpoints)
        fault: Fault = (
            "bad_request" if all(endpoint.misfit(replace(needs, tokens=0)) for endpoint in endpoints) else "window"
        )
        raise ModelError(f"No model can take this call: {reasons}.", fault=fault)
    return await _RetryLoop(Failover(client, call, needs, fitting)).answer()


class _RetryLoop:
    """The tries of one call. Text that the user has been given is carried from each to the next."""

    def __init__(self, failover: Failover) -> None:
        self._failover = failover
        self._run = failover.run
        self._call = failover.call
        self._target: Target
        self._cut_at = 0

    async def answer(self) -> Completion:
        self._failover.client.retries += 1
        if self._move_on(None):
            try:  # the first try is not tenacity's, whose set-up would add 5% to the CPU of every turn
                return await self._try()
            except ModelError as error:
                worth_retrying = self._move_on(error)
            if worth_retrying:
                with suppress(ModelError):
                    return await self._retry()
        raise self._failover.failure()

    async def _retry(self) -> Completion:
        import tenacity

        await self._sleep(self._failover.wait(self._target))
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(lambda error: isinstance(error, ModelError) and self._move_on(error)),
            wait=lambda _: self._failover.wait(self._target),
            sleep=self._sleep,
        )
        return await retrying(self._try)

    async def _try(self) -> Completion:
        """A reply that is cut off by its reservation is asked for again, until the money will not cover a longer."""
        while True:
            request = await self._admitted()
            try:
                return await self._send(request)
            except CutShort as cut:
                self._cut_at = max(cut.tokens, self._cut_at + 1)
                self._failover.cut(request.target)
                self._go_on_from(self._call._listener.failed())

    async def _admitted(self) -> InFlightRequest:
        failover = self._failover
        while True:
            request = InFlightRequest(failover.client, self._target, failover.call, failover.needs, self._cut_at)
            if await request.admit():
                return request
            if not self._move_on(None):
                raise ModelError("Every model is cooling down.", fault="rate_limit")

    async def _send(self, request: InFlightRequest) -> Completion:
        failover = self._failover
        failover.sending(request)
        try:
            completion = await (hedged := HedgedRequest(failover, request, self._going_on)).send_all()
            if hedged.stood_in:
                self._go_on_from(self._call._listener.failed())
                failover.call._listener.text(completion.text)
        except ModelError:
            self._go_on_from(self._call._listener.failed())
            raise
        if not isinstance(continuation := failover.call._listener, Continuation):
            return completion
        try:
            continuation.release()
            return replace(completion, text=continuation.whole(completion.text))
        except ModelError as error:
            failover.failed(request.target, error)
            self._go_on_from(self._call._listener.failed())
            raise

    def _going_on(self, said: str) -> ModelCall:
        return Continuation(self._call, said).request() if said.strip() else self._call

    def _go_on_from(self, said: str) -> None:
        if said:
            call = self._failover.call = self._going_on(said)
            self._failover.needs = needs_of(call)

    def _move_on(self, error: ModelError | None) -> bool:
        """Choose the next target, and tell the user of anything off the straight path. False if there is none."""
        if (target := self._failover.choose(after_failure=error is not None)) is None:
            return False
        self._target = target
        model, wait = target.endpoint.model.id, self._failover.wait(target)
        if error and error.model == model and self._failover.has_failed(target):
            self._run.notice("retry", f"{error} Trying again in {wait:,.1f} s.")
        elif error:
            self._run.notice("failover", f"{error} Trying {model}{f' in {wait:,.1f} s' if wait else ''}.")
        elif wait:
            self._run.notice("cool_down", f"{model} has asked for a pause. Waiting {wait:,.1f} s.")
        elif (passed := self._failover.preferred) is not target.endpoint:
            self._run.notice("failover", f"{passed.model.id} is failing, over its limits or too dear. Trying {model}.")
        return True

    async def _sleep(self, seconds: float) -> None:
        if seconds:
            with self._run.span("wait", "backoff", model=self._target.endpoint.model.id):
                await anyio.sleep(seconds)
