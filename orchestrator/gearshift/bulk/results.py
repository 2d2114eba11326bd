"""The results of a map, whose tasks are run as they are read."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, Generic, Protocol, Self, TypeVar

import anyio

from gearshift._util.mailbox import Mailbox
from gearshift._util.task_set import TaskSet
from gearshift.errors import ConfigError, GearshiftError
from gearshift.telemetry.spans import Span
from gearshift.telemetry.trace import Trace
from gearshift.types.result import Result
from gearshift.types.task import Task

T = TypeVar("T")
Tasks = Iterable[Any] | AsyncIterable[Any]
_MOST_UNREAD = 64


class TaskRunner(Protocol):
    """What does the tasks of one map."""

    async def open(self, wake: Callable[[], None]) -> None:
        """Raise whatever would fail every task. From now on, call `wake` when `has_room` may have become true."""

    def close(self) -> None: ...

    def has_room(self, running: int) -> bool:
        """Whether another task should start beside those that are running."""

    def run(self, task: Task, run_id: str | None) -> Awaitable[Result[Any]]: ...


class Results(Generic[T]):
    """A map's results as they finish. Use with `async with`, and iterate. Leaving early cancels running tasks."""

    def __init__(self, tasks: Tasks, runner: TaskRunner, run_id: str | None) -> None:
        if isinstance(tasks, str | bytes) or not isinstance(tasks, Iterable | AsyncIterable):
            raise ConfigError("map takes an iterable of tasks, such as a list. For one task, use run.")
        self._tasks = tasks
        self._runner = runner
        self._run_id = run_id
        self._running = 0
        self._results: Mailbox[Result[T]] = Mailbox()
        self._feeder = TaskSet()
        self._entered = False
        self._room = asyncio.Event()

    async def __aenter__(self) -> Self:
        if self._entered:
            raise GearshiftError("These results have been used. Call map again for another pass.")
        await self._runner.open(self._room.set)
        self._entered = True
        self._feeder.start(self._feed).add_done_callback(lambda _: self._results.close())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._feeder.aclose()
        self._runner.close()

    def __aiter__(self) -> Self:
        if not self._entered:
            raise GearshiftError("Enter the results first: `async with agent.map(tasks) as results:`.")
        return self

    async def __anext__(self) -> Result[T]:
        result = await anext(aiter(self)._results)
        self._room.set()
        return result

    async def _feed(self) -> None:
        """If reading the input fails, the tasks that have started still finish before the error is raised."""
        source = _each(self._tasks)
        async with anyio.create_task_group() as group:
            try:
                for position in itertools.count():
                    while self._running and not self._runner.has_room(self._running):
                        await self._wait_for_room()
                    while len(self._results.unread) >= _MOST_UNREAD:
                        await self._wait_for_room()
                    task, run_id = self._name(await anext(source), position)
                    self._running += 1
                    group.start_soon(self._do, task, self._runner.run(task, run_id))
            except StopAsyncIteration:
                pass
            except Exception as error:
                self._results.error = error

    async def _wait_for_room(self) -> None:
        self._room.clear()
        await self._room.wait()

    def _name(self, entry: Any, position: int) -> tuple[Task, str | None]:
        """A position names a task only within its own map, so alone it is no run id."""
        task = entry if isinstance(entry, Task) else Task(str(position), entry)
        if self._run_id is not None:
            return task, f"{self._run_id}/{task.id}"
        return task, str(task.id) if task is entry else None

    async def _do(self, task: Task, running: Awaitable[Result[Any]]) -> None:
        try:
            result = await running
        except Exception as error:
            result = (error.result if isinstance(error, GearshiftError) else None) or never_ran(str(task.id), error)
            result.error = type(error).__name__
        result.task_id = task.id
        self._running -= 1
        self._results.put(result)
        self._room.set()


async def _each(tasks: Tasks) -> AsyncIterator[Any]:
    if isinstance(tasks, AsyncIterable):
        async for task in tasks:
            yield task
    else:
        for task in tasks:
            yield task


def never_ran(run_id: str, error: Exception) -> Result[Any]:
    trace = Trace(run_id, [Span(0, None, "run", "run", 0.0, 0.0, status="error")], time.time())
    nothing: dict[str, Any] = {"output": None, "steps": [], "messages": [], "effects": [], "risk": None}
    return Result.model_construct(status="partial", reason=str(error), run_id=run_id, trace=trace, **nothing)
