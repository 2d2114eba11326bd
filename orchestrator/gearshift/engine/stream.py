"""A run whose events can be read while it works."""

from __future__ import annotations

from collections.abc import Coroutine
from functools import partial
from typing import Any, Generic, Self, TypeVar

from gearshift._util.mailbox import Mailbox
from gearshift._util.task_set import TaskSet
from gearshift.engine.engine import Engine
from gearshift.errors import GearshiftError
from gearshift.events import Event
from gearshift.runtime.request import Resumption, RunRequest
from gearshift.types.result import Result

T = TypeVar("T")
_NOT_ENTERED = "Enter the stream first: `async with agent.stream(task) as run:`."


class RunStream(Generic[T]):
    """A run and its events. Use with `async with`, iterate, then read `result`. Leaving early cancels the run.

    Events queue up, so a slow reader never holds the run back.
    """

    def __init__(self, engine: Engine, request: RunRequest | Resumption) -> None:
        self._engine = engine
        self._request = request
        self._events: Mailbox[Event] = Mailbox()
        self._result: Result[T] | None = None
        self._tasks = TaskSet()
        self._entered = False

    @property
    def result(self) -> Result[T]:
        """The run's result, which is ready once the events have ended or the block has been left."""
        if self._result is None:
            raise GearshiftError("The run has no result yet. Read its events to the end first.")
        return self._result

    async def __aenter__(self) -> Self:
        if self._entered:
            raise GearshiftError("This stream has been used. Call agent.stream again for another run.")
        self._entered = True
        self._tasks.start(self._work).add_done_callback(lambda _: self._events.close())
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self._tasks.aclose()
        if kind is None:
            self._events.raise_error()

    def __aiter__(self) -> Self:
        if not self._entered:
            raise GearshiftError(_NOT_ENTERED)
        return self

    def __anext__(self) -> Coroutine[Any, Any, Event]:
        if not self._entered:
            raise GearshiftError(_NOT_ENTERED)
        return self._events.__anext__()

    async def _work(self) -> None:
        try:
            await self._engine.run(self._request, self._events.put, partial(setattr, self, "_result"))
        except Exception as error:
            self._events.error = error
