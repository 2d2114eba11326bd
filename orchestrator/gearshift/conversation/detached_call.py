"""A call with effects that outlives the reply that made it. Speaking over a booking should not abort it half-way."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import Any

import anyio

from gearshift._util.task_set import join
from gearshift.conversation.state import ConversationState
from gearshift.errors import ToolError
from gearshift.events import ToolFinished
from gearshift.prompts import clip, prompt
from gearshift.runtime.hooks import Hook, Next
from gearshift.runtime.locks import held_lock
from gearshift.runtime.step import written_effect
from gearshift.runtime.tool_call import running_call
from gearshift.telemetry.log import warn
from gearshift.tools.calling import describe, is_our_cancellation
from gearshift.types.content import result_content
from gearshift.types.result import Effect
from gearshift.types.tool import ToolInvocation


def sparing_effects(
    state: ConversationState, interrupted: Callable[[], bool] = lambda: False
) -> Hook[ToolInvocation, Any]:
    """The hook by which an effect outside the workspace goes on when its run is `interrupted`, or drained."""

    def spared() -> bool:
        return state.draining if state.closed else interrupted()

    def hook(call: ToolInvocation, next: Next[ToolInvocation, Any]) -> Awaitable[Any]:
        running = running_call.get()
        if running is None or running.effect is None or running.in_fork or running.builtin:
            return next(call)
        detached = DetachedCall(state, running.effect, running.tool.timeout if running.tool else None)
        return detached.run(lambda: next(call), spared)

    return hook


class DetachedCall:
    """A tool call in a task of the conversation's, which reports to the conversation if its reply is gone."""

    def __init__(self, state: ConversationState, effect: Effect, timeout: float | None) -> None:
        self._state = state
        self._timeout = math.inf if timeout is None else timeout
        self._effect = effect
        self._lock = held_lock.get()
        self._started = anyio.current_time()
        self._scope = anyio.CancelScope()
        self._value: Any = None
        self._error: BaseException | None = None
        self._returned = False

    async def run(self, call: Callable[[], Awaitable[Any]], spared: Callable[[], bool]) -> Any:
        """Like `await call()`, except that it goes on if it is cancelled while `spared()` is true."""
        task = self._state.tasks.start(lambda: self._work(call), self._scope)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            if spared() and not task.done():
                self._go_on_alone(task)
                raise
            self._scope.cancel()
            await join(task)
            if not (self._returned or self._error):
                raise
        if not self._returned:
            raise self._error or ToolError("Interrupted while running. It may have taken effect.", uncertain=True)
        return self._value

    async def _work(self, call: Callable[[], Awaitable[Any]]) -> None:
        try:
            self._value, self._returned = await call(), True
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if is_our_cancellation(error):
                raise
            self._error = (
                error if isinstance(error, Exception) else ToolError(describe(error, self._state.engine.config))
            )

    def _go_on_alone(self, task: asyncio.Task[None]) -> None:
        assert self._lock
        self._lock.holders += 1
        self._scope.deadline = self._started + self._timeout
        self._state.transcript.note(prompt("effect_running", call=written_effect(self._effect)))
        self._state.detached[task] = self._effect
        task.add_done_callback(self._land)

    def _land(self, task: asyncio.Task[None]) -> None:
        assert self._lock
        self._lock.release()
        effect, error = self._state.detached.pop(task), self._error
        failure = describe(error, self._state.engine.config) if error else ""
        if error and not isinstance(error, ToolError):
            warn("tool.raised", error, step_id=effect.step_id, name=effect.tool)
        if self._returned:
            ending, output = "has finished", result_content(self._value).text
        elif error and not self._scope.cancel_called and not getattr(error, "uncertain", False):
            ending, output = "has failed", failure
        else:
            ending, output = "was cut short", f"{failure} It may have taken effect.".strip()
        effect.status = "unknown" if ending == "was cut short" else "done"
        effect.output, effect.is_error = clip(output, 1_000), not self._returned
        seconds = task.get_loop().time() - self._started
        shown = clip(output, self._state.engine.config.limits.tool_output)
        self._state.announce(
            ToolFinished(effect.step_id, effect.call_id, effect.tool, output, effect.is_error, seconds),
            prompt("effect_ended", call=written_effect(self._effect), ending=ending, output=shown),
        )
