"""One run from start to result: the deadline, the workspace's fork, and the report of what was done."""

from __future__ import annotations

import math
from typing import Any

from gearshift.errors import GearshiftError, Refuse, WorkspaceError
from gearshift.events import TextDelta
from gearshift.planning.solve import Answer, Solver
from gearshift.planning.steps import best_answer, reliability
from gearshift.prompts import clip
from gearshift.runtime.baseline import with_baseline
from gearshift.runtime.fork import TrackedFork
from gearshift.runtime.nesting import Caller
from gearshift.runtime.step import Attempt, StepState, effects_notice, with_items
from gearshift.strategies.context import RunContext, enclosing_step
from gearshift.telemetry.nested import with_nested
from gearshift.telemetry.trace import Trace
from gearshift.types.messages import Message
from gearshift.types.result import Result

_NOTABLE_SECONDS = 0.05
_REASON_CHARACTERS = 1_000


class Execution:
    """One execution of a run. `result` can be called however `go` ended: it returned, raised or was cancelled."""

    def __init__(self, ctx: RunContext) -> None:
        self._ctx = ctx
        self._run = ctx.run
        self._solver = Solver(ctx)
        self._patch: str | None = None

    @property
    def _withheld(self) -> bool:
        """Whether the task has yet to pass its guards, so that nothing written for it may be given out."""
        return self._run.guards is not None and not self._run.guards.passed

    async def go(self, *, locked_out: bool = False) -> None:
        """Do the run. With `locked_out` the deadline passed before the journal opened, so nothing is done."""
        run, solver = self._run, self._solver
        if run.request.on_start:
            run.request.on_start(run)
        seconds = None if run.request.budget.seconds == math.inf else run.request.budget.seconds
        with run.span("run", "run", budget_seconds=seconds, **run.request.attributes) as span:
            if run.waited:
                span.start = 0.0
            if run.waited >= _NOTABLE_SECONDS:
                with run.span("wait", "journal") as wait:
                    wait.start = 0.0
            try:
                if locked_out:
                    solver.status, solver.reason = "deadline", "The deadline passed while the journal was busy."
                    return
                with run.scope as scope:
                    run.checkpoints.begin()
                    await self._fork()
                    await (run.guards.beside(run, self._solve) if run.guards else self._solve())
                    if run.guards and run.guards.refusal:
                        solver.status, solver.reason = "check_failed", run.guards.refusal
                    await self._commit()
                if scope.cancelled_caught:
                    solver.status, solver.reason = "deadline", "The deadline passed."
                if run.pending and solver.status != "ok":
                    names = ", ".join(dict.fromkeys(call.name for call in run.pending))
                    solver.status, solver.reason = "paused", f"It waits for approval to call {names}."
            except BaseException as raised:
                error = _first_error(raised)
                if isinstance(error, Refuse):
                    solver.status, solver.reason, run.refused = "limit", error.reason, True
                    return
                solver.status = "deadline" if run.too_late_after(error) else "partial"
                solver.reason = str(error) if isinstance(error, Exception) else "The run was cancelled."
                if error is raised:
                    raise
                raise error from error.__cause__
            finally:
                run.ended = True
                span.attributes["outcome"] = solver.status
                if solver.status != "ok":
                    span.attributes["reason"] = clip(solver.reason or "", _REASON_CHARACTERS)
                    span.status = "ok" if solver.status == "paused" else "error"
                run.checkpoints.end()
                self._end_drafts()
                await self._discard()
        if solver.status == "ok":
            self._say_answer()

    def result(self) -> Result[Any]:
        run, solver, withheld = self._run, self._solver, self._withheld
        answer, spans = None if withheld else solver.answer(), with_nested(run.recorder.spans, run.nested)
        for span in spans if withheld else ():
            span.content = None
        spans[0].content = {"task": run.request.task.text, "output": answer.value if answer else None}
        return Result.model_construct(
            output=answer.value if answer else None,
            status=solver.status,
            reason=solver.reason,
            run_id=run.request.run_id,
            steps=[] if withheld else [state.result for state in with_items(run.steps.values())],
            messages=list(run.request.history) if withheld else self._messages(answer),
            effects=[each for each in run.effects if each.status != "not_started"] if withheld else run.effects,
            specialist=self._specialist(answer.state) if answer else None,
            pending=run.pending if solver.status == "paused" else [],
            patch=self._patch,
            risk=1 - math.prod(1 - state.risk for state in with_items(run.steps.values())) if answer else None,
            trace=Trace(run.request.run_id, spans, run.recorder.started_at),
            _guard_refused=bool(run.guards and run.guards.refusal),
        )

    async def _solve(self) -> None:
        run = self._run
        with Caller(run):
            await run.read_instructions()
            await self._ctx.models.read_keys()
        await (with_baseline(run, self._solver.solve) if run.fork else self._solver.solve())

    def _say_answer(self) -> None:
        """Give the listener the answer's text, unless it had that as it was written."""
        run = self._run
        run.time_first_text()
        if run.listener and (answer := self._solver.answer()):
            attempt = answer.state.answer
            if not (attempt and attempt.spoken):
                apart = "\n\n" if run.spoke else ""  # from the words of an attempt that was dropped
                run.emit(TextDelta(apart + answer.text))

    def _specialist(self, state: StepState) -> str | None:
        best = best_answer(self._run, state)
        return best.tier if best and best.tier in self._run.config.specialists else state.step.specialist

    def _end_drafts(self) -> None:
        if drafts := self._run.output_drafts:
            if self._solver.status == "ok" and (answer := self._solver.answer()):
                drafts.accept(answer.value, answer.state)
            else:
                drafts.give_up()

    async def _fork(self) -> None:
        """Fork the workspace. A run started inside one of its own orchestrator's tools forks the caller's copy."""
        run, caller = self._run, enclosing_step()
        if run.config.workspace is not None:
            inherited = caller.fork if caller and caller.run.config.same_agent(run.config) else None
            run.fork = await (inherited or TrackedFork(run.config.workspace, self._ctx.runner.locks)).branch()

    async def _commit(self) -> None:
        run, solver = self._run, self._solver
        if run.fork and solver.status == "ok":
            await run.fork.quiesce()
            self._patch = run.checkpoints.patch(await run.fork.diff())
            try:
                await run.checkpoints.commit(run.fork, self._patch)
            except WorkspaceError as error:
                solver.status, solver.reason = "partial", f"The changes were not applied, and are in the patch: {error}"

    async def _discard(self) -> None:
        run, solver = self._run, self._solver
        if run.fork and solver.status != "ok":
            try:
                if run.seconds_left():
                    await run.fork.diff()  # in full, since there is time
            finally:
                await run.fork.discard()
            self._patch = self._patch or await self._best_patch(run.fork)

    async def _best_patch(self, kept: TrackedFork) -> str | None:
        """The changes of the most promising candidate that holds all the work in `kept`, or else just that work."""
        run = self._run

        def promise(attempt: Attempt) -> tuple[bool, bool, bool, float]:
            return attempt.verdict is True, attempt.status == "cancelled", attempt.valid, reliability(run, attempt)

        attempts = [each for state in with_items(run.steps.values()) if not state.ok for each in state.attempts]
        own = await kept.diff()
        for attempt in reversed(sorted(attempts, key=promise)):  # noqa: C413 - the latest wins a tie
            if (
                attempt.fork
                and attempt.fork.builds_on(kept)
                and (patch := await attempt.fork.diff()) not in (None, own)
            ):
                return patch
        return own

    def _messages(self, answer: Answer | None) -> list[Message]:
        run, whole = self._run, self._solver.whole
        if whole:
            accepted = whole.answer if whole.answer and whole.answer.accepted else None
            if attempt := accepted or whole.lead or best_answer(run, whole):
                return attempt.messages
        messages = [*run.request.history, run.request.task]
        if effects := effects_notice(run.effects):
            messages.append(Message("notice", effects))
        if answer:
            messages.append(Message("assistant", answer.text, model=answer.state.result.model))
        return messages


def _first_error(error: BaseException) -> BaseException:
    """The error that matters most, out of the groups that task groups wrap errors in."""
    while isinstance(error, BaseExceptionGroup):
        leaves = [_first_error(each) for each in error.exceptions]
        error = min(leaves, key=lambda leaf: (not isinstance(leaf, Exception), not isinstance(leaf, GearshiftError)))
    return error
