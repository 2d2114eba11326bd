"""The planner, whose steps are run as it writes them."""

from __future__ import annotations

from dataclasses import replace

import anyio

from gearshift.errors import ModelError, PlanError
from gearshift.models.call import Listener
from gearshift.models.spending import OverBudget
from gearshift.planning.brief import planner_call, progress
from gearshift.planning.reader import PlanReader
from gearshift.planning.scheduler import Schedule, Scheduler
from gearshift.prompts import prompt
from gearshift.runtime.run import Run
from gearshift.runtime.vetting import vet
from gearshift.types.messages import Message


class Planner:
    """One run's conversation with the planner."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._run = scheduler.run
        self._scheduler = scheduler
        self._call = planner_call(scheduler.run)
        self._messages = list(self._call.messages)

    async def plan(self) -> bool:
        """Write and run the first plan. False means that there is none, and the task must run as one step."""
        try:
            await self._write_with_repair(revising=False)
        except (PlanError, ModelError, OverBudget) as error:
            if isinstance(error, ModelError) and (error.retryable or error.fault in ("auth", "billing")):
                raise
            self._run.notice("plan_abandoned", f"There is no usable plan, so the task runs as one step. {error}")
            return False
        return True

    async def revise(self) -> bool:
        """Write and run a plan for what is left. False means that nothing new was tried."""
        self._run.notice("replan", "The task is not done, so the planner is revising what is left.")
        self._messages.append(progress(self._run))
        try:
            return await self._write_with_repair(revising=True) > 0
        except (PlanError, ModelError, OverBudget) as error:
            self._run.notice("plan_abandoned", f"The plan could not be revised. {error}")
            return False

    async def _write_with_repair(self, *, revising: bool) -> int:
        try:
            return await self._write(revising)
        except PlanError as error:
            self._run.notice("plan_repair", f"The plan cannot run, so the planner is repairing it. {error}")
            self._messages.append(Message("notice", prompt("plan_repair", reason=error)))
        return await self._write(revising)

    async def _write(self, revising: bool) -> int:
        """Returns how many steps the plan added, once they have all ended."""
        failure: Exception | None = None
        async with anyio.create_task_group() as tasks:
            reading = _PlanListener(self._run, Schedule(self._scheduler, tasks))
            try:
                with self._run.span("plan", "revise" if revising else "plan") as span:
                    self._run.checkpoints.enter(span, revising)
                    span.content = {"system": self._call.system, "messages": self._messages}
                    await self._listen(reading)
                    reading.finish(may_be_empty=revising)
            except (PlanError, ModelError, OverBudget) as error:
                reading.schedule.withdraw()
                failure = error
        if failure:
            raise failure
        return reading.schedule.added

    async def _listen(self, reading: _PlanListener) -> None:
        message = None
        self._run.checkpoints.before_turn(self._messages)
        with reading.scope:
            call = replace(self._call, messages=self._messages, listener=reading)
            message = (await self._scheduler.ctx.models.complete(call)).as_message()
        if message is None:
            self._run.checkpoints.hung_up("".join(reading.written))
        self._messages.append(message or Message("assistant", "".join(reading.written)))


class _PlanListener(Listener):
    """The link from a streaming plan to its schedule. It hangs up at the first fault, as the rest would be wasted."""

    def __init__(self, run: Run, schedule: Schedule) -> None:
        self.schedule = schedule
        self.scope = anyio.CancelScope()
        self.written: list[str] = []
        self._run = run
        self._reader = PlanReader()
        self._fault: PlanError | None = None

    def text(self, delta: str) -> None:
        if self._fault:
            return
        self.written.append(delta)
        limit = self._run.limits.steps
        try:
            for step in self._reader.feed(delta):
                if len(self.schedule.steps) == limit:
                    raise PlanError(f"The plan has more than {limit} steps. Use fewer.")
                vet(step, self._run.config)
                self.schedule.add(step)
        except PlanError as error:
            self._fault = error
            self.scope.cancel()

    def failed(self) -> str:
        self.schedule = self.schedule.withdraw()
        self.written, self._reader = [], PlanReader()
        return ""

    def finish(self, *, may_be_empty: bool) -> None:
        if self._fault:
            raise self._fault
        self._reader.finish()
        if not self.schedule.steps and not may_be_empty:
            raise PlanError("The plan has no steps. Write at least one.")
        self.schedule.seal()
