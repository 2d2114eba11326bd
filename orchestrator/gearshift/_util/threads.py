"""Threads for blocking functions, off the event loop."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, TypeVar

from gearshift._util.forking import after_fork

T = TypeVar("T")
_Inbox = queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]]
_IDLE_SECONDS = 10


class _DaemonPool(Executor):
    """Threads on demand. The standard pool is joined at exit, so one abandoned tool would hold the process open."""

    def __init__(self) -> None:
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._idle: dict[_Inbox, None] = {}
        """The latest to fall idle takes the next job, so that those left over from a burst get none, and end."""
        self._lock = threading.Lock()

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            inbox = self._idle.popitem()[0] if self._idle else None
        if inbox is None:
            inbox = queue.SimpleQueue()
            threading.Thread(target=self._serve, args=[inbox], name="gearshift-worker", daemon=True).start()
        inbox.put((future, partial(function, *args, **kwargs)))
        return future

    def _serve(self, inbox: _Inbox) -> None:
        while True:
            try:
                self._run(inbox, *inbox.get(timeout=_IDLE_SECONDS))
            except queue.Empty:
                with self._lock:
                    if inbox in self._idle:
                        del self._idle[inbox]
                        return

    def _run(self, inbox: _Inbox, future: Future[Any], job: Callable[[], Any]) -> None:
        settle: Callable[[], None] | None = None
        if future.set_running_or_notify_cancel():
            try:
                settle = partial(future.set_result, job())
            except StopIteration as error:  # an asyncio future cannot carry this one
                settle = partial(future.set_exception, RuntimeError(repr(error)))
            except BaseException as error:
                settle = partial(future.set_exception, error)
        with self._lock:
            self._idle[inbox] = None
        if settle:
            settle()


_pool = _DaemonPool()


def in_thread(function: Callable[[], T]) -> asyncio.Future[T]:
    """Start `function` in a thread. Cancelling the future abandons the thread, which cannot be stopped."""
    return asyncio.get_running_loop().run_in_executor(_pool, contextvars.copy_context().run, function)


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def settle(value: Any) -> Any:
    """The value, awaited if it must be."""
    return await value if inspect.isawaitable(value) else value


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function: on the loop if it is async, else in a thread."""
    if is_async(function):
        return await function(*args, **kwargs)
    return await settle(await in_thread(partial(function, *args, **kwargs)))
