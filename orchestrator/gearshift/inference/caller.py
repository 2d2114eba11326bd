"""Gets a call answered: tries a model again where that can help, then fails over to the next."""

from __future__ import annotations

import random
from dataclasses import replace
from typing import TYPE_CHECKING

import anyio
import tenacity

from gearshift.errors import Fault, ModelError
from gearshift.inference.call import Call, Completion
from gearshift.inference.exchange import exchange
from gearshift.inference.roster import Endpoint, Needs
from gearshift.messages import Message
from gearshift.prompts import prompt

if TYPE_CHECKING:
    from gearshift.run import Run


async def complete(run: Run, call: Call) -> Completion:
    """Raises `ModelError` when no allowed model could answer."""
    needs = call.needs()
    endpoints = run.endpoints(call.tier, call.prefer)
    fitting = [endpoint for endpoint in endpoints if not endpoint.misfit(needs)]
    if not fitting:
        reasons = "; ".join(endpoint.misfit(needs) or "" for endpoint in endpoints)
        fault: Fault = (
            "bad_request" if all(endpoint.misfit(replace(needs, tokens=0)) for endpoint in endpoints) else "window"
        )
        raise ModelError(f"No model can take this call: {reasons}.", fault=fault)
    tries = _Tries(run, call, needs)
    errors: list[ModelError] = []
    for endpoint in fitting:
        if errors:
            run.notice("failover", f"{errors[-1]} Trying {endpoint.model.id}.")
        try:
            return await tries.on(endpoint)
        except ModelError as error:
            errors.append(error)
    first = errors[0]
    if len(errors) > 1:
        first.args = (f"No model could answer. {' '.join(map(str, errors))}",)
    raise first


class _Tries:
    """The tries of one call. Text that the user has been given is carried from each to the next."""

    def __init__(self, run: Run, call: Call, needs: Needs) -> None:
        self._run = run
        self._call = call
        self._needs = needs
        self._said = ""

    async def on(self, endpoint: Endpoint) -> Completion:
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(lambda error: isinstance(error, ModelError) and error.retryable),
            wait=_pause,
            stop=self._should_stop,
            sleep=self._sleep,
            before_sleep=self._announce,
            reraise=True,
        )
        return await retrying(self._once, endpoint)

    async def _once(self, endpoint: Endpoint) -> Completion:
        call = self._call
        if self._said:
            so_far = Message("assistant", self._said), Message("notice", prompt("continue"))
            call = replace(call, messages=[*call.messages, *so_far])
        try:
            completion = await exchange(self._run, endpoint, call, self._needs)
        except ModelError:
            self._said = call.listener.failed()
            raise
        if self._said:
            completion.text = self._said + completion.text.removeprefix(self._said)
        return completion

    def _should_stop(self, state: tenacity.RetryCallState) -> bool:
        return state.attempt_number >= self._run.limits.attempts or state.upcoming_sleep >= self._run.seconds_left()

    def _announce(self, state: tenacity.RetryCallState) -> None:
        self._run.notice("retry", f"{_error(state)} Trying again in {state.upcoming_sleep:.1f} s.")

    async def _sleep(self, seconds: float) -> None:
        with self._run.span("wait", "backoff"):
            await anyio.sleep(seconds)


def _error(state: tenacity.RetryCallState) -> ModelError:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, ModelError)
    return error


def _pause(state: tenacity.RetryCallState) -> float:
    asked = _error(state).retry_after
    return asked if asked is not None else random.uniform(0.5, 1) * min(8, 0.25 * 2.0 ** (state.attempt_number - 1))
