"""The protocol of a workspace: files that fork, then commit or discard."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol


class Forkable(Protocol):
    """A workspace or a fork. Methods may be sync or async. A fork may also have `diff()`, its changes as text.

    A workspace may also have `instructions`, which follow the orchestrator's, and `hooks`, which go inside its own.
    """

    @property
    def tools(self) -> Sequence[Callable[..., Any]]:
        """Tools that work on this copy."""

    def fork(self) -> Forkable | Awaitable[Forkable]:
        """A private copy."""

    def commit(self) -> Any:
        """Apply this fork's changes to what it was forked from and end it, or raise `WorkspaceError` and apply none."""

    def discard(self) -> Any:
        """End this fork without applying it."""
