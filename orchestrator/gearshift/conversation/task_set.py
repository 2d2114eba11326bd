"""The tasks that a conversation owns."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context

import anyio


class TaskSet:
    """Tasks of their own rather than a task group, which would wrap the block's errors and cancel its body."""

    def __init__(self) -> None:
        self._scopes: dict[asyncio.Task[None], anyio.CancelScope] = {}

    def start(
        self, work: Callable[[], Awaitable[object]], scope: anyio.CancelScope, context: Context | None = None
    ) -> asyncio.Task[None]:
        """`work` always begins, so its clean-up runs even if `scope` is cancelled at once."""

        async def scoped() -> None:
            with scope:
                await work()

        task = asyncio.create_task(scoped(), context=context)
        self._scopes[task] = scope
        task.add_done_callback(self._scopes.pop)
        return task

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            while self._scopes:
                for scope in self._scopes.values():
                    scope.cancel()
                await asyncio.wait(list(self._scopes))


async def join(task: asyncio.Task[None]) -> None:
    """Wait for a task that has been told to stop, even if the caller is cancelled too."""
    if not task.done():
        with anyio.CancelScope(shield=True):
            await asyncio.wait([task])
