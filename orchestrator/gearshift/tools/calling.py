"""The call of a tool's function, and the reading of what it raises."""

from __future__ import annotations

import asyncio
import inspect
import math
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

import anyio

from gearshift._util import threads
from gearshift.errors import ToolError
from gearshift.runtime.config import AgentConfig
from gearshift.runtime.hooks import Hook
from gearshift.runtime.locks import LockRequest
from gearshift.runtime.tool_call import ToolExecution
from gearshift.telemetry.log import warn
from gearshift.tools.lazy import consume, drain
from gearshift.types.context import Context
from gearshift.types.tool import Tool, ToolInvocation


def call_tool(
    call: ToolExecution,
    tool: Tool[..., Any],
    hook: Hook[ToolInvocation, Any] | None,
    context: Context[Any] | None = None,
) -> Awaitable[Any]:
    """Call a tool's function through the hooks, or take the result of the guess at it."""
    if call.guessed:
        call.called = True
        return call.guessed()
    if context is None and (hook or tool.signature.wants_context):
        context = call.step.context(call.id)

    async def start(values: Mapping[str, Any]) -> Any:
        function, call.called = tool.signature.bind(tool.function, values, context), True
        if (lock := call.lock) is None:
            return await function()
        on_loop = threads.is_async(tool.function) or inspect.isasyncgenfunction(tool.function)
        value = await threads.settle(function()) if on_loop else await _in_thread(function, lock)
        return await consume(value, lambda lazy: _in_thread(lambda: lazy, lock))

    if hook and context:
        return hook(ToolInvocation(call.name, call.values, tool.read_only, context), lambda each: start(each.arguments))
    return start(call.values)


async def _in_thread(function: Callable[[], Any], lock: LockRequest) -> Any:
    """Call a function in a thread. That cannot be stopped, so an abandoned one keeps its lock until it ends."""
    loop, mutex, state = asyncio.get_running_loop(), threading.Lock(), "queued"

    def work() -> Any:
        nonlocal state
        with mutex:
            if state == "abandoned":
                return None
            state = "running"
        try:
            return drain(function(), lambda: state == "abandoned")
        finally:
            with mutex, suppress(RuntimeError):  # the loop may have closed by now
                if state == "abandoned":
                    loop.call_soon_threadsafe(lock.release)
                state = "ended"

    try:
        return await threads.in_thread(work)
    finally:
        with mutex:
            lock.holders += state == "running"
            state = "abandoned"


def is_our_cancellation(error: BaseException) -> bool:
    """Whether this task is being cancelled. A tool that awaits some other cancelled task has only failed."""
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling() > 0


def was_being_stopped() -> bool:
    """Whether an error that has just been caught came from a tool's clean-up, in place of its cancellation."""
    return anyio.current_effective_deadline() == -math.inf


def describe(error: BaseException, config: AgentConfig) -> str:
    """What the model is told of an error."""
    if isinstance(error, ToolError):
        return str(error)
    return config.masked(error)


def report(error: BaseException, call: ToolExecution, event: str = "tool.raised") -> str:
    """`describe`, with a warning for any error that the tool did not word for the model."""
    run = call.step.run
    if not isinstance(error, ToolError):
        warn(event, error, run_id=run.request.run_id, step_id=call.step.step_id, name=call.name)
    return describe(error, run.config)
