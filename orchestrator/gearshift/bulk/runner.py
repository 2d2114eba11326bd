"""Does the tasks of a map on this machine, starting just enough of them to keep the models busy."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from gearshift._util.validation import require_count, require_number
from gearshift.models.endpoints import Endpoint
from gearshift.models.health import Target
from gearshift.models.spending import SpendTracker
from gearshift.runtime.request import BulkTerms, RunOptions, RunRequest
from gearshift.runtime.run import Run, enclosing_step
from gearshift.types.model import TIERS
from gearshift.types.result import Result
from gearshift.types.task import Task

_UNSTATED_PLACES = 64
"""The calls to keep in flight at an endpoint whose `concurrency` is not given."""
_SPARE = 0.25
"""The share of an endpoint's places that should be waiting, so that a place is refilled the moment it is free."""
_MOST_RUNNING = 2_048


class LocalRunner:
    def __init__(
        self,
        request: Callable[[Any, RunOptions], RunRequest],
        prepare: Callable[[RunRequest], Awaitable[Run]],
        run: Callable[[RunRequest], Awaitable[Result[Any]]],
        options: RunOptions,
        *,
        usd: float | None,
        concurrency: int | None,
        flex: bool,
    ) -> None:
        if usd is not None:
            require_number("usd", usd)
        if concurrency is not None:
            require_count("concurrency", concurrency)
        self._request, self._prepare, self._run = request, prepare, run
        self._options = options
        self._concurrency = concurrency
        self._bulk = BulkTerms(SpendTracker(usd, caller.run.spend if (caller := enclosing_step.get()) else None), flex)
        self._sample = replace(request("any task", {"run_id": "any", **options}), bulk=self._bulk)
        self._starting = 0
        """Tasks that have yet to reach a model, and so show in no queue."""

    async def open(self, wake: Callable[[], None]) -> None:
        run = self._view = await self._prepare(self._sample)
        tiers = ([each for each in run.roster.own(tier) if run.allows(each)] for tier in TIERS)
        self._tiers = [tier for tier in tiers if tier]
        self._wake = wake
        run.limiters.watchers.add(wake)

    def close(self) -> None:
        self._view.limiters.watchers.discard(self._wake)

    def has_room(self, running: int) -> bool:
        """The busiest tier sets the pace. Tasks that are in their tools leave room for more."""
        if running >= (self._concurrency or _MOST_RUNNING):
            return False
        return all(sum(map(self._room, tier)) > self._starting + self._bulk.spend.waiting for tier in self._tiers)

    def run(self, task: Task, run_id: str | None) -> Awaitable[Result[Any]]:
        self._starting += 1
        return self._do(task, run_id)

    async def _do(self, task: Task, run_id: str | None) -> Result[Any]:
        pending = [task]

        def started() -> None:
            if pending:
                pending.clear()
                self._starting -= 1
                self._wake()

        try:
            options: RunOptions = {**self._options, "run_id": run_id}
            if task.deps is not None:
                options["deps"] = task.deps
            return await self._run(
                replace(self._request(task.input, options), bulk=replace(self._bulk, started=started))
            )
        finally:
            started()

    def _room(self, endpoint: Endpoint) -> float:
        run = self._view
        if run.health[Target(endpoint, run.lane(endpoint))].cool_down.until > run.now():
            return 0
        limiter = run.limiters.of(endpoint)
        places = (self._concurrency or _UNSTATED_PLACES) if limiter.places == math.inf else limiter.places
        spare = math.ceil(_SPARE * places)
        # A queue beside free places means that a limit on the rate is holding calls back.
        free = 0 if limiter.waiting else places - limiter.busy
        return max(0, free + spare - limiter.waiting)
