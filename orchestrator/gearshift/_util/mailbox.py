"""A queue of events that is written without waiting, and read with `async for`."""

from __future__ import annotations

import asyncio
from collections import deque
from typing import Generic, Self, TypeVar

T = TypeVar("T")


class Mailbox(Generic[T]):
    """A queue whose reader gets every item, and then `error`, if one has been set."""

    def __init__(self, size: int | None = None) -> None:
        self.unread: deque[T] = deque(maxlen=size)
        self.error: Exception | None = None
        self._closed = False
        self._paused = False
        self._change: asyncio.Event | None = None

    def put(self, item: T) -> None:
        self.unread.append(item)
        if self._change:
            self._wake()

    def pause(self, paused: bool) -> None:
        """While it is paused, readers wait even for what has arrived."""
        self._paused = paused
        self._wake()

    def close(self) -> None:
        """Iteration ends once everything has been read."""
        self._closed = True
        self.pause(False)

    def raise_error(self) -> None:
        """It is raised only once."""
        error, self.error = self.error, None
        if error:
            raise error

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while self._paused or not self.unread:
            if self._closed:
                self.raise_error()
                raise StopAsyncIteration
            self._change = self._change or asyncio.Event()
            await self._change.wait()
        return self.unread.popleft()

    def _wake(self) -> None:
        if self._change:
            self._change.set()
            self._change = None
