"""The scheduler, which starts each step the moment its own inputs are ready. There are no waves."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

import anyio
from anyio.abc import TaskGroup

from gearshift.errors import PlanError
from gearshift.events import StepFinished, StepPlanned
from gearshift.planning.fan_out import FanOut
from gearshift.planning.graph import StepGraph
from gearshift.planning.steps import StepInputs, perform, planned_step, recorded
from gearshift.planning.workload import Workload
from gearshift.runtime.step import StepState
from gearshift.strategies.context import RunContext
from gearshift.types.plan import Step, dependencies, names_in, require_new_id

Round = Callable[["Scheduler", StepState], Awaitable[None]]
"""What has the planner go on from a replan step."""


@dataclass(slots=True)
class Scheduler:
    """One plan while it runs, with the rounds that add to it."""

    ctx: RunContext
    graph: StepGraph
    go_on: Round
    tasks: TaskGroup
    workload: Workload
    running: dict[StepState, anyio.Event] = field(default_factory=dict)
    """The steps that have yet to end."""

    async def wait_for(self, state: StepState) -> None:
        if ended := self.running.get(state):
            await ended.wait()

    async def wait_for_output(self, state: StepState) -> None:
        """Wait for a step to end, and then for any that it added."""
        await self.wait_for(state)
        for each in state.stands_for or ():
            await self.wait_for_output(each)


@asynccontextmanager
async def scheduling(ctx: RunContext, graph: StepGraph, go_on: Round) -> AsyncIterator[Scheduler]:
    """A block in which steps are scheduled. On leaving it, they have all ended."""
    graph.remember_fan_outs()
    async with anyio.create_task_group() as tasks:
        yield Scheduler(ctx, graph, go_on, tasks, Workload(graph))


@dataclass(slots=True)
class _ScheduledStep:
    state: StepState
    earlier: StepState | None
    """The step of an earlier plan whose id this one took."""
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)


class Schedule:
    """The steps of one reply of the planner's, or of a `Plan`. They start as they are added; effects wait for `seal`.

    With `replan` they go on from that step, beside those that are still running. Otherwise they replace all that has
    not finished.
    """

    def __init__(self, scheduler: Scheduler, replan: StepState | None = None) -> None:
        self.steps: dict[str, Step] = {}
        self.known = scheduler.graph.standing() if replan else scheduler.graph.finished()
        """The steps from before that these may need."""
        self._scheduler = scheduler
        self._replan = replan
        self._run = scheduler.ctx.run
        self._nodes: dict[str, _ScheduledStep] = {}
        self._maybe_last: Step | None = None
        """A round's model step waits a token or two to learn if it gives the answer, which is then typed or live."""
        self._sealed = anyio.Event()
        self._grown = anyio.Event()

    @property
    def added(self) -> int:
        return len(self._nodes)

    def add(self, step: Step) -> None:
        run, scheduler, known = self._run, self._scheduler, self.known.get(step.id)
        require_new_id(step, self.steps)
        if self._replan and self._replan.id in step.needs:  # which can only mean what the planner was shown
            others = [name for name in step.needs if name != self._replan.id]
            step = replace(step, needs=list(dict.fromkeys([*self._replan.needs, *others])))
        self.steps[step.id] = step
        if known and known.step == step and (known.rejection is None or step.tool):
            return
        if self._replan and step.id in run.steps:
            raise PlanError(f"There is a step {step.id!r} already. Give each new step a new id.")
        node = self._nodes[step.id] = _ScheduledStep(StepState.of(step), run.steps.get(step.id))
        run.steps[step.id] = node.state
        if known:
            scheduler.workload.recount()
        node.state.planned = run.recorder.elapsed()
        scheduler.workload.add([node.state])
        scheduler.running[node.state] = anyio.Event()
        run.emit(StepPlanned(step.id, step))
        self._maybe_last = step if self._replan and step.tool is None else None
        scheduler.tasks.start_soon(self._work, node)
        self._wake()

    def expect_more(self) -> None:
        """Note that another step follows the latest, which is therefore not the last."""
        if self._maybe_last:
            self._maybe_last = None
            self._wake()

    def seal(self) -> None:
        """Mark the plan as complete, which lets its effects run. Raises `PlanError` if it cannot run."""
        graph, needs = self._scheduler.graph, dependencies(list(self.steps.values()), self.known)
        if self._replan:
            if self.steps and not self._nodes:
                raise PlanError('Those steps are in the plan already. Give new ones new ids, or reply {"steps": []}.')
            graph.extend(self._replan, {name: needs[name] for name in self._nodes})
        elif self._nodes:
            graph.adopt(needs)
        self._scheduler.workload.measure_chains()
        self._sealed.set()
        self._wake()

    def withdraw(self) -> list[StepState]:
        """Stop and undo steps that turned out to be part of a bad plan, and return them. They have had no effects."""
        workload, states = self._scheduler.workload, [node.state for node in self._nodes.values()]
        for name, node in self._nodes.items():
            node.scope.cancel()
            workload.remove([node.state, *node.state.items])
            if node.earlier:
                self._run.steps[name] = node.earlier
            else:
                del self._run.steps[name]
        self._nodes = {}
        workload.recount()
        return states

    async def _work(self, node: _ScheduledStep) -> None:
        with node.scope:
            await self._do(node.state, node.earlier)
            self._scheduler.workload.end(node.state)
        self._scheduler.running.pop(node.state).set()

    async def _do(self, state: StepState, earlier: StepState | None) -> None:
        run, scheduler, result = self._run, self._scheduler, state.result
        try:
            needs = await self._inputs(state.step)
        except BaseException:
            run.emit(StepFinished(state.id, result.status, None, None, 0.0))
            raise
        behind = list(dict.fromkeys([*needs, *(source for each in needs for source in each.sources())]))
        state.needs, state.asked_by = [each.id for each in behind], self._replan.id if self._replan else None
        final = run.checkpoints.step(
            state, behind, earlier, self._sealed.is_set() and state is scheduler.graph.only_end
        )
        inputs = StepInputs.of(needs, self._sealed, earlier, final=final)
        if blocker := next((each.result for each in behind if not each.ok), None):
            with recorded(run, state):
                result.status = "skipped"
                result.reason = f"It needs step {blocker.id!r}, which ended as {blocker.status}."
        elif state.step.replan:
            with recorded(run, state):
                await scheduler.go_on(scheduler, state)
        elif state.step.each is not None:
            await FanOut(run, state, inputs, scheduler.workload, scheduler.graph.fan_outs).run(self._perform)
        else:
            await self._perform(state, inputs)

    async def _perform(self, state: StepState, inputs: StepInputs) -> None:
        scheduler = self._scheduler
        await perform(
            self._run,
            state,
            lambda: planned_step(scheduler.ctx, state, inputs),
            lambda: scheduler.workload.position(state, sealed=self._sealed.is_set()),
        )

    async def _inputs(self, step: Step) -> list[StepState]:
        inputs = []
        for name in names_in(step):
            while name not in self._nodes and name not in self.known and not self._sealed.is_set():
                await self._grown.wait()
            if state := self._nodes[name].state if name in self._nodes else self.known.get(name):
                await self._scheduler.wait_for_output(state)
                inputs.append(state)
        while (step.replan or step is self._maybe_last) and not self._sealed.is_set():
            await self._grown.wait()
        await anyio.lowlevel.checkpoint_if_cancelled()
        return inputs

    def _wake(self) -> None:
        self._grown.set()
        self._grown = anyio.Event()
