"""A run's journal, kept in its workflow's history."""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from temporalio.client import (
    Client,
    WorkflowHandle,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.service import RPCError, RPCStatusCode

from gearshift import StorageError
from gearshift.internal import RESULT
from gearshift_adapters.temporal.payloads import (
    JOURNAL_BYTES,
    JOURNAL_PARTS,
    OUTCOME,
    ActivityResult,
    EntryPart,
    Submission,
    join,
    pack,
    require_readable,
    split,
    unpack,
)
from gearshift_adapters.temporal.workflow import FULL, RunWorkflow


async def read_entries(client: Client, workflow_id: str, execution: str | None) -> dict[str, str]:
    """One execution's packed entries. They are read from the server, so no worker need be up."""
    parts: list[EntryPart] = []
    async for event in client.get_workflow_handle(workflow_id, run_id=execution).fetch_history_events(page_size=200):
        if event.HasField("workflow_execution_update_accepted_event_attributes"):
            update = event.workflow_execution_update_accepted_event_attributes.accepted_request.input
            if update.name == "record":
                parts += await client.data_converter.decode(update.args.payloads, [EntryPart])
    return join(parts)


async def read_latest(client: Client, handle: WorkflowHandle[Any, Any]) -> tuple[Submission, ActivityResult | None]:
    """What an execution was last asked to do, and what the last activity to end returned."""
    asked, returned = [], []
    async for event in handle.fetch_history_events(page_size=200):
        if event.HasField("workflow_execution_started_event_attributes"):
            asked = list(event.workflow_execution_started_event_attributes.input.payloads)
        elif event.HasField("activity_task_scheduled_event_attributes"):
            asked = list(event.activity_task_scheduled_event_attributes.input.payloads)
        elif event.HasField("activity_task_completed_event_attributes"):
            returned = list(event.activity_task_completed_event_attributes.result.payloads)
    [submission] = await client.data_converter.decode(asked, [Submission])
    require_readable(submission.version)
    return submission, (await client.data_converter.decode(returned, [ActivityResult]))[0] if returned else None


class WorkflowJournal:
    """The `Journal` of one attempt at one run. Every write is an update that the workflow has accepted.

    An attempt announces itself before it reads, and the workflow then refuses older ones. So whatever an older attempt
    has started is in what this one reads, and it can start nothing more. `on_lost` is called when this attempt is the
    one refused, or cannot tell whether it was.
    """

    def __init__(
        self,
        client: Client,
        handle: WorkflowHandle[Any, Any],
        attempt: int,
        earlier: list[str],
        on_lost: Callable[[str], None],
    ) -> None:
        self._client = client
        self._handle = handle
        self._attempt = attempt
        self._earlier = earlier
        self._on_lost = on_lost
        self.result: str | None = None
        """The entry that the core writes when a run is finished for good."""

    async def open(self, run_id: str) -> Mapping[str, str]:
        executions: list[str | None] = [*self._earlier]
        if self._attempt > 1:
            await self._record(EntryPart(attempt=self._attempt))
            executions.append(self._handle.run_id)
        entries: dict[str, str] = {}
        for execution in executions:
            try:
                entries |= await read_entries(self._client, self._handle.id, execution)
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    self._lose(error)
                raise StorageError(
                    f"Temporal no longer keeps the start of run {run_id!r}, so resuming it could repeat an effect. "
                    "Give it a new run_id to start again."
                ) from None
        entries = {key: unpack(packed) for key, packed in entries.items() if key != OUTCOME}
        self.result = entries.get(RESULT)
        return entries

    async def append(self, run_id: str, key: str, entry: str) -> None:
        await self.write(key, pack(entry))
        if key == RESULT:
            self.result = entry

    async def close(self, run_id: str) -> None:
        """An attempt holds its run until a later one announces itself."""

    async def write(self, key: str, packed: str) -> None:
        if len(packed) > JOURNAL_BYTES:
            raise StorageError(
                f"An entry of the journal is over {JOURNAL_BYTES // 10**6} MB compressed, which is too large for "
                "Temporal. Have tools store large data elsewhere, and return where it is."
            )
        for part in split(self._attempt, key, packed):
            await self._record(part)

    async def _record(self, part: EntryPart) -> None:
        try:
            await self._handle.execute_update(RunWorkflow.record, part)
        except WorkflowUpdateFailedError as error:
            if getattr(error.cause, "type", None) != FULL:
                self._lose(error.cause)
            raise StorageError(
                f"The run's journal has filled its workflow ({JOURNAL_PARTS:,} entries or {JOURNAL_BYTES // 10**6} MB "
                "compressed). Submit it again with the same run_id, and it goes on in a new one."
            ) from None
        except (RPCError, WorkflowUpdateRPCTimeoutOrCancelledError) as error:
            if isinstance(error.__cause__, CancelledError):  # the SDK's wrapping of our own cancellation
                raise error.__cause__ from None
            self._lose(error)

    def _lose(self, cause: BaseException) -> NoReturn:
        reason = f"Attempt {self._attempt} can no longer write to its journal: {cause}"
        self._on_lost(reason)
        raise StorageError(reason) from None
