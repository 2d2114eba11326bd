"""The client, which submits runs to the workers."""

from __future__ import annotations

from collections.abc import AsyncIterable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypedDict, TypeVar, Unpack, overload

from gearshift import Budget, Message, Model, Plan, Result, Route, Task
from gearshift.internal import (
    Approvals,
    Results,
    TaskInput,
    approvals_of,
    block_on,
    require_budget,
    require_number,
    run_id_of,
)
from gearshift_adapters.temporal.request import RemoteRequest
from gearshift_adapters.temporal.runner import RemoteRunner
from gearshift_adapters.temporal.server import TemporalServer
from gearshift_adapters.temporal.submitter import Submitter

T = TypeVar("T")


class RemoteOptions(TypedDict, total=False):
    """The options of `Orchestrator.run`, with names in place of code."""

    budget: Budget | None
    check: Callable[..., Any] | str | None
    plan: Plan | bool | Literal["auto"]
    route: Route | str | None
    history: Sequence[Message] | None
    deps: str | None
    allow: Callable[[Model], bool] | str | None
    run_id: str | None


class Client:
    """The `run`, `resume` and `map` of an `Orchestrator`, done by whichever workers serve the address.

    Args:
        address: "host:port", or "host:port/queue" for a queue other than "gearshift".
        heartbeat: Seconds of silence after which a run's worker is taken for dead, and another resumes it.
        worker_wait: Seconds to wait for a first worker before giving up. With None, runs queue until there is one.
        connect: Arguments for `temporalio.client.Client.connect`, such as `namespace` and `tls`.
    """

    def __init__(
        self,
        address: str,
        *,
        heartbeat: float = 30,
        worker_wait: float | None = 10,
        connect: Mapping[str, Any] | None = None,
    ) -> None:
        require_number("heartbeat", heartbeat, low=1, high=86_400)
        if worker_wait is not None:
            require_number("worker_wait", worker_wait)
        self._submitter = Submitter(TemporalServer(address, connect), heartbeat, worker_wait)

    @overload
    async def run(self, task: TaskInput, **options: Unpack[RemoteOptions]) -> Result[str]: ...
    @overload
    async def run(self, task: TaskInput, *, output: type[T], **options: Unpack[RemoteOptions]) -> Result[T]: ...
    @overload
    async def run(self, task: TaskInput, *, output: Any, **options: Unpack[RemoteOptions]) -> Result[Any]: ...
    async def run(self, task: TaskInput, *, output: Any = str, **options: Unpack[RemoteOptions]) -> Result[Any]:
        """Do a task on a worker. `output`, `check`, `deps` and `allow` are sent by name, and must be registered there.

        A `run_id` that is running is waited for, one that finished gives its result, and one that failed is resumed.

        Raises:
            GearshiftError: Whatever the worker's `run` raised, with its `.result`; or Temporal cannot be reached.
        """
        return await self._submitter.run(
            RemoteRequest.of(task, output, options), output, run_id_of(options.get("run_id"))
        )

    @overload
    def run_sync(self, task: TaskInput, **options: Unpack[RemoteOptions]) -> Result[str]: ...
    @overload
    def run_sync(self, task: TaskInput, *, output: type[T], **options: Unpack[RemoteOptions]) -> Result[T]: ...
    @overload
    def run_sync(self, task: TaskInput, *, output: Any, **options: Unpack[RemoteOptions]) -> Result[Any]: ...
    def run_sync(self, task: TaskInput, *, output: Any = str, **options: Unpack[RemoteOptions]) -> Result[Any]:
        """`run` for synchronous code."""
        return block_on(lambda: self.run(task, output=output, **options))

    @overload
    async def resume(
        self, run_id: str, approvals: Approvals | None = None, *, budget: Budget | None = None
    ) -> Result[str]: ...
    @overload
    async def resume(
        self, run_id: str, approvals: Approvals | None = None, *, output: type[T], budget: Budget | None = None
    ) -> Result[T]: ...
    @overload
    async def resume(
        self, run_id: str, approvals: Approvals | None = None, *, output: Any, budget: Budget | None = None
    ) -> Result[Any]: ...
    async def resume(
        self, run_id: str, approvals: Approvals | None = None, *, output: Any = str, budget: Budget | None = None
    ) -> Result[Any]:
        """Go on with a run that paused or failed, as `Orchestrator.resume` does.

        Its workflow has all that it named. `output` only gives the answer its type here, and `budget` replaces its own.
        """
        require_budget(budget)
        run_id, approvals = run_id_of(run_id or ""), approvals_of(approvals)
        request = await self._submitter.request_of(run_id)
        return await self._submitter.run(replace(request, budget=budget or request.budget), output, run_id, approvals)

    @overload
    def resume_sync(
        self, run_id: str, approvals: Approvals | None = None, *, budget: Budget | None = None
    ) -> Result[str]: ...
    @overload
    def resume_sync(
        self, run_id: str, approvals: Approvals | None = None, *, output: type[T], budget: Budget | None = None
    ) -> Result[T]: ...
    @overload
    def resume_sync(
        self, run_id: str, approvals: Approvals | None = None, *, output: Any, budget: Budget | None = None
    ) -> Result[Any]: ...
    def resume_sync(
        self, run_id: str, approvals: Approvals | None = None, *, output: Any = str, budget: Budget | None = None
    ) -> Result[Any]:
        """`resume` for synchronous code."""
        return block_on(lambda: self.resume(run_id, approvals, output=output, budget=budget))

    def map(
        self,
        tasks: Iterable[TaskInput | Task] | AsyncIterable[TaskInput | Task],
        *,
        output: Any = str,
        usd: float | None = None,
        concurrency: int | None = None,
        flex: bool = True,
        **options: Unpack[RemoteOptions],
    ) -> Results[Any]:
        """Do many tasks, as `Orchestrator.map` does. Each is a workflow of its own, so there may be any number.

        Args:
            tasks: Tasks as `run` takes them, or `Task`s.
            output: Each answer's type.
            usd: The most that all the tasks together may spend. It needs a `budget` with a `usd` for each.
            concurrency: The most tasks submitted and unfinished; 256 by default. Give more than the workers take.
            flex: Whether to use a model's slower, cheaper lane when the deadline allows.
        """
        run_id_of(options.get("run_id"))
        concurrency = 256 if concurrency is None else concurrency
        runner = RemoteRunner(self._submitter, output, options, usd=usd, concurrency=concurrency, flex=flex)
        return Results(tasks, runner, options.get("run_id"))
