"""The tasks of a map on this machine, of which just enough are started to keep the models busy."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

import anyio

from gearshift._util.validation import require_count, require_number
from gearshift.bulk.deps import deps_digest
from gearshift.bulk.head_start import HeadStart
from gearshift.bulk.ledger import JobLedger
from gearshift.engine.engine import Engine
from gearshift.errors import ConfigError
from gearshift.models.endpoints import Endpoint
from gearshift.models.health import Target
from gearshift.models.spending import Account, SpendTracker
from gearshift.runtime.nesting import caller_of
from gearshift.runtime.request import BulkTerms, RunOptions, RunRequest, TaskInput
from gearshift.runtime.run import Run
from gearshift.types.model import TIERS
from gearshift.types.result import Result
from gearshift.types.task import Task

_UNSTATED_PLACES = 64
"""The calls to keep in flight at an endpoint whose `concurrency` is not given."""
_SPARE = 0.25
"""The share of an endpoint's places that should be waiting, so that a place is refilled the moment it is free."""
_MOST_RUNNING = 2_048


class MapOptions(RunOptions, total=False):
    """The options of `Orchestrator.map`, apart from `output`."""

    usd: float | None
    job_usd: float | None
    retry_failed: bool
    concurrency: int | None
    flex: bool


class LocalRunner:
    """The `TaskRunner` of `Orchestrator.map`."""

    def __init__(
        self,
        engine: Engine,
        output: Any,
        options: RunOptions,
        *,
        usd: float | None,
        job_usd: float | None,
        retry_failed: bool,
        concurrency: int | None,
        flex: bool,
    ) -> None:
        for name, cap in (("usd", usd), ("job_usd", job_usd)):
            if cap is not None:
                require_number(name, cap)
        if concurrency is not None:
            require_count("concurrency", concurrency)
        self._engine = engine
        self._output = output
        self._concurrency = concurrency
        self._most_running = concurrency or _MOST_RUNNING
        self._bulk = BulkTerms(flex)
        self._usd = math.inf if usd is None else usd
        self._job, self._job_usd = options.get("run_id"), job_usd
        self._retry_failed = retry_failed
        self._ledger: JobLedger | None = None
        self._callers = caller.run.spend if (caller := caller_of(options.get("parent"))) else None
        self._spend = SpendTracker(min(self._usd, math.inf if job_usd is None else job_usd), self._callers, Account())
        self._sample = self._request("any task", {"run_id": "any", **options})
        if job_usd is not None and not (self._job and self._sample.journal):
            raise ConfigError("job_usd is kept in the journal. Give the orchestrator a state folder, and map a run_id.")
        self._options: RunOptions = {**options, "tools": list(self._sample.tools.values())}
        unnamed = self._sample.journal and options.get("run_id") is None
        self._instructions = self._sample.instructions if unnamed else ""
        self._deps_digest = self._digest(options.get("deps") if unnamed else None)
        """Taken before any tool can change them. A map with a `run_id` is known by that, whatever its own deps."""
        self._starting = 0
        """Tasks that have yet to reach a model, and so show in no queue."""

    async def open(self, wake: Callable[[], None]) -> None:
        await self._engine.warm()
        models = self._models = (await self._engine.preview(self._sample)).models
        tiers = ([each for each in models.pool.own(tier) if each in models.allowed] for tier in TIERS)
        self._tiers = [tier for tier in tiers if tier]
        if self._job_usd is not None and self._job and self._sample.journal:
            ledger = self._ledger = await JobLedger.open(self._sample.journal, self._job, self._job_usd)
            self._spend = SpendTracker(min(self._usd, max(0.0, self._job_usd - ledger.earlier)), self._callers, ledger)
        if any(callable(each.model.api_key) for each in models.allowed):  # each key has queues that are not seen here
            self._most_running = self._concurrency or _UNSTATED_PLACES
        self._wake = wake
        if self._sample.budget.seconds is not None and self._spend.left < math.inf:
            self._spend.accounts[-1].on_change = partial(asyncio.get_running_loop().call_soon_threadsafe, wake)
        self._head_start = HeadStart(self._engine, wake, remote=any(each.profile.hedged for each in models.allowed))
        models.limiters.watchers.add(wake)

    async def aclose(self) -> None:
        self._models.limiters.watchers.discard(self._wake)
        self._head_start.close()
        if self._ledger:
            await self._ledger.close()

    def has_room(self, running: int) -> bool:
        """Whether to start another task. The busiest tier sets the pace, and tasks in their tools leave room."""
        if running >= self._most_running or self._head_start.holds_back(running):
            return False
        if self._sample.budget.seconds is not None and not self._spend.covers(running + 1):
            return False  # its deadline would run while it waited for money
        return all(sum(map(self._room, tier)) > self._starting + self._spend.waiting for tier in self._tiers)

    def run(self, task: Task, run_id: str | None) -> Awaitable[Result[Any]]:
        self._starting += 1
        return self._do(task, run_id)

    def has_own_key(self, task: Task) -> bool:
        return task.deps is not None and any(callable(each.model.api_key) for each in self._models.allowed)

    def may_repeat(self, failed: Result[Any], run_id: str | None) -> bool:
        if run_id and self._sample.journal:
            return True
        return not failed.effects and (self._sample.budget.usd is None or not failed.cost.usd)

    async def _do(self, task: Task, run_id: str | None) -> Result[Any]:
        starting = True

        def started(run: Run | None = None) -> None:
            nonlocal starting
            if run and not self._head_start.over:
                run.recorder.observers.append(self._head_start.observe)
            if starting:
                starting = False
                self._starting -= 1
                self._wake()

        try:
            options: RunOptions = {**self._options, "run_id": run_id}
            if task.deps is not None:
                options["deps"] = task.deps
            request = self._request(task.input, options)
            digest = self._digest(task.deps) if request.journal and task.deps is not None else self._deps_digest
            request = replace(request, on_start=started, deps_digest=digest)
            result, number = await self._engine.run(request), 1
            while starting and result.final and result.status != "ok":  # a failure that an earlier pass stored
                request = replace(request, run_id=f"{run_id}/try {(number := number + 1)}")
                if not (self._retry_failed or await _has_begun(request)):
                    break
                result = await self._engine.run(request)
            return result
        finally:
            started()

    def _digest(self, deps: Any) -> str:
        """What tells a task from that of another map with the same id and text."""
        return deps_digest((deps, self._instructions) if self._instructions else deps)

    def _request(self, task: TaskInput, options: RunOptions) -> RunRequest:
        return replace(
            RunRequest.of(self._engine.config, task, self._output, options), bulk=self._bulk, spend=self._spend
        )

    def _room(self, endpoint: Endpoint) -> float:
        """How many more calls an endpoint should be given now."""
        models = self._models
        if models.health[Target(endpoint, models.lane(endpoint))].cool_down.until > models.run.now():
            return 0
        limiter = models.limiters.of(endpoint)
        places = (self._concurrency or _UNSTATED_PLACES) if limiter.places == math.inf else limiter.places
        spare = math.ceil(_SPARE * places)
        # A queue beside free places means that a limit on the rate is holding calls back.
        free = 0 if limiter.waiting else places - limiter.busy
        return max(0, free + spare - limiter.waiting)


async def _has_begun(request: RunRequest) -> bool:
    assert request.journal
    entries = await request.journal.open(request.run_id)
    with anyio.CancelScope(shield=True):
        await request.journal.close(request.run_id)
    return bool(entries)
