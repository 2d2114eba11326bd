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
        async with self._between_calls(Claim(reads=[EVERYTHING], scope=self, parent=calling_tool.get())):
            with anyio.CancelScope(shield=True):
                copy = await settle(self.workspace.fork())
        return Fork(copy, self._line, self)

    async def diff(self) -> str | None:
        if not self._open or (diff := getattr(self.workspace, "diff", None)) is None:
            return None
        with anyio.CancelScope(shield=True):
            patch: str | None = await settle(diff())
        return patch or None

    async def commit(self) -> None:
        assert self._parent
        async with self._parent._between_calls(Claim(exclusive=True, scope=self._parent, parent=calling_tool.get())):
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
    async def _between_calls(self, claim: Claim) -> AsyncIterator[None]:
        """Wait until no tool is half way through changing this copy."""
        self._line.join(claim)
        try:
            if claim.turn:
                await claim.turn.wait()
            yield
        finally:
            self._line.leave(claim)
