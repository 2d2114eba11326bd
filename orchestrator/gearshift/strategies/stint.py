"""A stint: one tier's part in a relay, and the tools with which its model can steer the relay."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gearshift.errors import ToolError
from gearshift.runtime.fork import TrackedFork


@dataclass(slots=True)
class Stint:
    """What an agent loop knows of the relay that it is in. A lone loop is a stint with nothing before or after."""

    successor: str | None = None
    """The tier that would take over."""
    earlier_turns: int = 0
    shared: bool = False
    """The relay has more than one tier."""
    helper: bool = False
    """Another tier is still to come."""
    fresh_fork: Callable[[], Awaitable[TrackedFork]] | None = None
    """Discards the relay's fork, and gives a clean one."""
    plea: str | None = None
    """The reason that its model gave when it asked for help."""
    wants_clean_start: bool = False
    passed_to: str | None = None
    """The specialist that its model has handed the conversation to."""

    def tools(self) -> Sequence[Callable[..., Any]]:
        """The tools that steer the relay. Every stint has the same, so that a model keeps its cache."""
        return [self.ask_for_help] * self.shared + [self.start_over] * bool(self.fresh_fork)

    async def ask_for_help(self, reason: str = "") -> str:
        """If you are stuck, hand your work to a stronger model."""
        if not self.helper:
            raise ToolError("There is no other model to take over. Go on yourself.")
        self.plea = reason
        return "Another model will take over."

    async def start_over(self) -> str:
        """Undo all this task's edits, if they are beyond mending."""
        self.wants_clean_start = True
        return "The changes to the workspace, this turn's too, are undone. Effects outside it still stand."
