"""The user's files, as the core knows them: something that forks, then commits or discards."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, Protocol

import anyio

from gearshift.result import Effect
from gearshift.threads import settle
from gearshift.tools.ordering import EVERYTHING, Claim, Line, calling_tool
from gearshift.tools.tool import toolset


class Workspace(Protocol):
    """Methods may be sync or async. A fork may also have `diff()`, which gives its changes as text."""

    @property
    def tools(self) -> Sequence[Callable[..., Any]]:
        """Tools that work on this copy."""

    def fork(self) -> Workspace | Awaitable[Workspace]:
        """A private copy."""

    def commit(self) -> Any:
        """Apply this fork's changes to what it was forked from and end it, or raise `WorkspaceError` and apply none."""

    def discard(self) -> Any:
        """End this fork without applying it."""


class Fork:
    """One copy of the workspace, and the effects that live or die with it."""

    def __init__(self, workspace: Workspace, line: Line, parent: Fork | None = None) -> None:
        self.workspace = workspace
        self.tools = toolset(workspace.tools)
        self.effects: list[Effect] = []
        self._line = line
        self._parent = parent
        self._open = True

    async def branch(self) -> Fork:
        """A fork of this one. Shielded, since a copy made and then lost could never be discarded."""
        async with self._between_calls():
            with anyio.CancelScope(shield=True):
                copy = await settle(self.workspace.fork())
        return Fork(copy, self._line, self)

    def sees(self, effect: Effect) -> bool:
        """Whether `effect` was outside the workspace, or on this copy or one that it came from."""
        if effect.tool not in self.tools or any(effect is own for own in self.effects):
            return True
        return self._parent is not None and self._parent.sees(effect)

    async def diff(self) -> str | None:
        if not self._open or (diff := getattr(self.workspace, "diff", None)) is None:
            return None
        with anyio.CancelScope(shield=True):
            patch: str | None = await settle(diff())
        return patch or None

    async def quiesce(self) -> None:
        """Wait for whatever is still changing this copy, such as the thread of a call that timed out."""
        async with self._between_calls():
            pass

    async def commit(self) -> None:
        assert self._parent
        await self.quiesce()
        async with self._parent._between_calls(exclusive=True):
            with anyio.CancelScope(shield=True):
                await settle(self.workspace.commit())
                self._open = False
                self._parent.effects += self.effects

    async def discard(self) -> None:
        """Does nothing once the fork has ended."""
        if self._open:
            self._open = False
            for effect in self.effects:
                effect.discarded = True
            with anyio.CancelScope(shield=True):
                await settle(self.workspace.discard())

    @asynccontextmanager
    async def _between_calls(self, *, exclusive: bool = False) -> AsyncIterator[None]:
        """Wait until no tool is half way through changing this copy or, if `exclusive`, through reading it."""
        claim = Claim(reads=[EVERYTHING], exclusive=exclusive, scope=self, parent=calling_tool.get())
        self._line.join(claim)
        try:
            if claim.turn:
                await claim.turn.wait()
            yield
        finally:
            self._line.leave(claim)
