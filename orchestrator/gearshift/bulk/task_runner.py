"""The seam between a map and whatever does its tasks, here or on other machines."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from gearshift.types.result import Result
from gearshift.types.task import Task


class TaskRunner(Protocol):
    """What does the tasks of one map."""

    async def open(self, wake: Callable[[], None]) -> None:
        """Raise whatever would fail every task. From now on, call `wake` when `has_room` may have become true."""

    async def aclose(self) -> None: ...

    def has_room(self, running: int) -> bool:
        """Whether another task should start beside those that are running."""

    def run(self, task: Task, run_id: str | None) -> Awaitable[Result[Any]]: ...

    def has_own_key(self, task: Task) -> bool:
        """Whether the task may use another API key than the rest."""

    def may_repeat(self, failed: Result[Any], run_id: str | None) -> bool:
        """Whether running the task again would repeat no effect, and keep to its budget."""
