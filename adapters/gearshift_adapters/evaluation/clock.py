"""A virtual clock that stands still while real work is done."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import TypeVar

import anyio
import looptime
from anyio.from_thread import BlockingPortal

T = TypeVar("T")
_TICK = 1e-6


class VirtualClock:
    """An event loop in a thread of its own, on which waiting takes no time."""

    _portal: BlockingPortal

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Do `work` on the virtual loop. If this is cancelled, so is `work`, and its clean-up is waited for."""
        outcome: Future[T] = Future()
        loop = looptime.new_event_loop(noop_cycles=0)
        started: Future[anyio.CancelScope] = Future()

        async def inside() -> None:
            with anyio.CancelScope() as scope:
                started.set_result(scope)
                outcome.set_result(await work())

        def serve() -> None:
            try:
                with asyncio.Runner(loop_factory=lambda: loop) as runner:
                    runner.run(inside())
            except BaseException as error:
                outcome.set_exception(error)

        thread = threading.Thread(target=serve, name="gearshift-replay", daemon=True)
        async with BlockingPortal() as self._portal:
            thread.start()
            try:
                await anyio.to_thread.run_sync(thread.join, abandon_on_cancel=True)
            finally:
                with suppress(RuntimeError):  # the loop has closed already
                    loop.call_soon_threadsafe(started.result().cancel)
                with anyio.CancelScope(shield=True):
                    await self._portal.stop(cancel_remaining=True)
                    await anyio.to_thread.run_sync(thread.join)
        return outcome.result()

    async def outside(self, function: Callable[..., Awaitable[T]], *arguments: object) -> T:
        """From the virtual loop, await `function` on the real one. Once begun, it runs to its end."""
        future = self._portal.start_task_soon(partial(function, *arguments))
        try:
            await anyio.sleep(_TICK)  # whatever else starts at this instant, such as a race's drafts, runs alongside
        finally:
            future.exception()  # blocks the virtual loop, which is what stops its clock
        return future.result()
