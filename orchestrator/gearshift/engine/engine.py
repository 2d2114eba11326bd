"""The one path of every run, however it was started."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gearshift._util.loop_local import LoopLocal
from gearshift._util.text import as_text
from gearshift.engine.execution import Execution
from gearshift.errors import GearshiftError
from gearshift.events import Event, Notice, TextDelta
from gearshift.inference.client import ModelClient
from gearshift.journal.checkpoints import JournalCheckpoints
from gearshift.journal.resume import finish, holding, stored_result
from gearshift.models.pool import ModelPool
from gearshift.runtime.config import AgentConfig
from gearshift.runtime.locks import LockQueue
from gearshift.runtime.request import RunRequest
from gearshift.runtime.run import Run
from gearshift.strategies.context import RunContext, enclosing_step
from gearshift.telemetry.export import Exporters
from gearshift.tools.runner import ToolRunner
from gearshift.types.budget import Budget
from gearshift.types.result import Result


class Engine:
    """What an orchestrator's runs share, and the means of starting one."""

    def __init__(
        self, config: AgentConfig, pool: ModelPool, exporters: Exporters, feedback: Callable[..., None]
    ) -> None:
        self.config = config
        self.pool = pool
        self._exporters = exporters
        self._feedback = feedback
        self._locks = LoopLocal(LockQueue)

    async def warm(self, *, simulate: bool = True) -> None:
        await self.config.stats.prepare(await self.pool.warm(), simulate=simulate)

    async def aclose(self) -> None:
        await self.pool.aclose()
        await self.config.stats.flush()
        await self._exporters.flush()

    async def preview(self, request: RunRequest) -> RunContext:
        """A run that is never started, for asking what one would do."""
        await self.config.stats.prepare(await self.pool.load(), simulate=True)
        return await self._context(request, None)

    async def run(
        self,
        request: RunRequest,
        listener: Callable[[Event], None] | None = None,
        keep: Callable[[Result[Any]], None] = lambda result: None,
    ) -> Result[Any]:
        """`keep` is given the result even when the run fails or is cancelled."""
        if request.journal is None:
            return await self._execute(await self._begin(request, listener), keep)
        async with holding(request.journal, request) as log:
            if log.result is None:
                ctx = await self._begin(request, listener)
                checkpoints = ctx.run.checkpoints = JournalCheckpoints(ctx, log)
                ctx.run.hooks = checkpoints.hooks.around(ctx.run.hooks)
                result = await self._execute(ctx, keep)
                await finish(ctx.run, log, result, starved=checkpoints.starved)
                return result
            result = stored_result(log, request)
        result._feedback = self._feedback
        if listener:
            listener(Notice("finished", f"Run {request.run_id} has finished before. This is its stored result."))
            if result.status == "ok":
                listener(TextDelta(as_text(result.output)))
        keep(result)
        return result

    async def _begin(self, request: RunRequest, listener: Callable[[Event], None] | None) -> RunContext:
        await self.warm(simulate=bool(request.check or self.config.checks) or request.budget != Budget())
        return await self._context(request, listener)

    async def _context(self, request: RunRequest, listener: Callable[[Event], None] | None) -> RunContext:
        traffic, locks, parent = await self.pool.traffic.get(), await self._locks.get(), enclosing_step()
        run = Run(request, self.config, parent.run if parent else None, listener)
        return RunContext(
            run, ModelClient(run, self.pool, traffic, parent.models if parent else None), ToolRunner(run, locks)
        )

    async def _execute(self, ctx: RunContext, keep: Callable[[Result[Any]], None]) -> Result[Any]:
        execution, failure = Execution(ctx), None
        try:
            await execution.go()
        except GearshiftError as error:
            failure = error
            raise
        finally:
            self.config.stats.finish_run(ctx.run.request.run_id)
            result = execution.result()
            result._feedback = self._feedback
            self._exporters.send(result.trace)
            if failure:
                failure.result = result
            keep(result)
        ctx.run.release()
        return result
