"""The way from a task to its answer: as one step, or by a plan that is revised while it falls short."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import count
from typing import Any

from gearshift.planning.planner import Planner
from gearshift.planning.scheduler import Scheduler
from gearshift.planning.steps import best_answer, perform, whole_task
from gearshift.planning.triage import worth_planning
from gearshift.prompts import prompt
from gearshift.routing.context import Position
from gearshift.runtime.checkpoints import PinnedChoice
from gearshift.runtime.step import StepState
from gearshift.strategies.context import RunContext
from gearshift.types.output import InvalidOutput
from gearshift.types.plan import Plan, Step
from gearshift.types.result import Status


@dataclass(slots=True)
class Answer:
    """A candidate for the run's output, and the step that gave it."""

    value: Any
    state: StepState


class Solver:
    """The search for a run's answer. What it has found can be read at any moment, so a deadline loses nothing."""

    def __init__(self, ctx: RunContext) -> None:
        self.status: Status = "partial"
        self.reason: str | None = None
        self.whole: StepState | None = None
        """The one step, when there is no plan."""
        self._ctx = ctx
        self._run = ctx.run
        self._scheduler = Scheduler(ctx)
        self._answer: Answer | None = None

    async def solve(self) -> None:
        run, plan = self._run, self._run.request.plan
        if isinstance(plan, Plan):
            await self._scheduler.follow(plan.steps)
            await self._conclude()
        elif run.checkpoints.pin(
            PinnedChoice.PLANNED, plan is True or (plan == "auto" and worth_planning(run, self._ctx.models))
        ):
            await self._by_planner()
        else:
            await self._as_one_step()
        answers = [state.answer for state in run.steps.values() if state.answer and not state.answer.accepted]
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
        ends = self._scheduler.ends
        if self.status != "ok" and len(ends) == 1 and best_answer(self._run, ends[0]):
            return self._as_answer(ends[0]) or self._answer
        return self._answer

    async def _by_planner(self) -> None:
        planner = Planner(self._scheduler)
        if not await planner.plan():
            await self._as_one_step()
            return
        await self._conclude()
        for _ in range(self._run.limits.replans):
            if self.status == "ok" or self._cannot_go_on() or not await planner.revise():
                return
            await self._conclude()

    async def _as_one_step(self) -> None:
        work = whole_task(self._ctx)
        state = self.whole = self._run.steps[work.ctx.step_id] = work.ctx.state
        state.planned = self._run.recorder.elapsed()
        await perform(self._run, state, lambda: work, Position)
        status, self.reason = state.result.status, state.result.reason
        self.status = status if status in ("ok", "check_failed", "limit") else "partial"

    async def _conclude(self) -> None:
        """Find or write the answer from the steps, and put it to the final check."""
        run, scheduler = self._run, self._scheduler
        if self._fell_short():
            return
        ends = scheduler.ends
        answer = self._as_answer(ends[0]) if len(ends) == 1 else None
        if answer is None:
            names = (f"answer{number or ''}" for number in count())
            writer = Step(
                id=next(name for name in names if name not in run.steps),
                task=prompt("answer"),
                needs=[state.step.id for state in ends],
                tools=[],
            )
            await scheduler.follow([writer])
            if self._fell_short():
                return
            answer = Answer(run.steps[writer.id].result.output, run.steps[writer.id])
        self._answer = answer
        verdict = await self._ctx.step(answer.state, check=run.request.check).judge(answer.value)
        self.status, self.reason = ("ok", None) if verdict else ("check_failed", verdict.feedback)
        answer.state.rejection = self.reason

    def _as_answer(self, state: StepState) -> Answer | None:
        try:
            return Answer(self._run.request.output.convert(state.result.output), state)
        except InvalidOutput:
            return None

    def _fell_short(self) -> bool:
        failed = [state.result for state in self._scheduler.unfinished() if state.result.status != "skipped"]
        if failed:
            self.status = "limit" if all(result.status == "limit" for result in failed) else "partial"
            self.reason = " ".join(f"Step {result.id!r} ended as {result.status}: {result.reason}" for result in failed)
        return bool(failed)

    def _cannot_go_on(self) -> bool:
        return any(state.answer and state.answer.final for state in self._scheduler.unfinished())

    def _raise_if_unserved(self) -> None:
        """A run fails outright when models failed it and none finished a step or left an answer."""
        if self.status == "ok" or self.answer():
            return
        attempts = [state.answer for state in self._run.steps.values() if state.answer]
        if attempts and attempts[0].error and all(attempt.error for attempt in attempts):
            raise attempts[0].error
