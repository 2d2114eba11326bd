"""The user's files, as the core knows them: something that forks, then commits or discards."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from gearshift._util.threads import settle
from gearshift.runtime.locks import EVERYTHING, LockQueue, LockRequest, held_lock
from gearshift.types.result import Effect
from gearshift.types.tool import toolset
from gearshift.types.workspace import Forkable

_LAST_LOOK_SECONDS = 0.03


class TrackedFork:
    """One copy of the workspace, and the effects that live or die with it."""

    def __init__(self, workspace: Forkable, locks: LockQueue, parent: TrackedFork | None = None) -> None:
        self.workspace = workspace
        self.tools = toolset(workspace.tools)
        self.effects: list[Effect] = []
        self._locks = locks
        self._parent = parent
        self._inherited = len(parent.effects) if parent else 0
        self._open = True
        self._committed = False
        self._last_diff: str | None = None

    async def branch(self) -> TrackedFork:
        """A fork of this one. Shielded, since a copy made and then lost could never be discarded."""
        async with self._between_calls():
            with anyio.CancelScope(shield=True):
                copy = await settle(self.workspace.fork())
        return TrackedFork(copy, self._locks, self)

    def sees(self, effect: Effect) -> bool:
        """Whether `effect` was outside the workspace, or on this copy or one that it came from."""
        if effect.tool not in self.tools or any(effect is own for own in self.effects):
            return True
        return self._parent is not None and self._parent.sees(effect)

    def builds_on(self, other: TrackedFork) -> bool:
        """Whether it is `other`, or came from it and has missed none of its effects."""
        if self is other or self._parent is None:
            return self is other
        current = self._committed or self._inherited == len(self._parent.effects)
        return current and self._parent.builds_on(other)

    async def diff(self, seconds: float = math.inf) -> str | None:
        """Its changes. If it has ended or `seconds` pass, the last that were seen."""
        if self._committed and self._parent and self._parent._parent:
            return await self._parent.diff(seconds)
        if self._open and (diff := getattr(self.workspace, "diff", None)):
            with anyio.move_on_after(seconds, shield=True):
                self._last_diff = await settle(diff()) or None
        return self._last_diff

    async def quiesce(self) -> None:
        """Wait for whatever is still changing this copy, such as the thread of a call that timed out."""
        async with self._between_calls():
            pass

    async def commit(self) -> None:
        """Apply its changes, and hand its effects, to the copy that it came from."""
        assert self._parent
        await self.quiesce()
        async with self._parent._between_calls(exclusive=True):
            with anyio.CancelScope(shield=True):
                await settle(self.workspace.commit())
                self._open, self._committed = False, True
                self._parent.effects += self.effects

    async def discard(self) -> None:
        """Throw the copy away, unless it has ended already. Its diff can still be read afterwards."""
        if not self._open:
            return
        try:
            await self.diff(_LAST_LOOK_SECONDS)
        finally:
            self._open = False
            for effect in self.effects:
                effect.discarded = True
            with anyio.CancelScope(shield=True):
                await settle(self.workspace.discard())

    @asynccontextmanager
    async def _between_calls(self, *, exclusive: bool = False) -> AsyncIterator[None]:
        """Wait until no tool is half way through changing this copy or, if `exclusive`, through reading it."""
        lock = LockRequest(reads=[EVERYTHING], exclusive=exclusive, scope=self, parent=held_lock.get())
        self._locks.join(lock)
        try:
            if lock.turn:
                await lock.turn.wait()
            yield
        finally:
            lock.release()
