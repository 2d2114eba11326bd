"""A run's result in the journal, which is stored only when no later execution could better it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import anyio

from gearshift.errors import ConfigError, StorageError
from gearshift.journal.log import PAUSED, RESULT, JournalLog
from gearshift.runtime.request import RunRequest
from gearshift.runtime.run import Run
from gearshift.runtime.step import with_items
from gearshift.telemetry.spans import Span
from gearshift.types.output import InvalidOutput
from gearshift.types.result import Result, result_data

_NOTABLE_WRITE_SECONDS = 0.25
"""A stored result cannot hold the time of its own writing. Below this, the one that is returned stays equal to it."""


def stored_result(log: JournalLog, request: RunRequest) -> Result[Any]:
    """The result of a run that has finished before, with its output as the request's type."""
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


async def keep_result(run: Run, log: JournalLog, result: Result[Any], *, starved: bool) -> None:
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
