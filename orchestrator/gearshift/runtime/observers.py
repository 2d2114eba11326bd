"""The calls of a policy's observers. What they raise is logged, since the answer has been paid for and is no worse."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

import anyio

from gearshift.telemetry.log import warn

_GRACE_SECONDS = 0.25
"""What an async observer is given before a run that is late or cancelled returns without it."""
_CLOSING_SECONDS = 5


class ObserverCalls:
    """A policy's observers at work. An async one is a task of its own, so that cancelling its run loses no count."""

    def __init__(self, policy: str) -> None:
        self._policy = policy
        self._tasks: dict[asyncio.Task[None], str] = {}

    def call(self, run_id: str, observer: Callable[..., Any] | None, *arguments: Any) -> None:
        try:
            if observer and inspect.isawaitable(rest := observer(*arguments)):
                task = asyncio.get_running_loop().create_task(self._finish(run_id, rest))
                self._tasks[task] = run_id
                task.add_done_callback(self._tasks.pop)
        except Exception as error:
            warn("policy.raised", error, name=self._policy, run_id=run_id)

    async def wait(self, run_id: str, deadline: float) -> None:
        if self._tasks and (tasks := self._here(run_id)):
            with anyio.move_on_after(_GRACE_SECONDS, shield=True):
                await asyncio.wait(tasks)
            if tasks := self._here(run_id):
                with anyio.move_on_at(deadline):
                    await asyncio.wait(tasks)

    async def settle(self) -> None:
        if tasks := self._here(None):
            with anyio.move_on_after(_CLOSING_SECONDS, shield=True):
                await asyncio.wait(tasks)

    def _here(self, run_id: str | None) -> list[asyncio.Task[None]]:
        loop, tasks = asyncio.get_running_loop(), list(self._tasks.items())
        return [task for task, id in tasks if run_id in (None, id) and task.get_loop() is loop and not task.done()]

    async def _finish(self, run_id: str, rest: Awaitable[object]) -> None:
        try:
            await rest
        except Exception as error:
            warn("policy.raised", error, name=self._policy, run_id=run_id)
