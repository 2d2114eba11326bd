"""The results of a map, whose tasks are run as they are read."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import asdict
from typing import Any, Generic, Self, TypeVar

import anyio
from anyio.abc import TaskGroup

from gearshift._util.mailbox import Mailbox
from gearshift._util.task_set import TaskSet
from gearshift.bulk.outages import MapItem, OutageWatch
from gearshift.bulk.report import JobReport, TaskSummary, add_task
from gearshift.bulk.task_runner import TaskRunner
from gearshift.errors import ConfigError, GearshiftError
from gearshift.telemetry.spans import Span
from gearshift.telemetry.trace import Trace
from gearshift.types.result import Result
from gearshift.types.task import Task

T = TypeVar("T")
Tasks = Iterable[Any] | AsyncIterable[Any]
_MOST_UNREAD = 64
_IDLE_SECONDS = 1.0
"""How long a failed task is held for a slow input to bring another, which could show whose fault it was."""


class Results(Generic[T]):
    """A map's results as they finish. Use with `async with`, and iterate. Leaving early cancels running tasks."""

    def __init__(self, tasks: Tasks, runner: TaskRunner, run_id: str | None) -> None:
        if isinstance(tasks, str | bytes) or not isinstance(tasks, Iterable | AsyncIterable):
            raise ConfigError("map takes an iterable of tasks, such as a list. For one task, use run.")
        self.report = JobReport()
        """The sum of the results so far."""
        self.on_notice: Callable[[str], object] = lambda text: None
        """A function that is told when the job pauses for an outage, and when it goes on."""
        self._tasks = tasks
        self._runner = runner
        self._run_id = run_id
        self._running = 0
        self._results: Mailbox[Result[T]] = Mailbox()
        self._feeder = TaskSet()
        self._entered = False
        self._room = asyncio.Event()
        self._outages = OutageWatch(self._yield, lambda text: self.on_notice(text))
        self._mending = self._may_probe = False
        self._input: anyio.CancelScope
        self._group: TaskGroup

    async def __aenter__(self) -> Self:
        if self._entered:
            raise GearshiftError("These results have been used. Call map again for another pass.")
        await self._runner.open(self._room.set)
        self._entered, self._input = True, anyio.CancelScope()
        self._feeder.start(self._feed).add_done_callback(lambda _: self._results.close())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._feeder.aclose()
        with anyio.CancelScope(shield=True):
            await self._runner.aclose()

    def __aiter__(self) -> Self:
        if not self._entered:
            raise GearshiftError("Enter the results first: `async with agent.map(tasks) as results:`.")
        return self

    async def __anext__(self) -> Result[T]:
        result = await anext(aiter(self)._results)
        self._room.set()
        return result

    async def _feed(self) -> None:
        """Run the tasks. If the input fails or the job stops, those that have started finish before the error."""
        async with anyio.create_task_group() as self._group:
            with self._input:
                try:
                    await self._read()
                except Exception as error:
                    self._results.error = error
            self._outages.tasks_remain = False
            self._room.set()
        self._results.error = self._results.error or self._outages.error

    async def _read(self) -> None:
        source, outages = _each(self._tasks), self._outages
        for position in itertools.count():
            while outages.again or (outages.paused and not self._may_probe) or not self._has_room():
                await self._wait_for_room()
            if outages.error:
                return
            self._may_probe = False
            try:
                entry = await anext(source)
            except StopAsyncIteration:
                return
            self._start(MapItem(*self._name(entry, position)))

    async def _mend(self) -> None:
        """See to the tasks that a provider has failed, for as long as there are any."""
        outages = self._outages
        while outages.held or outages.again or (outages.paused and outages.tasks_remain):
            if outages.again and self._has_room():
                self._start(outages.again.popleft())
                self._room.set()
            elif outages.paused or self._running:
                with anyio.move_on_at(outages.next_try) as due:
                    await self._wait_for_room()
                if due.cancelled_caught and outages.paused:
                    outages.try_again()
                    self._may_probe = True
                    self._heed_outages()
            else:
                with anyio.move_on_after(_IDLE_SECONDS if outages.tasks_remain or outages.again else 0) as idle:
                    await self._wait_for_room()
                if idle.cancelled_caught and not self._running:
                    outages.settle()
        self._mending = False

    def _heed_outages(self) -> None:
        outages = self._outages
        if outages.error:
            self._input.cancel()
        elif (outages.held or outages.paused) and not self._mending:
            self._mending = True
            self._group.start_soon(self._mend)
        self._room.set()

    def _has_room(self) -> bool:
        crowded = self._running and not self._runner.has_room(self._running)
        return not crowded and len(self._results.unread) < _MOST_UNREAD

    async def _wait_for_room(self) -> None:
        self._room.clear()
        await self._room.wait()

    def _name(self, entry: Any, position: int) -> tuple[Task, str | None]:
        """An entry as a task, and its run id. A position names a task only in its own map, so alone it is no run id."""
        task = entry if isinstance(entry, Task) else Task(str(position), entry)
        if self._run_id is not None:
            return task, f"{self._run_id}/{task.id}"
        return task, str(task.id) if task is entry else None

    def _start(self, item: MapItem) -> None:
        self._running += 1
        item.started = anyio.current_time()
        self._group.start_soon(self._do, item, self._runner.run(item.task, item.run_id))

    async def _do(self, item: MapItem, running: Awaitable[Result[Any]]) -> None:
        task, failure = item.task, None
        try:
            result = await running
        except Exception as error:
            result = (error.result if isinstance(error, GearshiftError) else None) or never_ran(str(task.id), error)
            result.error, failure = type(error).__name__, error
        if item.result:
            _carry_cost(item.result, result)
        result.task_id, item.result, item.ended = task.id, result, anyio.current_time()
        self._running -= 1
        self._outages.ended(item, failure, self._runner)
        self._heed_outages()

    def _yield(self, result: Result[Any]) -> None:
        add_task(self.report, TaskSummary.of(result))
        self._results.put(result)


def _carry_cost(failed: Result[Any], result: Result[Any]) -> None:
    """Count what a task's failed try cost in the result of its next."""
    before, now = failed.trace.spans[0].attributes, result.trace.spans[0].attributes
    now.setdefault("earlier", asdict(failed.cost))  # unless a journal has done so
    now["usd_before_pause"] = before.get("usd_before_pause", 0.0) + (failed.trace.cost.usd or 0.0)


async def _each(tasks: Tasks) -> AsyncIterator[Any]:
    if isinstance(tasks, AsyncIterable):
        async for task in tasks:
            yield task
    else:
        for task in tasks:
            yield task


def never_ran(run_id: str, error: Exception) -> Result[Any]:
    """The result of a task that failed before its run began."""
    trace = Trace(run_id, [Span(0, None, "run", "run", 0.0, 0.0, status="error")], time.time())
    nothing: dict[str, Any] = {"output": None, "steps": [], "messages": [], "effects": [], "risk": None}
    return Result.model_construct(status="partial", reason=str(error), run_id=run_id, trace=trace, **nothing)
