"""Values that belong to one event loop, such as connection pools."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Generic, TypeVar

from gearshift._util.forking import after_fork, disown

T = TypeVar("T")


class LoopLocal(Generic[T]):
    """One value per event loop, made on first use and closed by `aclose`, when it is dropped, or with its loop."""

    def __init__(self, make: Callable[[], T], close: Callable[[T], Awaitable[object]] | None = None) -> None:
        self._make = make
        self._close = close
        self._held: dict[asyncio.AbstractEventLoop, tuple[T, AsyncGenerator[None]]] = {}
        after_fork(self._disown)

    async def get(self) -> T:
        loop = asyncio.get_running_loop()
        if (held := self._held.get(loop)) is None:
            value = self._make()
            held = self._held[loop] = value, self._hold(loop, value)
            if self._close:
                # If its owner is dropped, the loop closes it. It must not be finalised first, as part of that garbage.
                weakref.finalize(held[1], id, value).atexit = False
            await anext(held[1])
        return held[0]

    async def aclose(self) -> None:
        """Close the running loop's value."""
        if held := self._held.get(asyncio.get_running_loop()):
            await held[1].aclose()

    def _disown(self) -> None:
        if self._held:
            disown(self._held)
            self._held = {}

    async def _hold(self, loop: asyncio.AbstractEventLoop, value: T) -> AsyncGenerator[None]:
        # A loop closes its suspended async generators as it shuts down. That is the only such hook that needs no task.
        try:
            yield
        finally:
            self._held.pop(loop, None)
            if self._close:
                await self._close(value)
