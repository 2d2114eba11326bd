"""The submission of a run: its workflow is started, or found, and waited for."""

from __future__ import annotations

from contextlib import suppress
from datetime import timedelta
from typing import Any

import anyio
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError, WorkflowHandle
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import ActivityError, ApplicationError, TemporalError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from gearshift import ConfigError, GearshiftError, Result
from gearshift_adapters.temporal.journal import read_entries
from gearshift_adapters.temporal.outcome import unpack_outcome
from gearshift_adapters.temporal.payloads import OUTCOME, ActivityResult, Submission, require_readable
from gearshift_adapters.temporal.request import RemoteRequest
from gearshift_adapters.temporal.server import TemporalServer
from gearshift_adapters.temporal.workflow import ATTEMPTS, FAILED, RunWorkflow

_Handle = WorkflowHandle[Any, ActivityResult]
_STANDING = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.COMPLETED)
_OUTAGES = (RPCStatusCode.UNAVAILABLE, RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.RESOURCE_EXHAUSTED)
_LONGEST_ID = 900
_CANCEL_SECONDS = 3
_OUTAGE_RETRIES = 20


class Submitter:
    def __init__(self, server: TemporalServer, heartbeat: float, worker_wait: float | None) -> None:
        self._server = server
        self._heartbeat = heartbeat
        self._worker_wait = worker_wait
        self._client: Client | None = None

    async def connect(self) -> Client:
        """The SDK's connection belongs to no event loop, so one serves every caller."""
        if self._client is None:
            self._client = await self._server.connect()
        return self._client

    async def require_worker(self) -> None:
        """Workers may come and go once one has been seen. With none at all, the queue's name is probably wrong."""
        service, queue = (client := await self.connect()).workflow_service, self._server.queue
        request = DescribeTaskQueueRequest(
            namespace=client.namespace,
            task_queue=TaskQueue(name=queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
        )
        start = anyio.current_time()
        with self._server.errors():
            while (patience := self._worker_wait) is not None:
                if (await service.describe_task_queue(request, retry=True)).pollers:
                    self._worker_wait = None
                elif anyio.current_time() - start >= patience:
                    raise GearshiftError(
                        f"No worker serves the queue {queue!r} at {self._server.host}. Start one: "
                        f"gearshift worker module:agent --temporal {self._server.host}/{queue}"
                    )
                else:
                    await anyio.sleep(0.2)

    async def run(self, request: RemoteRequest, output: Any, run_id: str) -> Result[Any]:
        """Cancelling this cancels the workflow."""
        if not run_id.isprintable() or len(run_id.encode()) > _LONGEST_ID:
            raise ConfigError(f"Temporal takes a run_id of up to {_LONGEST_ID} bytes of printable text. Give another.")
        packed, client = request.packed(), await self.connect()
        with self._server.errors():
            handle = await self._submit(client, run_id, packed, request.fingerprint())
            try:
                ending = await self._ending(handle, run_id)
            except anyio.get_cancelled_exc_class():
                with anyio.move_on_after(_CANCEL_SECONDS, shield=True), suppress(TemporalError):
                    await handle.cancel()
                    await handle.result()
                raise
            require_readable(ending.version)
            outcome = ending.outcome or (await read_entries(client, handle.id, handle.run_id))[OUTCOME]
        return unpack_outcome(outcome, output)

    async def _submit(self, client: Client, run_id: str, packed: str, fingerprint: str) -> _Handle:
        workflow_id = f"gearshift/{run_id}"
        while True:
            earlier: list[str] = []
            try:
                found = await client.get_workflow_handle(workflow_id).describe()
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
            else:
                memo = await found.memo()
                if found.status in _STANDING:
                    if memo.get("fingerprint") != fingerprint:
                        raise ConfigError(f"The run_id {run_id!r} belongs to a different task. Give this one its own.")
                    return client.get_workflow_handle_for(RunWorkflow.run, workflow_id, run_id=found.run_id)
                earlier = [*memo.get("earlier", ()), found.run_id]  # their journals will refuse a different task
            await self.require_worker()
            # Shielded, so that a workflow which did start is one that the caller can cancel.
            with anyio.CancelScope(shield=True), suppress(WorkflowAlreadyStartedError):
                started = await client.start_workflow(
                    RunWorkflow.run,
                    Submission(run_id=run_id, request=packed, heartbeat_seconds=self._heartbeat, earlier=earlier),
                    id=workflow_id,
                    task_queue=self._server.queue,
                    id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY,
                    task_timeout=timedelta(seconds=min(10, self._heartbeat)),
                    memo={"fingerprint": fingerprint, "earlier": earlier},
                )
                return client.get_workflow_handle_for(RunWorkflow.run, workflow_id, run_id=started.result_run_id)

    async def _ending(self, handle: _Handle, run_id: str, retries: int = _OUTAGE_RETRIES) -> ActivityResult:
        try:
            return await handle.result()
        except RPCError as error:
            if error.status not in _OUTAGES or not retries:
                raise GearshiftError(
                    f"Lost touch with Temporal at {self._server.host}: {error.message}. Run {run_id!r} goes on; "
                    "submit it again with that run_id for its result."
                ) from None
        except WorkflowFailureError as error:
            cause = error.cause
            if isinstance(cause, ApplicationError) and cause.type == FAILED:
                data = cause.details[0]
                return ActivityResult(version=data["version"], unfinished=data["unfinished"], outcome=data["outcome"])
            why = f"its worker was lost {ATTEMPTS} times" if isinstance(cause, ActivityError) else str(cause)
            raise GearshiftError(
                f"Run {run_id!r} was stopped in Temporal: {why}. Submit it again with that run_id to resume it."
            ) from None
        await anyio.sleep(1)
        return await self._ending(handle, run_id, retries - 1)
