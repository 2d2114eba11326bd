"""The call of a tool's function, and the reading of what it raises."""

from __future__ import annotations

import asyncio
import math
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

import anyio

from gearshift._util import threads
from gearshift.errors import ToolError
from gearshift.runtime.hooks import Hook
from gearshift.runtime.locks import LockRequest
from gearshift.runtime.tool_call import ToolExecution
from gearshift.types.tool import Tool, ToolInvocation


def call_tool(call: ToolExecution, tool: Tool[..., Any], hook: Hook[ToolInvocation, Any] | None) -> Awaitable[Any]:
    context = call.step.context(call.id) if hook or tool.signature.wants_context else None

    def start(values: Mapping[str, Any]) -> Awaitable[Any]:
        function = tool.signature.bind(tool.function, values, context)
        return function() if call.lock is None or threads.is_async(tool.function) else _in_thread(function, call.lock)

    if hook and context:
        return hook(ToolInvocation(call.name, call.values, tool.read_only, context), lambda each: start(each.arguments))
    return start(call.values)


async def _in_thread(function: Callable[[], Any], lock: LockRequest) -> Any:
    """A thread cannot be stopped, so one that is abandoned keeps its lock until it really ends."""
    loop, mutex, state = asyncio.get_running_loop(), threading.Lock(), "queued"

    def work() -> Any:
        nonlocal state
        with mutex:
            if state == "abandoned":
                return None
            state = "running"
        try:
            return function()
        finally:
            with mutex, suppress(RuntimeError):  # the loop may have closed by now
                if state == "abandoned":
                    loop.call_soon_threadsafe(lock.release)
                state = "ended"

    try:
        return await threads.settle(await threads.in_thread(work))
    finally:
        with mutex:
            lock.holders += state == "running"
            state = "abandoned"


def is_our_cancellation(error: BaseException) -> bool:
    """A tool that awaits some other cancelled task gets a `CancelledError` too. That is only the tool's failure."""
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling() > 0


def was_being_stopped() -> bool:
    """Whether an error that has just been caught came from a tool's clean-up, in place of its cancellation."""
    return anyio.current_effective_deadline() == -math.inf


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"
