"""The planner, whose steps are run as it writes them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import anyio

from gearshift.errors import ModelError, PlanError
from gearshift.models.call import Listener, ModelCall, as_message
from gearshift.models.spending import OverBudget
from gearshift.planning.brief import planner_call
from gearshift.planning.graph import StepGraph
from gearshift.planning.progress import revision_notice, round_notice
from gearshift.planning.reader import PlanReader
from gearshift.planning.scheduler import Schedule, Scheduler, scheduling
from gearshift.planning.spellings import require_sound_references
from gearshift.planning.tier import PlanDeclined, planning_tier
from gearshift.planning.written_step import read_step, read_step_loosely
from gearshift.prompts import prompt
from gearshift.runtime.checkpoints import PinnedChoice
from gearshift.runtime.run import Run
from gearshift.runtime.step import StepState
from gearshift.runtime.vetting import vet
from gearshift.strategies.context import RunContext
from gearshift.types.messages import Message
from gearshift.types.plan import Step
from gearshift.types.policy import PlanPurpose

NoPlan = PlanError | ModelError | OverBudget | PlanDeclined
"""Why the planner gave no plan that can run."""


class Planner:
    """One run's conversation with the planner, and the running of its plans."""

    def __init__(self, ctx: RunContext) -> None:
        self.graph = StepGraph(ctx.run.steps)
        self.out_of_rounds = False
        self._ctx = ctx
        self._run = ctx.run
        self._said: list[Message] = []
        """What follows the task in the conversation."""
        self._revisions = self._rounds = 0
        self._turn = anyio.Lock()

    async def follow(self, steps: Iterable[Step]) -> None:
        """Run steps that are all known at the start. Only a replan step among them asks the planner."""
        async with scheduling(self._ctx, self.graph, self._go_on) as scheduler:
            schedule = Schedule(scheduler)
            for step in steps:
                schedule.add(step)
            schedule.seal()

    async def plan(self, asker: StepState | None, notes: str, on_valid: Callable[[], None] | None) -> NoPlan | None:
        """Write and run the first plan, or return why there is none. `asker` is the step that called `make_plan`."""
        if notes.strip():
            self._said.append(Message("notice", prompt("plan_notes", notes=notes)))
        async with scheduling(self._ctx, self.graph, self._go_on) as scheduler:
            if not isinstance(written := await self._write_with_repair(scheduler, "plan", asker), Schedule):
                return written
            if on_valid:
                on_valid()
        return None

    async def revise(self) -> bool:
        """Write and run a plan for what is left. False means that nothing new was tried."""
        self._run.notice("replan", "The task is not done, so the planner is revising what is left.")
        self._revisions += 1
        self._said.append(revision_notice(self._run))
        async with scheduling(self._ctx, self.graph, self._go_on) as scheduler:
            if not isinstance(written := await self._write_with_repair(scheduler, "revise"), Schedule):
                if not isinstance(written, PlanDeclined):
                    self._run.notice("plan_abandoned", f"The plan could not be revised. {written}")
                return False
        return written.added > 0

    async def _go_on(self, scheduler: Scheduler, state: StepState) -> None:
        """A replan step's round. Rounds take turns, so that each knows what those before it added."""
        run, result, most = self._run, state.result, self._run.limits.plan_rounds
        await self._follow_earlier_rounds(scheduler, name := f"{self._revisions} {state.id}")
        async with self._turn:
            run.checkpoints.round_begins(name)
            self._rounds += 1
            if self._rounds > most:
                self.out_of_rounds = True
                result.status = "limit"
                result.reason = f"The planner was asked to go on more than {most} times (Limits.plan_rounds)."
                return
            self._said.append(round_notice(run, state, self.graph.standing(), last=self._rounds == most))
            written = await self._write_with_repair(scheduler, "replan", state)
        if isinstance(written, Schedule):
            result.status = "ok"
        else:
            result.status = "limit" if isinstance(written, OverBudget | PlanDeclined) else "failed"
            result.reason = f"The planner could not go on. {written}"

    async def _follow_earlier_rounds(self, scheduler: Scheduler, name: str) -> None:
        """In a resumed run, wait for the rounds that came first before."""
        for earlier in self._run.checkpoints.rounds():
            if earlier == name:
                return
            revision, _, step_id = earlier.partition(" ")
            if int(revision) == self._revisions and step_id in self._run.steps:
                await scheduler.wait_for(self._run.steps[step_id])

    async def _write_with_repair(
        self, scheduler: Scheduler, kind: PlanPurpose, asker: StepState | None = None
    ) -> Schedule | NoPlan:
        if isinstance(written := await self._write(scheduler, kind, asker), PlanError):
            self._run.notice("plan_repair", f"The plan cannot run, so the planner is repairing it. {written}")
            self._said.append(Message("notice", prompt("plan_repair", reason=written)))
            return await self._write(scheduler, kind, asker, repair=True)
        return written

    async def _write(
        self, scheduler: Scheduler, kind: PlanPurpose, asker: StepState | None, *, repair: bool = False
    ) -> Schedule | NoPlan:
        """Have the planner write one reply. Its steps are still running when this returns them."""
        run, replan = self._run, asker if kind == "replan" else None
        if isinstance(tier := await planning_tier(self._ctx, "repair" if repair else kind), PlanDeclined):
            return tier
        try:
            with run.span("plan", kind, **({"asked_by": asker.id} if asker and not replan else {})) as span:
                run.checkpoints.enter(span, kind == "revise")
                strict = run.checkpoints.pin(PinnedChoice.STRICT, not run.checkpoints.replays_turn())
                reading = _PlanListener(run, lambda: Schedule(scheduler, replan), strict=strict)
                span.content = {"system": self._call.system, "messages": await self._listen(reading, tier)}
                reading.finish(may_be_empty=kind != "plan")
        except (PlanError, ModelError, OverBudget) as error:
            for state in reading.schedule.withdraw():
                await scheduler.wait_for(state)
            return error
        return reading.schedule

    async def _listen(self, reading: _PlanListener, tier: str) -> list[Message]:
        messages, reply = [*self._call.messages, *self._said], None
        self._run.checkpoints.before_turn(messages)
        with reading.scope:
            call = replace(self._call, tier=tier, messages=messages, _listener=reading)
            reply = as_message(await self._ctx.models.complete(call))
        if reply is None:
            self._run.checkpoints.hung_up("".join(reading.written))
        messages = [*messages, reply or Message("assistant", "".join(reading.written))]
        self._said = messages[len(self._call.messages) :]
        return messages

    @cached_property
    def _call(self) -> ModelCall:
        return planner_call(self._run)


class _PlanListener(Listener):
    """The link from a streaming plan to its schedule. It hangs up at the first fault, as the rest would be wasted."""

    def __init__(self, run: Run, new_schedule: Callable[[], Schedule], *, strict: bool) -> None:
        self.schedule = new_schedule()
        self.scope = anyio.CancelScope()
        self.written: list[str] = []
        self._run = run
        self._new_schedule = new_schedule
        self._strict = strict
        self._reader = PlanReader()
        self._fault: PlanError | None = None

    def text(self, delta: str) -> None:
        if self._fault:
            return
        self.written.append(delta)
        limit, read = self._run.limits.steps, read_step if self._strict else read_step_loosely
        try:
            for data in self._reader.feed(delta):
                if len(self.schedule.steps) == limit:
                    raise PlanError(f"The plan has more than {limit} steps. Use fewer.")
                vet(step := read(data, self._ids()), self._run.config)
                self.schedule.add(step)
            if self._reader.expects_more:
                self.schedule.expect_more()
        except PlanError as error:
            self._fault = error
            self.scope.cancel()

    def failed(self) -> str:
        self.schedule.withdraw()
        self.schedule, self.written, self._reader = self._new_schedule(), [], PlanReader()
        return ""

    def finish(self, *, may_be_empty: bool) -> None:
        if self._fault:
            raise self._fault
        self._reader.finish()
        if not self.schedule.steps and not may_be_empty:
            raise PlanError("The plan has no steps. Write at least one.")
        if self._strict:
            self._reader.require_nothing_else()
            for step in self.schedule.steps.values():
                require_sound_references(step, self._ids(), self._run.steps)
        self.schedule.seal()

    def _ids(self) -> Collection[str]:
        return ChainMap[str, Any](self.schedule.steps, self.schedule.known)
