"""The start and end of a journalled run: is it the same task, has it finished, and may it be stored as finished?"""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, replace
from typing import Any

import anyio

from gearshift.errors import ConfigError, StorageError
from gearshift.journal.keys import digest, outline
from gearshift.journal.log import FORMAT, GRACE_SECONDS, HEADER, PAUSED, RESULT, JournalLog
from gearshift.journal.request import request_data
from gearshift.runtime.config import AgentConfig
from gearshift.runtime.request import RunRequest
from gearshift.runtime.run import Run
from gearshift.runtime.step import with_items
from gearshift.telemetry.spans import Span
from gearshift.types.journal import Journal
from gearshift.types.output import InvalidOutput
from gearshift.types.plan import Plan
from gearshift.types.result import Result, result_data

_TITLE_CHARACTERS = 200
_NOTABLE_WRITE_SECONDS = 0.25
"""A stored result cannot hold the time of its own writing. Below this, the one that is returned stays equal to it."""


class JournalHolds:
    """An orchestrator's open journals. One that is slow to take a run's last facts is let go of in the background."""

    def __init__(self) -> None:
        self._closing: dict[asyncio.Task[None], str] = {}

    @asynccontextmanager
    async def hold(self, journal: Journal, run_id: str, deadline: float) -> AsyncIterator[JournalLog | None]:
        """Gives None if the journal could not be opened by `deadline`."""
        entries = log = None
        with anyio.CancelScope(deadline=max(deadline, anyio.current_time() + GRACE_SECONDS)):
            await self.settle(run_id)
            entries = await journal.open(run_id)
        if entries is None:
            yield None
            return
        try:
            log = JournalLog(journal, run_id, entries)
            log.deadline = deadline
            del entries
            yield log
        finally:
            with anyio.CancelScope(shield=True):
                if log and not await log.wait_for_writes():
                    task = asyncio.create_task(log.close())
                    self._closing[task] = run_id
                    task.add_done_callback(self._closing.pop)
                else:
                    await (log.close() if log else journal.close(run_id))

    async def settle(self, run_id: str | None = None) -> None:
        """Wait until this run, or every run, that was left to close in the background has closed."""
        loop = asyncio.get_running_loop()
        if tasks := [
            task for task, id in list(self._closing.items()) if task.get_loop() is loop and run_id in (None, id)
        ]:
            await asyncio.wait(tasks)


def keep_request(log: JournalLog, request: RunRequest, config: AgentConfig) -> None:
    """Write the header of a new run. An older one must have the same task, and takes the other options anew."""
    task, deps = _fingerprint(request), request.deps_digest
    if log.header:
        _require_same_task(log, request, task)
    if log.result is not None:
        return
    header = {"format": FORMAT, "task": request.task.text[:_TITLE_CHARACTERS], "fingerprint": task}
    header["request"] = request_data(request, config)
    if not log.header:
        log.write(HEADER, header | {"deps": deps} if deps else header)
    elif _options(header) != _options(log.header):
        log.mark(HEADER, log.header | header)


def _options(header: dict[str, Any]) -> str:
    return json.dumps({name: each for name, each in header.get("request", {}).items() if name != "messages"})


def _require_same_task(log: JournalLog, request: RunRequest, task: str) -> None:
    deps = request.deps_digest
    with log.reading():
        if log.header["fingerprint"] != task:
            raise ConfigError(
                f"Run {request.run_id!r} was started with a different task, history, plan or output type. "
                "Repeat that call to resume it, or give another run_id."
            )
        if deps and log.header.get("deps", deps) != deps:
            raise ConfigError(
                f"Run {request.run_id!r} was started with different deps or instructions. Give the same ones to resume "
                "it, or give this map a run_id of its own."
            )


def stored_result(log: JournalLog, request: RunRequest) -> Result[Any]:
    with log.reading():
        result, text = Result[Any].model_validate(log.result["result"]), log.result["text"]
    result.final = True
    with suppress(InvalidOutput):  # an earlier release may have taken text that would now be asked for again
        if text is not None:
            result.output = request.output.parse(text)
            return result
    try:
        if result.output is not None:
            result.output = request.output.convert(result.output)
    except InvalidOutput as error:
        raise ConfigError(
            f"The stored answer of run {request.run_id!r} no longer fits its output type: {error} Give another run_id."
        ) from None
    return result


async def finish(run: Run, log: JournalLog, result: Result[Any], *, starved: bool) -> None:
    """Store the result, unless an approval, more time, more money or a model that works could better it."""
    if result.pending:
        log.mark(PAUSED, list(map(asdict, result.pending)))
    if final := result.status == "ok" or not (result.status in ("deadline", "paused") or starved):
        # The model's own text is kept too, since a type's validators need not accept what it dumps.
        attempts = (attempt for state in with_items(run.steps.values()) for attempt in state.attempts if attempt.valid)
        typed = run.request.output.schema is not None
        text = next((each.text for each in attempts if typed and each.value is result.output), None)
        data = result_data(result, exclude={"timing", "cost", "final"})
        log.write(RESULT, {"result": data, "text": text})
    started = run.recorder.elapsed()
    with anyio.CancelScope(shield=True):
        written = await log.wait_for_writes()
    if (ended := run.recorder.elapsed()) - started >= _NOTABLE_WRITE_SECONDS:
        whole, *rest = result.trace.spans
        spans = [replace(whole, end=ended), *rest, Span(len(rest) + 1, whole.id, "wait", "journal", started, ended)]
        result.trace = replace(result.trace, spans=spans)
    try:
        log.require_working()
    except StorageError as error:
        error.result = result
        run.log.write("journal.failed", None, failure=True, reason=str(error))
        raise
    if not written:
        run.notice("journal", "The journal is busy, so the end of this run is being written in the background.")
    result.final = final and written


def _fingerprint(request: RunRequest) -> str:
    messages = [
        [each.role, each.text, list(map(asdict, each.attachments)), [call.arguments for call in each.calls]]
        for each in (*request.history, request.task)
    ]
    plan = list(map(outline, request.plan.steps)) if isinstance(request.plan, Plan) else None
    return digest([messages, request.output.schema, plan])
