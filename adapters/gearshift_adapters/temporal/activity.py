"""The activity: one attempt at one run, on this worker's orchestrator."""

from __future__ import annotations

import asyncio
import json
import logging
from contextlib import suppress
from typing import Any

import anyio
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from gearshift import ConfigError, GearshiftError, Orchestrator, Result, StorageError, Task
from gearshift_adapters.temporal.journal import WorkflowJournal
from gearshift_adapters.temporal.outcome import error_named, pack_outcome
from gearshift_adapters.temporal.payloads import (
    OUTCOME,
    PART_BYTES,
    ActivityResult,
    Submission,
    require_readable,
    unpack,
)
from gearshift_adapters.temporal.request import NamedObjects, RemoteRequest
from gearshift_adapters.temporal.workflow import SUPERSEDED

_BEATS = 10
"""Heartbeats in each timeout. Their replies are also how an attempt hears that it is cancelled."""
_SUMMARY_CHARACTERS = 500


class ActivityAttempt:
    """One attempt at the activity. It succeeds however the run ends, and is retried only when it is cut off."""

    def __init__(self, agent: Orchestrator, registered: NamedObjects, submission: Submission) -> None:
        info, client = activity.info(), activity.client()
        assert info.workflow_id
        handle = client.get_workflow_handle(info.workflow_id, run_id=info.workflow_run_id)
        attempt = submission.attempts_before + info.attempt
        self._agent = agent
        self._registered = registered
        self._submission = submission
        self._journal = WorkflowJournal(client, handle, attempt, submission.earlier, self._lose)
        self._lost: str | None = None
        self._ending: ActivityResult | None = None

    async def execute(self) -> ActivityResult:
        # The run is a child task, so the SDK's one `Task.cancel` reaches it as a cancel scope's, which honours shields.
        with suppress(asyncio.CancelledError):
            async with anyio.create_task_group() as group:
                self._scope = group.cancel_scope
                group.start_soon(self._work)
                while True:
                    activity.heartbeat()
                    await anyio.sleep(self._submission.heartbeat_seconds / _BEATS)
        if self._lost or self._ending is None:
            reason = self._lost or "The run was cancelled, or its worker was told to stop."
            raise ApplicationError(reason, type=SUPERSEDED, category=ApplicationErrorCategory.BENIGN)
        return self._ending

    def _lose(self, reason: str) -> None:
        self._lost = reason
        self._scope.cancel()

    async def _work(self) -> None:
        result, error = await self._outcome()
        stored = self._journal.result
        text = json.loads(stored)["text"] if stored else None
        packed, error = await anyio.to_thread.run_sync(pack_outcome, result, error, text)
        in_parts = len(packed) > PART_BYTES
        if in_parts:
            try:
                await self._journal.write(OUTCOME, packed)
            except StorageError as failure:
                (packed, error), in_parts = pack_outcome(None, failure, None), False
        unfinished = None
        if error or not stored:
            unfinished = (
                str(error or (result and result.reason))[:_SUMMARY_CHARACTERS].encode(errors="replace").decode()
            )
        # A resumption that was refused before it began, as for a wrong id, leaves the run as it was.
        refused = result is None and isinstance(error, ConfigError) and self._submission.attempts_before > 0
        paused = refused or bool(result and result.pending and not error)
        self._ending = ActivityResult(unfinished=unfinished, outcome=None if in_parts else packed, paused=paused)
        self._scope.cancel()

    async def _outcome(self) -> tuple[Result[Any] | None, GearshiftError | None]:
        try:
            result = await self._run()
        except GearshiftError as error:
            return error.result, error
        except Exception as error:  # its text could hold anything, so it stays out of the history
            logging.getLogger("gearshift").exception("Run %r raised.", self._submission.run_id)
            return None, error_named(type(error).__name__, "")
        if result.error is not None:
            failure = error_named(result.error, result.reason or "")
            result.reason = str(failure)
            return result, failure
        return result, None

    async def _run(self) -> Result[Any]:
        require_readable(self._submission.version)
        request, run_id = RemoteRequest.unpacked(self._submission.request), self._submission.run_id
        task, output, options = self._registered.arguments(request)
        options["journal"] = self._journal
        if approvals := self._submission.approvals:
            again: Any = {name: each for name, each in options.items() if name != "history"}
            return await self._agent.resume(run_id, json.loads(unpack(approvals)), output=output, **again)
        if request.flex is None:
            options["run_id"] = run_id
            return await self._agent.run(task, output=output, **options)
        # A map of one, so that it gives way to interactive runs and may take the flex lane.
        async with self._agent.map([Task(run_id, task)], output=output, flex=request.flex, **options) as results:
            return await anext(results)
