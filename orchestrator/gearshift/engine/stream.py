"""A run whose events can be read while it works."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Generic, Self, TypeVar

import anyio

from gearshift.errors import GearshiftError
from gearshift.events import Event
from gearshift.types.result import Result

T = TypeVar("T")


class RunStream(Generic[T]):
    """Use with `async with`, iterate for events, then read `result`. Leaving the block early cancels the run.

    Events queue up, so a slow reader never holds the run back.
    """

    def __init__(
        self, drive: Callable[[Callable[[Event], None], Callable[[Result[T]], None]], Awaitable[object]]
    ) -> None:
        self._drive = drive
        self._events: deque[Event] = deque()
        self._result: Result[T] | None = None
        self._error: Exception | None = None
        self._task: asyncio.Task[None] | None = None
        self._arrival: asyncio.Event | None = None

    @property
    def result(self) -> Result[T]:
        """Ready once the events have ended, or the block has been left."""
        if self._result is None:
            raise GearshiftError("The run has no result yet. Read its events to the end first.")
        return self._result

    async def __aenter__(self) -> Self:
        if self._task:
            raise GearshiftError("This stream has been used. Call agent.stream again for another run.")
        # A task of its own rather than a task group, which would wrap the block's errors and cancel its body.
        self._scope = anyio.CancelScope()
        self._task = asyncio.create_task(self._work())
        self._task.add_done_callback(self._wake)
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        assert self._task
        if not self._task.done():
            self._scope.cancel()
            with anyio.CancelScope(shield=True):
                await asyncio.wait([self._task])
        if kind is None:
            self._raise_error()

    def __aiter__(self) -> Self:
        if self._task is None:
            raise GearshiftError("Enter the stream first: `async with agent.stream(task) as run:`.")
        return self

    async def __anext__(self) -> Event:
        while not self._events:
            if self._task is None or self._task.done():
                self._raise_error()
                raise StopAsyncIteration
            self._arrival = asyncio.Event()
            await self._arrival.wait()
        return self._events.popleft()

    async def _work(self) -> None:
        with self._scope:
            try:
                await self._drive(self._hear, self._keep)
            except Exception as error:
                self._error = error

    def _hear(self, event: Event) -> None:
        self._events.append(event)
        if self._arrival:
            self._wake()

    def _keep(self, result: Result[T]) -> None:
        self._result = result

    def _wake(self, *_: object) -> None:
        if self._arrival:
            self._arrival.set()
            self._arrival = None

    def _raise_error(self) -> None:
        error, self._error = self._error, None
        if error:
            raise error
