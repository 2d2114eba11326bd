"""The way from a task to its answer: as one step, or by a plan that is revised while it falls short."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

import anyio

from gearshift._util.text import as_text
from gearshift.errors import ACCOUNT_FAULTS, ModelError
from gearshift.planning.handover import Handover
from gearshift.planning.planner import NoPlan, Planner
from gearshift.planning.steps import PreparedStep, best_answer, is_text, perform, whole_task
from gearshift.planning.tier import PlanDeclined
from gearshift.planning.triage import triage
from gearshift.prompts import prompt
from gearshift.routing.context import Position
from gearshift.runtime.checkpoints import PinnedChoice
from gearshift.runtime.step import StepState, with_items
from gearshift.strategies.context import RunContext
from gearshift.types.content import Content
from gearshift.types.output import TEXT, InvalidOutput
from gearshift.types.plan import Plan, Step, names_in
from gearshift.types.result import Status


@dataclass(slots=True)
class Answer:
    """A candidate for the run's output, and the step that gave it."""

    value: Any
    state: StepState

    @property
    def text(self) -> str:
        """The answer for a reader. A file that a tool step returned is named, and not spelled out in base64."""
        if self.state.step.tool is None:
            return as_text(self.value)
        return Content.of(self.state.result.output if isinstance(self.value, str) else self.value).text


class Solver:
    """The search for a run's answer. What it has found can be read at any moment, so a deadline loses nothing."""

    def __init__(self, ctx: RunContext) -> None:
        self.status: Status = "partial"
        self.reason: str | None = None
        self.whole: StepState | None = None
        """The one step, when there is no plan."""
        self._ctx = ctx
        self._run = ctx.run
        self._answer: Answer | None = None

    async def solve(self) -> None:
        run, plan = self._run, self._run.request.plan
        if isinstance(plan, Plan):
            await self._planner.follow(plan.steps)
            await self._conclude()
        else:
            await self._as_triaged()
        answers = [
            state.answer for state in with_items(run.steps.values()) if state.answer and not state.answer.accepted
        ]
        ran_out_of = {each.ran_out_of for each in answers if self.status != "ok"}
        if "time" in ran_out_of or (
            self.status == "partial" and any(run.too_late_after(each.error) for each in answers)
        ):
            self.status = "deadline"
        elif "turns" in ran_out_of and self.whole:
            self.status = "limit"
        self._raise_if_unserved()

    def answer(self) -> Answer | None:
        """The best complete answer so far."""
        if self.whole:
            best = best_answer(self._run, self.whole)
            return Answer(best.value, self.whole) if best else None
        if self.status != "ok" and (end := self._planner.graph.only_end) and best_answer(self._run, end):
            return self._as_answer(end) or self._answer
        return self._answer

    @cached_property
    def _planner(self) -> Planner:
        return Planner(self._ctx)

    async def _as_triaged(self) -> None:
        run, work = self._run, whole_task(self._ctx)
        choice = triage(run, self._ctx.models, has_tools=bool(work.ctx.toolset()))
        if (choice := run.checkpoints.pin(PinnedChoice.PLANNED, choice)) == "offer":
            await self._offering_a_plan(work)
        elif not choice:
            await self._as_one_step(work)
        elif failure := await self._by_planner():
            if isinstance(failure, ModelError) and (failure.retryable or failure.fault in ACCOUNT_FAULTS):
                raise failure
            self._abandon_plan(failure)
            await self._as_one_step(work)

    async def _offering_a_plan(self, work: PreparedStep) -> None:
        state = work.ctx.state

        async def by_planner(notes: str) -> NoPlan | None:
            if failure := await self._by_planner(state, notes, take_over):
                self._abandon_plan(failure)
            return failure

        def take_over() -> None:
            self.whole, state.result.reason = None, "It handed the task to the planner."
            if self._run.steps[state.id] is state:
                del self._run.steps[state.id]
            for attempt in state.attempts:
                attempt.mixed = True  # that it was stopped says nothing of its model
            working.cancel()

        async with anyio.create_task_group() as tasks:
            handover = Handover(self._ctx, by_planner, tasks)
            work.ctx.builtins = [handover.make_plan]
            with anyio.CancelScope() as working:
                await self._as_one_step(work)
            if self.whole and handover.taken:
                tasks.cancel_scope.cancel()

    def _abandon_plan(self, failure: NoPlan) -> None:
        if not isinstance(failure, PlanDeclined):
            self._run.notice("plan_abandoned", f"There is no usable plan, so the task runs as one step. {failure}")

    async def _by_planner(
        self, asker: StepState | None = None, notes: str = "", on_valid: Callable[[], None] | None = None
    ) -> NoPlan | None:
        """Plan the task and revise the plan while it falls short. Returns why, if there is no plan."""
        if failure := await self._planner.plan(asker, notes, on_valid):
            return failure
        await self._conclude()
        for _ in range(self._run.limits.replans):
            if self.status == "ok" or self._cannot_go_on() or not await self._planner.revise():
                break
            await self._conclude()
        return None

    async def _as_one_step(self, work: PreparedStep) -> None:
        state = self.whole = self._run.steps[work.ctx.step_id] = work.ctx.state
        state.planned = self._run.recorder.elapsed()
        await perform(self._run, state, lambda: work, Position)
        if self.whole:
            status, self.reason = state.result.status, state.result.reason
            self.status = status if status in ("ok", "check_failed", "limit") else "partial"

    async def _conclude(self) -> None:
        """Find or write the answer from the steps, and put it to the final check."""
        run, graph = self._run, self._planner.graph
        if self._fell_short():
            return
        answer = self._as_answer(end) if (end := graph.only_end) and not self._needs_words(end) else None
        if answer is None:
            names = (f"answer{number or ''}" for number in count())
            writer = Step(
                id=next(name for name in names if name not in run.steps),
                task=prompt("answer"),
                needs=[state.id for state in graph.ends],
                tools=[],
            )
            await self._planner.follow([writer])
            if self._fell_short():
                return
            answer = Answer(run.steps[writer.id].result.output, run.steps[writer.id])
        self._answer = answer
        verdict = await self._ctx.step(answer.state, check=run.request.check).judge(answer.value)
        self.status, self.reason = ("ok", None) if verdict else ("check_failed", verdict.feedback)
        answer.state.rejection = self.reason

    def _needs_words(self, end: StepState) -> bool:
        """Whether text is wanted and the last step gave none. A user's own `Plan` that ends there keeps its value."""
        request = self._run.request
        given = request.plan.steps if isinstance(request.plan, Plan) else ()
        if request.output is not TEXT or is_text(end.result.output):
            return False
        return end.step not in given or any(end.id in names_in(step) for step in given)

    def _as_answer(self, state: StepState) -> Answer | None:
        try:
            return Answer(self._run.request.output.convert(state.result.output), state)
        except InvalidOutput:
            return None

    def _fell_short(self) -> bool:
        failed = [state.result for state in self._planner.graph.unfinished() if state.result.status != "skipped"]
        if failed:
            self.status = "limit" if all(result.status == "limit" for result in failed) else "partial"
            self.reason = " ".join(f"Step {result.id!r} ended as {result.status}: {result.reason}" for result in failed)
        return bool(failed)

    def _cannot_go_on(self) -> bool:
        unfinished = with_items(self._planner.graph.unfinished())
        stuck = any(state.answer and state.answer.final for state in unfinished)
        return stuck or self._planner.out_of_rounds or bool(self._run.pending)

    def _raise_if_unserved(self) -> None:
        """Raise a model's error if models failed the run, and none finished a step or left an answer."""
        if self.status == "ok" or self._run.pending or self.answer():
            return
        attempts = [state.answer for state in with_items(self._run.steps.values()) if state.answer]
        if attempts and attempts[0].error and all(attempt.error for attempt in attempts):
            raise attempts[0].error
