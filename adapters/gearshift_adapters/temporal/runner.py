"""The tasks of a map, done on the workers."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from os import urandom
from typing import Any

from gearshift import ConfigError, GearshiftError, Result, Task
from gearshift.internal import never_ran, require_count, require_number
from gearshift_adapters.temporal.request import RemoteRequest
from gearshift_adapters.temporal.submitter import Submitter


class RemoteRunner:
    """The `TaskRunner` of a remote map. Workers share no money, so each task's cap is set aside as it starts."""

    def __init__(
        self,
        submitter: Submitter,
        output: Any,
        options: Mapping[str, Any],
        *,
        usd: float | None,
        concurrency: int,
        flex: bool,
    ) -> None:
        require_count("concurrency", concurrency)
        budget = RemoteRequest.of("any task", output, options).budget
        self._each = self._left = 0.0
        if usd is not None:
            require_number("usd", usd)
            if budget is None or budget.usd is None or budget.usd > usd:
                raise ConfigError(
                    "Across workers, a cap on all the tasks needs a smaller one on each. "
                    "Give budget=Budget(usd=...) too, or --usd."
                )
            self._each, self._left = budget.usd, usd + 1e-12
        self._submitter = submitter
        self._output = output
        self._options = options
        self._concurrency = concurrency
        self._flex = flex

    async def open(self, wake: Callable[[], None]) -> None:
        await self._submitter.require_worker()

    async def aclose(self) -> None:
        """Nothing is held: each run cancels its own workflow."""

    def has_room(self, running: int) -> bool:
        return running < self._concurrency and self._left >= self._each

    def run(self, task: Task, run_id: str | None) -> Awaitable[Result[Any]]:
        affordable = self._left >= self._each
        self._left -= self._each * affordable
        run_id = run_id or urandom(8).hex()
        return self._do(task, run_id) if affordable else self._skip(run_id)

    def has_own_key(self, task: Task) -> bool:
        """Whether it might: a worker's keys are unknown here, but only `deps` could tell one task's from another's."""
        return task.deps is not None

    def may_repeat(self, failed: Result[Any], run_id: str | None) -> bool:
        return run_id is not None or not (failed.effects or failed.cost.usd)

    async def _do(self, task: Task, run_id: str) -> Result[Any]:
        options = self._options if task.deps is None else {**self._options, "deps": task.deps}
        result = None
        try:
            request = replace(RemoteRequest.of(task.input, self._output, options), flex=self._flex)
            result = await self._submitter.run(request, self._output, run_id)
        except GearshiftError as error:
            result = error.result or (never_ran(run_id, error) if isinstance(error, ConfigError) else None)
            raise
        finally:
            if self._each and result and (usd := result.trace.cost.usd) is not None:  # or it may have spent all it had
                self._left += self._each - usd
        return result

    async def _skip(self, run_id: str) -> Result[Any]:
        result = never_ran(run_id, GearshiftError("What is left of the map's usd would not cover this task's budget."))
        result.status = "limit"
        return result
