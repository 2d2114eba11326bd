"""The workflow. It starts one activity, and another after each pause, accepts their journal, and decides nothing else.

Recorded histories must replay against it for good: a change to its commands needs `workflow.patched`.
"""

from __future__ import annotations

from dataclasses import replace
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError

from gearshift_adapters.temporal.payloads import (
    JOURNAL_BYTES,
    JOURNAL_PARTS,
    OUTCOME,
    OUTCOME_BYTES,
    ActivityResult,
    EntryPart,
    Submission,
)

NAME = "gearshift.run"
SUPERSEDED, FULL, FAILED, NOT_PAUSED = "Superseded", "JournalFull", "RunFailed", "NotPaused"
PAUSED = "paused"
"""The key in a workflow's memo that says whether it is waiting to be resumed."""
ATTEMPTS = 20
"""Only the loss of a worker uses one. The bound stops a task that kills its workers from doing so for ever."""


@workflow.defn(name=NAME, sandboxed=False)
class RunWorkflow:
    """A run's workflow. Its journal is the accepted `record` updates in its history, so it keeps only their totals."""

    def __init__(self) -> None:
        self._attempt = self._parts = self._bytes = 0
        self._next: Submission | None = None
        self._paused = False

    @workflow.run
    async def run(self, submission: Submission) -> ActivityResult:
        while (ending := await self._execute(submission)).paused:
            self._set_paused(True)
            await workflow.wait_condition(lambda: not self._paused)
            assert self._next
            submission = replace(self._next, attempts_before=submission.attempts_before + ATTEMPTS)
        if ending.unfinished is not None:
            raise ApplicationError(ending.unfinished, ending, type=FAILED, non_retryable=True)
        return ending

    @workflow.update
    def resume(self, submission: Submission) -> None:
        self._next = submission
        self._parts += 1
        self._bytes += 2 * len(submission.request)
        self._set_paused(False)

    @resume.validator
    def _require_paused(self, submission: Submission) -> None:
        if not self._paused:
            raise ApplicationError("The run is not paused.", type=NOT_PAUSED)

    def _set_paused(self, paused: bool) -> None:
        self._paused = paused
        workflow.upsert_memo({PAUSED: paused})

    async def _execute(self, submission: Submission) -> ActivityResult:
        ending: ActivityResult = await workflow.execute_activity(
            NAME,
            submission,
            result_type=ActivityResult,
            start_to_close_timeout=timedelta(days=365),
            heartbeat_timeout=timedelta(seconds=submission.heartbeat_seconds),
            retry_policy=RetryPolicy(maximum_attempts=ATTEMPTS, maximum_interval=timedelta(seconds=5)),
        )
        return ending

    @workflow.update
    def record(self, part: EntryPart) -> None:
        self._attempt = part.attempt
        self._parts += 1
        self._bytes += len(part.data)

    @record.validator
    def _admit(self, part: EntryPart) -> None:
        if part.attempt < self._attempt:
            raise ApplicationError(f"Attempt {self._attempt} has taken the run over.", type=SUPERSEDED)
        size = self._bytes + len(part.data)
        if part.key == OUTCOME:
            full = size > JOURNAL_BYTES + OUTCOME_BYTES
        else:
            full = part.count > 0 and (size > JOURNAL_BYTES or self._parts >= JOURNAL_PARTS)
        if full:
            raise ApplicationError("The history is full.", type=FULL)
