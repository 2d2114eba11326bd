"""The submission of a run: its workflow is started, or found, and waited for."""

from __future__ import annotations

import asyncio
import json
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

import anyio
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import (
    Client,
    WorkflowExecutionDescription,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowHandle,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import ActivityError, ApplicationError, TemporalError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from gearshift import ConfigError, GearshiftError, Result
from gearshift.internal import ApprovalLog, Approvals, JournalLog
from gearshift_adapters.temporal.journal import WorkflowJournal, read_entries, read_latest
from gearshift_adapters.temporal.outcome import unpack_outcome
from gearshift_adapters.temporal.payloads import OUTCOME, ActivityResult, Submission, pack, require_readable
from gearshift_adapters.temporal.request import RemoteRequest
from gearshift_adapters.temporal.server import TemporalServer
from gearshift_adapters.temporal.workflow import ATTEMPTS, FAILED, NOT_PAUSED, PAUSED, RunWorkflow

_Handle = WorkflowHandle[Any, ActivityResult]
_STANDING = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.COMPLETED)
_OUTAGES = (RPCStatusCode.UNAVAILABLE, RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.RESOURCE_EXHAUSTED)
_LONGEST_ID = 900
_CANCEL_SECONDS = 3
_OUTAGE_RETRIES = 20
_FIRST_LOOK_SECONDS, _LONGEST_LOOK_SECONDS = 0.5, 4.0
"""A workflow that pauses stays open, so the client has to look for that now and then."""


async def is_paused(found: WorkflowExecutionDescription) -> bool:
    return found.status == WorkflowExecutionStatus.RUNNING and bool((await found.memo()).get(PAUSED))


class Submitter:
    """A client's connection to a server, and the runs that it sends there."""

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
        """Wait for a first worker. With none at all, the queue's name is probably wrong. Later they may come and go."""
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

    async def request_of(self, run_id: str) -> RemoteRequest:
        """What a run was last submitted with."""
        workflow_id, client = _workflow_id(run_id), await self.connect()
        with self._server.errors():
            if (found := await _find(client, workflow_id)) is None:
                raise ConfigError(f"There is no run {run_id!r} in Temporal. Check the run_id and the namespace.")
            submission, _ = await read_latest(client, client.get_workflow_handle(found.id, run_id=found.run_id))
        return RemoteRequest.unpacked(submission.request)

    async def run(
        self, request: RemoteRequest, output: Any, run_id: str, approvals: Approvals | None = None
    ) -> Result[Any]:
        """Submit a run, and wait for its result. Cancelling this cancels the workflow."""
        _workflow_id(run_id)
        packed, client = request.packed(), await self.connect()
        with self._server.errors():
            handle = await self._submit(client, run_id, packed, request.fingerprint(), approvals)
            try:
                ending = await self._ending(client, handle, run_id)
            except anyio.get_cancelled_exc_class():
                with anyio.move_on_after(_CANCEL_SECONDS, shield=True), suppress(TemporalError):
                    await handle.cancel()
                    await handle.result()
                raise
            require_readable(ending.version)
            outcome = ending.outcome or (await read_entries(client, handle.id, handle.run_id))[OUTCOME]
        return unpack_outcome(outcome, output)

    async def _submit(
        self, client: Client, run_id: str, packed: str, fingerprint: str, approvals: Approvals | None
    ) -> _Handle:
        fresh = Submission(
            run_id=run_id,
            request=packed,
            heartbeat_seconds=self._heartbeat,
            earlier=[],
            approvals=pack(json.dumps(approvals)) if approvals else None,
        )
        while True:  # until no other client has got there first
            found = await _find(client, _workflow_id(run_id))
            memo = await found.memo() if found else {}
            earlier = list(memo.get("earlier", ()))
            if found is None or found.status not in _STANDING:  # earlier journals will refuse a different task
                submission = replace(fresh, earlier=[*earlier, found.run_id] if found else [])
                if started := await self._start(client, submission, fingerprint):
                    return started
                continue
            if memo.get("fingerprint") != fingerprint:
                raise ConfigError(f"The run_id {run_id!r} belongs to a different task. Give this one its own.")
            handle = client.get_workflow_handle_for(RunWorkflow.run, found.id, run_id=found.run_id)
            if await is_paused(found):
                if not await self._wake(handle, replace(fresh, earlier=earlier)):
                    continue
            elif approvals and found.status == WorkflowExecutionStatus.RUNNING:
                raise ConfigError(f"Run {run_id!r} is in progress. Answer once it has paused.")
            elif approvals:
                await _require_agreement(client, handle, run_id, earlier, approvals)
            return handle

    async def _start(self, client: Client, submission: Submission, fingerprint: str) -> _Handle | None:
        await self.require_worker()
        # Shielded, so that a workflow which did start is one that the caller can cancel.
        with anyio.CancelScope(shield=True), suppress(WorkflowAlreadyStartedError):
            started = await client.start_workflow(
                RunWorkflow.run,
                submission,
                id=_workflow_id(submission.run_id),
                task_queue=self._server.queue,
                id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY,
                task_timeout=timedelta(seconds=min(10, self._heartbeat)),
                memo={"fingerprint": fingerprint, "earlier": submission.earlier},
            )
            return client.get_workflow_handle_for(RunWorkflow.run, started.id, run_id=started.result_run_id)
        return None

    async def _wake(self, handle: _Handle, submission: Submission) -> bool:
        """Resume a paused workflow, and return whether it was still paused."""
        await self.require_worker()
        try:
            await handle.execute_update(RunWorkflow.resume, submission)
        except WorkflowUpdateRPCTimeoutOrCancelledError as error:
            if isinstance(error.__cause__, asyncio.CancelledError):  # the SDK's wrapping of our own cancellation
                raise error.__cause__ from None
            raise GearshiftError(f"No worker took run {submission.run_id!r} up in time. Resume it again.") from None
        except WorkflowUpdateFailedError as error:
            if getattr(error.cause, "type", None) != NOT_PAUSED:
                raise GearshiftError(f"Run {submission.run_id!r} could not be resumed: {error.cause}") from None
            return False
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            return False
        return True

    async def _ending(
        self, client: Client, handle: _Handle, run_id: str, retries: int = _OUTAGE_RETRIES
    ) -> ActivityResult:
        try:
            return await _result_or_pause(client, handle)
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
        return await self._ending(client, handle, run_id, retries - 1)


def _workflow_id(run_id: str) -> str:
    if not run_id.isprintable() or len(run_id.encode()) > _LONGEST_ID:
        raise ConfigError(f"Temporal takes a run_id of up to {_LONGEST_ID} bytes of printable text. Give another.")
    return f"gearshift/{run_id}"


async def _find(client: Client, workflow_id: str) -> WorkflowExecutionDescription | None:
    try:
        return await client.get_workflow_handle(workflow_id).describe()
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
    return None


async def _require_agreement(
    client: Client, handle: _Handle, run_id: str, earlier: list[str], given: Approvals
) -> None:
    """A finished run is not started again, so it is here that answers are compared with those that it had."""
    journal = WorkflowJournal(client, handle, 1, [*earlier, handle.run_id or ""], lambda reason: None)
    ApprovalLog(JournalLog(journal, run_id, await journal.open(run_id))).answer(given)


async def _result_or_pause(client: Client, handle: _Handle) -> ActivityResult:
    ended, wait = asyncio.ensure_future(handle.result()), _FIRST_LOOK_SECONDS
    try:
        while not (await asyncio.wait([ended], timeout=wait))[0]:
            wait = min(1.25 * wait, _LONGEST_LOOK_SECONDS)
            if await is_paused(await handle.describe()) and (ending := (await read_latest(client, handle))[1]):
                return ending
        return ended.result()
    finally:
        if not ended.cancel():
            ended.exception()  # or one that came during a look would be logged as unheeded
