"""A virtual clock that stands still while our own real work is done, and keeps real time during a user's."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Self, TypeVar

import anyio
import looptime
from anyio.from_thread import BlockingPortal

T = TypeVar("T")
_TICK = 1e-6
_REAL_STEP = 0.005


class VirtualClock:
    """An event loop in a thread of its own, on which waiting takes no time."""

    _portal: BlockingPortal

    def __init__(self, *, paced: bool = False) -> None:
        """With `paced`, a `Pace` may be used on it."""
        self._step = _REAL_STEP if paced else None

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Do `work` on the virtual loop. If this is cancelled, so is `work`, and its clean-up is waited for."""
        outcome: Future[T] = Future()
        loop = looptime.new_event_loop(noop_cycles=0, idle_step=self._step)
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


class Pace:
    """A hook that lets the virtual clock skip only the waits for recorded replies, so that tools take their real time.

    The clock keeps real time for as long as a thread of its loop is busy, so one is kept waiting.
    """

    def __init__(self) -> None:
        self._calls = {"model": 0, "tool": 0}
        self._hold: tuple[threading.Event, asyncio.Future[bool]] | None = None

    def __enter__(self) -> Self:
        self._keep_real_time(True)
        return self

    def __exit__(self, *_: object) -> None:
        self._keep_real_time(False)

    async def model_call(self, call: T, next: Callable[[T], Awaitable[Any]]) -> Any:
        with self._during("model"):
            return await next(call)

    async def tool_call(self, call: T, next: Callable[[T], Awaitable[Any]]) -> Any:
        started, really_started = anyio.current_time(), time.perf_counter()
        with self._during("tool"):
            result = await next(call)
        await anyio.sleep_until(started + time.perf_counter() - really_started)  # steps are lost while the loop is busy
        return result

    @contextmanager
    def _during(self, kind: str) -> Iterator[None]:
        try:
            self._count(kind, 1)
            yield
        finally:
            self._count(kind, -1)

    def _count(self, kind: str, change: int) -> None:
        self._calls[kind] += change
        self._keep_real_time(self._calls["tool"] > 0 or self._calls["model"] == 0)

    def _keep_real_time(self, wanted: bool) -> None:
        if wanted and self._hold is None:
            released = threading.Event()
            self._hold = released, asyncio.get_running_loop().run_in_executor(None, released.wait)
        elif self._hold and not wanted:
            (released, waiting), self._hold = self._hold, None
            released.set()
            waiting.cancel()
