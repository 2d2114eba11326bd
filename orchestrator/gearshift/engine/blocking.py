"""The way in for synchronous code, which works even where an event loop is already running."""

from __future__ import annotations

import asyncio
import atexit
import contextvars
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, TypeVar

import anyio

from gearshift._util.forking import fork_safe_lock
from gearshift.runtime.nesting import caller_of
from gearshift.types.context import Context

T = TypeVar("T")
_CLEAN_UP_SECONDS = 5
_lock = fork_safe_lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}


def block_on(start: Callable[[], Coroutine[Any, Any, T]], context: Context[Any] | None = None) -> T:
    """Run a coroutine from synchronous code, and wait for its result.

    Sync calls share one background loop, so connections stay warm. Inside a run, they use that run's.
    """
    parent = caller_of(context)
    loop = parent.run.loop if parent and parent.run.loop.is_running() else _background_loop()
    if loop is asyncio._get_running_loop():  # blocking this loop on its own work would never end
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(contextvars.copy_context().run, lambda: asyncio.run(start())).result()

    scope: Future[anyio.CancelScope] = Future()

    async def cancellable() -> T:
        with anyio.CancelScope() as entered:
            scope.set_result(entered)
            return await start()
        raise asyncio.CancelledError

    future = asyncio.run_coroutine_threadsafe(cancellable(), loop)
    try:
        return future.result()
    finally:
        if not future.done():  # interrupted, as by Ctrl-C
            scope.add_done_callback(lambda entered: loop.call_soon_threadsafe(entered.result().cancel))
            wait([future], _CLEAN_UP_SECONDS)


def _background_loop() -> asyncio.AbstractEventLoop:
    process = os.getpid()  # a forked child does not inherit the loop's thread
    with _lock:
        if process not in _loops:
            _loops[process] = asyncio.new_event_loop()
            threading.Thread(target=_loops[process].run_forever, name="gearshift-loop", daemon=True).start()
        return _loops[process]


@atexit.register
def shut_down_loop() -> None:
    """Close the connections that the background loop holds."""
    if loop := _loops.get(os.getpid()):
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop).result(_CLEAN_UP_SECONDS)
