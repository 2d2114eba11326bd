"""`make_plan`: the tool with which the model that has the whole task hands it to the planner."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextvars import copy_context
from typing import Annotated

import anyio
from anyio.abc import TaskGroup
from pydantic import Field

from gearshift.errors import ToolError
from gearshift.planning.triage import fits_deadline
from gearshift.runtime.checkpoints import PinnedChoice
from gearshift.runtime.draft import Proposal
from gearshift.runtime.step import StepScope
from gearshift.runtime.tool_call import running_call
from gearshift.strategies.context import RunContext

ByPlanner = Callable[[str], Awaitable[Exception | None]]
"""Takes the model's notes, stops the step once a plan is valid, and sees the task through. Or else it gives why not."""


class Handover:
    """The offer of `make_plan` to one step. The step waits for a valid plan, and goes on if none comes."""

    def __init__(self, ctx: RunContext, by_planner: ByPlanner, tasks: TaskGroup) -> None:
        self._ctx = ctx
        self._by_planner = by_planner
        self._tasks = tasks
        self._outside = copy_context()
        """The planner works for the run, and not inside the call that asked for it."""
        self._failed: anyio.Event | None = None
        self._failure: Exception | None = None

    @property
    def taken(self) -> bool:
        """Whether the planner has been started."""
        return self._failed is not None

    async def make_plan(self, notes: Annotated[str, Field(description="Findings so far.")] = "") -> str:
        """If the task has several parts or many items, hand it to a planner before any change."""
        run, call = self._ctx.run, running_call.get()
        assert call
        if _has_effects(call.step):
            raise ToolError("It is too late to plan, since you have begun to change things. Finish the task yourself.")
        if draft := call.step.gate.draft:
            with run.span("wait", "choice"):
                await draft.propose(Proposal([call]))
        if not run.checkpoints.pin(PinnedChoice.TIME_TO_PLAN, fits_deadline(run, self._ctx.models)):
            raise ToolError("There is no time to plan. Finish the task yourself.")
        if self._failed is None:
            self._failed = anyio.Event()
            self._outside.run(self._tasks.start_soon, self._plan, notes, self._failed)
        await self._failed.wait()
        raise ToolError(f"There is no usable plan, so finish the task yourself. {self._failure}")

    async def _plan(self, notes: str, failed: anyio.Event) -> None:
        self._failure = await self._by_planner(notes)
        if self._failure:
            failed.set()


def _has_effects(step: StepScope) -> bool:
    """Whether the step has had effects. Those of this turn count, and those in other drafts' forks do not."""
    return any(not each.discarded and (step.fork is None or step.fork.sees(each)) for each in step.state.effects)
