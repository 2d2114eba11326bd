"""The worker, which serves an orchestrator to a Temporal task queue."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from typing import Any

import anyio
import temporalio.worker
from temporalio import activity
from temporalio.client import Client
from temporalio.service import RPCError

from gearshift import ConfigError, GearshiftError, Model, Orchestrator
from gearshift.internal import require_count, require_number
from gearshift_adapters.temporal.activity import ActivityAttempt
from gearshift_adapters.temporal.payloads import ActivityResult, Submission
from gearshift_adapters.temporal.request import NamedObjects, by_name
from gearshift_adapters.temporal.server import TemporalServer
from gearshift_adapters.temporal.submitter import is_paused
from gearshift_adapters.temporal.workflow import NAME, RunWorkflow

_CLOSING_SECONDS = 5
_BUILD_ID = "gearshift"
"""Without one the SDK hashes the bytecode of every loaded module, which blocks the event loop for seconds."""
_PLAIN_OUTPUTS = {kind.__name__: kind for kind in (str, int, float, bool, list, dict)}


class Worker:
    """An orchestrator, and the code that clients may name. A list registers its items under their own names.

    Args:
        agent: Does the runs. Its keys, tools and models never leave this process.
        outputs: Output types. `str`, `int`, `float`, `bool`, `list` and `dict` are always there.
        checks: Checks of a final answer or of a plan's step.
        deps: Values for a run's `deps`.
        allow: Predicates on `Model`, for a run's `allow`.
    """

    def __init__(
        self,
        agent: Orchestrator,
        *,
        outputs: Mapping[str, Any] | Sequence[Any] = (),
        checks: Mapping[str, Callable[..., Any]] | Sequence[Callable[..., Any]] = (),
        deps: Mapping[str, Any] | None = None,
        allow: Mapping[str, Callable[[Model], bool]] | Sequence[Callable[[Model], bool]] = (),
    ) -> None:
        if not isinstance(agent, Orchestrator):
            raise ConfigError(f"A Worker serves an Orchestrator, not a {type(agent).__name__}.")
        if deps is not None and not isinstance(deps, Mapping):
            raise ConfigError("deps must map names to values, such as deps={'shop': database}.")
        self._agent = agent
        self._ended: deque[str] = deque(maxlen=64)
        self._registered = NamedObjects(
            outputs=_PLAIN_OUTPUTS | by_name("outputs", outputs),
            checks=by_name("checks", checks),
            deps=dict(deps or {}),
            allow=by_name("allow", allow),
        )

    @asynccontextmanager
    async def serve(
        self, address: str, *, concurrency: int = 64, grace: float = 30, connect: Mapping[str, Any] | None = None
    ) -> AsyncIterator[None]:
        """Take runs for as long as the `async with` block lasts.

        Args:
            address: "host:port", or "host:port/queue" for a queue other than "gearshift".
            concurrency: The most runs at once.
            grace: Seconds that runs get to finish when the block ends. Another worker then resumes them.
            connect: Arguments for `temporalio.client.Client.connect`, such as `namespace` and `tls`.
        """
        require_count("concurrency", concurrency)
        require_number("grace", grace, high=1e6)
        server = TemporalServer(address, connect)
        client = await server.connect()
        # Two pollers, because the runs that are finishing at shutdown still need their journals' updates answered.
        workflows = temporalio.worker.Worker(
            client,
            task_queue=server.queue,
            build_id=_BUILD_ID,
            workflows=[RunWorkflow],
            max_cached_workflows=max(4 * concurrency, 256),
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
        )
        activities = temporalio.worker.Worker(
            client,
            task_queue=server.queue,
            build_id=_BUILD_ID,
            activities=[self._attempt],
            max_concurrent_activities=concurrency,
            # Each open poll of a worker that has frozen swallows an attempt, for a whole heartbeat timeout.
            activity_task_poller_behavior=temporalio.worker.PollerBehaviorSimpleMaximum(2),
            max_heartbeat_throttle_interval=timedelta(seconds=0.1),  # an `ActivityAttempt` sets its own pace
            graceful_shutdown_timeout=timedelta(seconds=grace),
        )
        async with self._agent, _polling(workflows, server), self._closing(client), _polling(activities, server):
            yield

    @asynccontextmanager
    async def _closing(self, client: Client) -> AsyncIterator[None]:
        """A run's workflow needs one more task after its activity ends. The last worker must stay for that."""
        try:
            yield
        finally:
            with anyio.move_on_after(_CLOSING_SECONDS, shield=True), suppress(RPCError):
                while self._ended:
                    handle = client.get_workflow_handle(self._ended.pop())
                    while (found := await handle.describe()).close_time is None and not await is_paused(found):
                        await anyio.sleep(0.05)

    @activity.defn(name=NAME)
    async def _attempt(self, submission: Submission) -> ActivityResult:
        ending = await ActivityAttempt(self._agent, self._registered, submission).execute()
        self._ended.append(activity.info().workflow_id or "")
        return ending


@asynccontextmanager
async def _polling(worker: temporalio.worker.Worker, server: TemporalServer) -> AsyncIterator[None]:
    """Ends the block with an error if the poller dies, and shuts it down in full even when cancelled."""
    running = asyncio.create_task(worker.run())
    try:
        with anyio.CancelScope() as scope:
            running.add_done_callback(lambda _: scope.cancel())
            yield
    finally:
        with anyio.CancelScope(shield=True):
            stopping = asyncio.create_task(worker.shutdown())
            await asyncio.wait([running])
            stopping.cancel()
    if error := running.exception():
        raise GearshiftError(f"The worker cannot poll Temporal at {server.host}: {error}") from error
