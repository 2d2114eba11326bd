"""The one path of every run, however it was started."""

from __future__ import annotations

import asyncio
import math
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import anyio

from gearshift._util.loop_local import LoopLocal
from gearshift._util.text import as_text, to_jsonable
from gearshift._util.threads import in_thread
from gearshift.engine.blocking import block_on
from gearshift.engine.execution import Execution
from gearshift.engine.turn import TurnExecution
from gearshift.errors import GearshiftError, StorageError
from gearshift.events import ApprovalNeeded, Event, Notice, OutputDraft, TextDelta
from gearshift.inference.client import ModelClient
from gearshift.journal.approvals import ApprovalLog
from gearshift.journal.checkpoints import JournalCheckpoints
from gearshift.journal.log import JournalLog
from gearshift.journal.opening import OpenJournals
from gearshift.journal.request import keep_request, restored_request
from gearshift.journal.result import keep_result, stored_result
from gearshift.models.pool import ModelPool
from gearshift.runtime.config import AgentConfig
from gearshift.runtime.locks import LockQueue
from gearshift.runtime.nesting import caller_of, inside, outwards
from gearshift.runtime.request import Resumption, RunRequest
from gearshift.runtime.run import Run
from gearshift.strategies.context import RunContext
from gearshift.telemetry.nested import NestedRun
from gearshift.telemetry.trace import Trace
from gearshift.tools.runner import ToolRunner
from gearshift.types.budget import Budget
from gearshift.types.plan import Plan
from gearshift.types.result import Result
from gearshift.types.routes import Single


class Engine:
    """What an orchestrator's runs share, and the means of starting one."""

    def __init__(self, config: AgentConfig, pool: ModelPool) -> None:
        self.config = config
        self.pool = pool
        self._locks = LoopLocal(LockQueue)
        self._journals = OpenJournals()
        self._unchecked_state = config.state

    async def open(self) -> None:
        """Warm up for runs of any kind. The simulator loads while connections are opened and local models start."""
        try:
            await self.pool.load()
            simulator = asyncio.ensure_future(self.config.stats.prepare(self.pool, simulate=True))
            try:
                await self.pool.warm()
            finally:
                await simulator  # even on failure, so that the process does not exit in the middle of an import
            await self.warm()
        except BaseException:
            await self.pool.aclose()
            raise

    async def warm(self, *, simulate: bool = True) -> None:
        await self.config.stats.prepare(await self.pool.warm(), simulate=simulate)
        if folder := self._unchecked_state:
            await in_thread(lambda: _require_writable(folder))
            self._unchecked_state = None

    async def aclose(self) -> None:
        await self.pool.aclose()
        await self._journals.settle()
        await self.config.policy.observers.settle()
        await self.config.stats.flush()
        await self.config.exporters.flush()

    def feedback(self, run_id: str, *, correct: bool) -> None:
        policy, outcomes = self.config.policy, self.config.stats.feedback(run_id, correct)

        def tell() -> None:
            for outcome in outcomes:
                policy.observe(replace(outcome, run_id=run_id))

        async def tell_and_wait() -> None:
            tell()
            await policy.observers.wait(run_id, math.inf)

        if policy.observes_async and asyncio._get_running_loop() is None:
            block_on(tell_and_wait)
        else:
            tell()

    async def preview(self, request: RunRequest) -> RunContext:
        """A run that is never started, for asking what one would do."""
        await self.config.stats.prepare(await self.pool.load(), simulate=True)
        return await self._context(request, None)

    async def run(
        self,
        request: RunRequest | Resumption,
        listener: Callable[[Event], None] | None = None,
        keep: Callable[[Result[Any]], None] = lambda result: None,
    ) -> Result[Any]:
        """Start or resume a run. `keep` is given the result even when the run fails or is cancelled."""
        with inside(request.parent):
            return await self._run(request, listener, keep)

    async def _run(
        self,
        request: RunRequest | Resumption,
        listener: Callable[[Event], None] | None,
        keep: Callable[[Result[Any]], None],
    ) -> Result[Any]:
        if isinstance(request, RunRequest) and request.journal is None:
            return await self._execute(await self._begin(request, listener), keep)
        assert request.journal is not None
        asked, parent, seconds = anyio.current_time(), caller_of(None), request.budget.seconds
        deadline = min(math.inf if seconds is None else asked + seconds, parent.run.deadline if parent else math.inf)
        async with self._journals.hold(request.journal, request.run_id, deadline) as log:
            waited = anyio.current_time() - asked
            if isinstance(request, Resumption):
                request = restored_request(log, request, self.config)
            if log is None:
                return await self._execute(await self._begin(request, listener, waited), keep, locked_out=True)
            result = await self._journalled(request, log, listener, keep, waited)
        if listener:  # only now that the run is let go of, so that whoever hears can resume it at once
            for call in result.pending:
                listener(ApprovalNeeded(call.step_id, call.call_id, call.name, call.arguments))
        return result

    async def _journalled(
        self,
        request: RunRequest,
        log: JournalLog,
        listener: Callable[[Event], None] | None,
        keep: Callable[[Result[Any]], None],
        waited: float,
    ) -> Result[Any]:
        """Run with the journal's checkpoints, or give the stored result if the run has finished before."""
        keep_request(log, request, self.config)
        approvals = ApprovalLog(log)
        approvals.answer(request.approvals)
        if log.result is None:
            ctx = await self._begin(request, listener, waited)
            log.deadline = ctx.run.deadline
            checkpoints = ctx.run.checkpoints = JournalCheckpoints(ctx, log, approvals)
            ctx.run.hooks = checkpoints.hooks.around(ctx.run.hooks)
            result = await self._execute(ctx, keep)
            await keep_result(ctx.run, log, result, starved=checkpoints.starved or ctx.run.refused)
            return result
        result = stored_result(log, request)
        result._feedback = self.feedback
        if listener:
            listener(Notice("finished", f"Run {request.run_id} has finished before. This is its stored result."))
            if result.status == "ok":
                if request.output.schema:
                    listener(OutputDraft(to_jsonable(result.output)))
                planned = any(step.decision is None for step in result.steps)  # a tool step may have given a file
                listener(TextDelta(result.messages[-1].text if planned else as_text(result.output)))
        keep(result)
        return result

    async def _begin(
        self, request: RunRequest, listener: Callable[[Event], None] | None, waited: float = 0.0
    ) -> RunContext:
        await self.warm(simulate=bool(self.config.checks) or not _is_plain(request))
        return await self._context(request, listener, waited)

    async def _context(
        self, request: RunRequest, listener: Callable[[Event], None] | None, waited: float = 0.0
    ) -> RunContext:
        traffic, locks = await self.pool.traffic.get(), await self._locks.get()
        run = Run(request, self.config, caller_of(request.parent), listener, waited)
        return RunContext(run, ModelClient(run, self.pool, traffic), ToolRunner(run, locks))

    async def _execute(
        self, ctx: RunContext, keep: Callable[[Result[Any]], None], *, locked_out: bool = False
    ) -> Result[Any]:
        terms = ctx.run.request.turn
        execution, failure = TurnExecution(ctx, terms) if terms else Execution(ctx), None
        try:
            await execution.go(locked_out=locked_out)
        except GearshiftError as error:
            failure = error
            raise
        finally:
            self.config.stats.finish_run(ctx.run.request.run_id)
            result = execution.result()
            result._feedback = self.feedback
            _publish(ctx.run, result.trace)
            if failure:
                failure.result = result
            keep(result)
            ctx.run.log.finished(result.trace)
            self.config.policy.observe_run(result, ctx.run.request.deps)
            if not ctx.run.request.provisional:  # the next turn of a conversation waits for this one to end
                await self.config.policy.observers.wait(result.run_id, ctx.run.deadline)
        ctx.run.release()
        return result


class _Agent(Protocol):
    _engine: Engine


def engine_of(agent: _Agent) -> Engine:
    """An orchestrator's engine, for the adapters that go beneath its public methods."""
    return agent._engine


def _is_plain(request: RunRequest) -> bool:
    """Whether it begins with a choice among single models, whose forecasts need no simulation."""
    pins_more = isinstance(request.plan, Plan) or not isinstance(request.route, Single | None)
    return not (request.check or pins_more) and request.budget == Budget()


def _publish(run: Run, trace: Trace) -> None:
    """Export a run's trace. A nested run's joins the nearest open one around it, and no exporter gets it twice."""
    if caller := next((each for each in outwards(run.caller) if not each.run.ended), None):
        offset = caller.run.recorder.elapsed() - run.recorder.elapsed()
        caller.run.nested.append(NestedRun(trace.run_id, trace.spans, caller.span, offset))
        run.config.exporters.send(trace, but=caller.run.exporters)
    else:
        run.config.exporters.send(trace)


def _require_writable(state: Path) -> None:
    """Refuse a state folder that cannot be written, now and not after a run has been paid for."""
    import tempfile

    try:
        tempfile.TemporaryFile(dir=state).close()
    except OSError as error:
        raise StorageError(f"Cannot write to the state folder {state}: {error.strerror}. Give another.") from error
    for file in state.glob("*.sqlite"):  # not opened, since closing it would drop this process's locks on it
        if not os.access(file, os.W_OK):
            raise StorageError(f"Cannot write {file}. Make it writable, or give another state folder.")
