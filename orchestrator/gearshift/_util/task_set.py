"""Background tasks that an `async with` block owns."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context

import anyio


class TaskSet:
    """Tasks that are cancelled together. A task group would wrap the block's errors and cancel its body."""

    def __init__(self) -> None:
        self._scopes: dict[asyncio.Task[None], anyio.CancelScope] = {}

    def start(
        self,
        work: Callable[[], Awaitable[object]],
        scope: anyio.CancelScope | None = None,
        context: Context | None = None,
    ) -> asyncio.Task[None]:
        """`work` always begins, so its clean-up runs even if `scope` is cancelled at once."""
        own = scope or anyio.CancelScope()

        async def scoped() -> None:
            with own:
                await work()

        task = asyncio.create_task(scoped(), context=context)
        self._scopes[task] = own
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
