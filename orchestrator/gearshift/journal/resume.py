"""The start and end of a journalled run: is it the same task, has it finished, and may it be stored as finished?"""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict
from typing import Any

import anyio

from gearshift.errors import ConfigError, StorageError
from gearshift.journal.keys import digest, outline
from gearshift.journal.log import FORMAT, HEADER, RESULT, JournalLog
from gearshift.runtime.request import RunRequest
from gearshift.runtime.run import Run
from gearshift.types.journal import Journal
from gearshift.types.output import InvalidOutput
from gearshift.types.plan import Plan
from gearshift.types.result import Result, result_data

_TITLE_CHARACTERS = 200


@asynccontextmanager
async def holding(journal: Journal, request: RunRequest) -> AsyncIterator[JournalLog]:
    entries = await journal.open(request.run_id)
    log = None
    try:
        log, task = JournalLog(journal, request.run_id, entries), _fingerprint(request)
        if not entries:
            log.write(HEADER, {"format": FORMAT, "task": request.task.text[:_TITLE_CHARACTERS], "fingerprint": task})
        with log.reading():
            if entries and log.header["fingerprint"] != task:
                raise ConfigError(
                    f"Run {request.run_id!r} was started with a different task, history, plan or output type. "
                    "Repeat that call to resume it, or give another run_id."
                )
        del entries
        yield log
    finally:
        with anyio.CancelScope(shield=True):
            await (log.close() if log else journal.close(request.run_id))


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
    """Store the result, unless more time, more money or a model that works could better it."""
    if final := result.status == "ok" or not (result.status == "deadline" or starved):
        # The model's own text is kept too, since a type's validators need not accept what it dumps.
        attempts = (attempt for state in run.steps.values() for attempt in state.attempts if attempt.valid)
        typed = run.request.output.schema is not None
        text = next((each.text for each in attempts if typed and each.value is result.output), None)
        data = result_data(result, exclude={"timing", "cost", "final"})
        log.write(RESULT, {"result": data, "text": text})
    try:
        with anyio.CancelScope(shield=True):
            await log.flush()
    except StorageError as error:
        error.result = result
        raise
    result.final = final


def _fingerprint(request: RunRequest) -> str:
    messages = [
        [each.role, each.text, [asdict(image) for image in each.images], [call.arguments for call in each.calls]]
        for each in (*request.history, request.task)
    ]
    plan = list(map(outline, request.plan.steps)) if isinstance(request.plan, Plan) else None
    return digest([messages, request.output.schema, plan])
