"""What a job does when its provider fails: it pauses for an outage, and stops for what no wait will mend."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import anyio

from gearshift.bulk.task_runner import TaskRunner
from gearshift.errors import ACCOUNT_FAULTS, KEY_FAULTS, CheckError, GearshiftError, ModelError
from gearshift.telemetry.log import warn
from gearshift.telemetry.spans import Span
from gearshift.types.result import Result
from gearshift.types.task import Task

STREAK = 3
"""Tasks that the provider must fail in a row before it is blamed, and not they."""
_NO_SUCH_MODEL = 404
_FIRST_WAIT, _LONGEST_WAIT = 1.0, 30.0
_MINUTES, _MINUTES_AT_THE_END = 60, 15
"""The longest pause. With no new task to try, an outage cannot be told from a few tasks that always fail."""
_MOST_RECOVERIES = 2
_STALL = 4
"""A silence this many times as long as any that a job's answers began with is the provider's."""
_BROKEN_CHECKS = 20
"""Tasks whose check must raise, with none ok, before the job stops paying for answers that it cannot judge."""


@dataclass(slots=True, eq=False)
class MapItem:
    """One task of a map, over all its tries."""

    task: Task
    run_id: str | None
    started: float = 0.0
    ended: float = 0.0
    result: Result[Any] | None = None
    in_outage: bool = False
    """The provider has been blamed for its latest failure."""
    recoveries: int = 0
    """How many times it has been done again after an outage."""


class OutageWatch:
    """The tasks that a provider has failed, held back until it is known whose fault that was.

    If a task that starts later is answered, a held one had trouble of its own, and is reported. If failures run on
    instead, the job pauses and tries a task or two now and then. Once one is answered, those held are done again.
    """

    def __init__(self, report: Callable[[Result[Any]], None], tell: Callable[[str], object]) -> None:
        self.error: GearshiftError | None = None
        """Why the job has stopped."""
        self.again: deque[MapItem] = deque()
        """Tasks to do again, before any new one."""
        self.held: deque[MapItem] = deque()
        self.tasks_remain = True
        self.next_try = math.inf
        self._yield = report
        self._tell = tell
        self._streak: deque[ModelError] = deque(maxlen=STREAK)
        self._paused_at = self._wait = 0.0
        self._minutes = _MINUTES
        self._slowest_start: float | None = None
        self._any_ok, self._check_errors = False, 0

    @property
    def paused(self) -> bool:
        return self.next_try < math.inf

    def ended(self, item: MapItem, error: Exception | None, runner: TaskRunner) -> None:
        """Report the task, or hold it. What befalls a task's own key says nothing of the others."""
        assert item.result
        self._watch_checks(item.result, error)
        failure = self._failure(item.result, error)
        if failure is None or (failure.fault in KEY_FAULTS and runner.has_own_key(item.task)):
            if _was_answered(item):
                self._answered(item)
            self._report(item)
            return
        if not self.error and item.recoveries < _MOST_RECOVERIES and runner.may_repeat(item.result, item.run_id):
            self.held.append(item)
        else:
            self._report(item)
        if item.recoveries and failure.retryable:  # it may have been its own trouble all along
            return
        self._streak.append(failure)
        if len(self._streak) == STREAK and not self.error:
            self._blame_provider(failure)

    def try_again(self) -> None:
        """Let one held task try the provider again, or stop the job if the pause has lasted too long."""
        now = anyio.current_time()
        if now - self._paused_at >= 60 * self._minutes:
            self._stop(f"no model has answered for {self._minutes} minutes", self._streak[-1])
            return
        self._wait = min(2 * self._wait, _LONGEST_WAIT)
        self.next_try = now + self._wait
        if self.held and not self.again:
            self.again.append(self.held.popleft())

    def settle(self) -> None:
        """Decide on the held tasks now, since nothing is running that could show whose fault they were."""
        while self.held:
            self._judge(self.held.popleft())

    def _failure(self, result: Result[Any], error: Exception | None) -> ModelError | None:
        """The provider's failure that ended a task, if one did.

        Cut and silent replies may be billed, so they count only while a pause can spare other tasks.
        """
        failure = _provider_error(result, error)
        if not self.tasks_remain:
            return None if failure and failure.fault == "incomplete" else failure
        if failure or result.status != "deadline" or self._slowest_start is None or not (calls := _calls(result)):
            return failure
        silent = all(span.first_token is None for span in calls)
        if silent and max(span.seconds for span in calls) > _STALL * self._slowest_start:
            name = calls[0].name
            return ModelError(f"{name} said nothing until the deadline.", fault="timeout", model=name)
        return None

    def _watch_checks(self, result: Result[Any], error: Exception | None) -> None:
        self._any_ok |= result.status == "ok"
        self._check_errors += isinstance(error, CheckError)
        if self._check_errors == _BROKEN_CHECKS and not (self._any_ok or self.error):
            self._stop("no task can be judged", CheckError(str(error)))

    def _report(self, item: MapItem) -> None:
        assert item.result
        self._yield(item.result)

    def _answered(self, item: MapItem) -> None:
        assert item.result
        starts = [span.first_token or 0.0 for span in _calls(item.result)]
        self._slowest_start = max(self._slowest_start or 0.0, *starts)
        self._streak.clear()
        if self.paused:
            self.next_try = math.inf
            self._tell("The models are answering again.")
        while self.held and self.held[0].ended <= item.started:
            self._judge(self.held.popleft())

    def _judge(self, item: MapItem) -> None:
        if item.in_outage:
            item.in_outage, item.recoveries = False, item.recoveries + 1
            self.again.append(item)
        else:
            self._report(item)

    def _blame_provider(self, failure: ModelError) -> None:
        if not any(each.retryable for each in self._streak):
            self._stop("no task can be done", failure)
            return
        for item in self.held:
            item.in_outage = True
        if not self.paused:
            self._paused_at, self._wait = anyio.current_time(), _FIRST_WAIT
            self.next_try = self._paused_at + _FIRST_WAIT
            self._minutes = _MINUTES if self.tasks_remain else _MINUTES_AT_THE_END
            warn("job.paused", fault=failure.fault, reason=str(failure))
            self._tell(f"Paused until a model answers, for up to {self._minutes} minutes. {failure}")

    def _stop(self, why: str, cause: ModelError | CheckError) -> None:
        text = f"The job has stopped, because {why}. {cause} Once that is mended, run it again."
        if isinstance(cause, ModelError):
            self.error = ModelError(text, fault=cause.fault, model=cause.model, status=cause.status)
        else:
            self.error = CheckError(text)
        warn("job.stopped", fault=getattr(cause, "fault", "check"), reason=str(cause))
        self.next_try = math.inf
        for waiting in (self.again, self.held):
            while waiting:
                self._report(waiting.popleft())


def _provider_error(result: Result[Any], error: Exception | None) -> ModelError | None:
    """The provider's failure that ended a run, also where the run went on to meet its deadline or fail a step."""
    if not isinstance(error, ModelError):
        if error or result.final or result.status not in ("deadline", "partial"):
            return None
        calls = [span for span in _calls(result) if span.status != "cancelled"]
        last = max(calls, key=lambda span: span.end, default=None)
        if last is None or "fault" not in last.attributes:
            return None
        fault = last.attributes["fault"]
        error = ModelError(f"{last.name} failed ({fault}).", fault=fault, model=last.name)
    return error if error.retryable or error.fault in ACCOUNT_FAULTS or error.status == _NO_SUCH_MODEL else None


def _was_answered(item: MapItem) -> bool:
    """Whether a model answered it just now. A result that came faster than its run took is a stored one."""
    assert item.result
    stored = item.ended - item.started < item.result.trace.spans[0].seconds - 1e-3
    return not stored and any(span.status == "ok" for span in _calls(item.result))


def _calls(result: Result[Any]) -> list[Span]:
    return [span for span in result.trace.spans if span.kind == "model"]
