"""The scheduler, which starts each step the moment its own inputs are ready. There are no waves."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskGroup

from gearshift.events import StepFinished, StepPlanned
from gearshift.planning.steps import perform, planned_step
from gearshift.routing.context import Position
from gearshift.runtime.step import StepState
from gearshift.strategies.context import RunContext
from gearshift.types.plan import Step, dependencies, names_in, require_new_id


class Scheduler:
    """The graph of a run's steps, over its first plan and every revision."""

    def __init__(self, ctx: RunContext) -> None:
        self.ctx = ctx
        self.run = ctx.run
        self.needs: dict[str, list[str]] = {}
        """What each step that still counts needs: the finished steps, and all of the latest plan's."""
        self.ends: list[StepState] = []
        """The steps that the answer comes from: those that no other needs, as of the latest valid plan."""

    async def follow(self, steps: Iterable[Step]) -> None:
        """Run steps that are all known at the start."""
        async with anyio.create_task_group() as tasks:
            schedule = Schedule(self, tasks)
            for step in steps:
                schedule.add(step)
            schedule.seal()

    def finished(self) -> dict[str, StepState]:
        return {name: state for name, state in self.run.steps.items() if state.result.status == "ok"}

    def soundness(self) -> float:
        return math.prod(1 - state.risk for state in self.finished().values())

    def unfinished(self) -> list[StepState]:
        return [state for name in self.needs if (state := self.run.steps[name]).result.status != "ok"]

    def adopt(self, graph: Mapping[str, list[str]]) -> None:
        """Let a valid plan replace the unfinished steps. A refused answer counts only if that plan builds on it."""
        finished = self.finished()
        used = {need for needs in graph.values() for need in needs}
        kept = {name for name, state in finished.items() if state.rejection is None or name in used}
        counting = kept | (graph.keys() - finished.keys())
        self.needs = {name: needs for name, needs in {**self.needs, **graph}.items() if name in counting}
        needed = {need for needs in self.needs.values() for need in needs}
        self.ends = [state for name, state in self.run.steps.items() if name in self.needs and name not in needed]


@dataclass(slots=True)
class _ScheduledStep:
    state: StepState
    earlier: StepState | None
    """The step of an earlier plan whose id this one took."""
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    ended: anyio.Event = field(default_factory=anyio.Event)


class Schedule:
    """One plan while it runs. Steps may be added as they are written; effects wait for `seal`."""

    def __init__(self, scheduler: Scheduler, tasks: TaskGroup) -> None:
        self.steps: dict[str, Step] = {}
        self._scheduler = scheduler
        self._run = scheduler.run
        self._tasks = tasks
        self._finished = scheduler.finished()
        self._nodes: dict[str, _ScheduledStep] = {}
        self._sealed = anyio.Event()
        self._grown = anyio.Event()
        self._only_end: StepState | None = None
        self._after: dict[str, int] = {}
        self._model_steps = self._open_model_steps = 0
        self._soundness = scheduler.soundness()

    @property
    def added(self) -> int:
        return len(self._nodes)

    def add(self, step: Step) -> None:
        require_new_id(step, self.steps)
        self.steps[step.id] = step
        done = self._finished.get(step.id)
        if done and done.step == step and (done.rejection is None or step.tool):
            return
        node = self._nodes[step.id] = _ScheduledStep(StepState.of(step), self._run.steps.get(step.id))
        self._run.steps[step.id] = node.state
        if done:  # it is finished no longer
            self._soundness = self._scheduler.soundness()
        node.state.planned = self._run.recorder.elapsed()
        self._model_steps += step.task is not None
        self._open_model_steps += step.task is not None
        self._run.emit(StepPlanned(step.id, step))
        self._tasks.start_soon(self._work, node)
        self._wake()

    def seal(self) -> None:
        """The plan is complete. Raises `PlanError` if it cannot run."""
        graph = dependencies(list(self.steps.values()), self._finished)
        if self._nodes:
            self._scheduler.adopt(graph)
        ends = self._scheduler.ends
        self._only_end = ends[0] if len(ends) == 1 else None
        writer = int(self._only_end is None)
        self._model_steps += writer
        self._open_model_steps += writer
        for name in reversed(graph):
            chain = self._after.setdefault(name, writer) + (self.steps[name].task is not None)
            for need in graph[name]:
                self._after[need] = max(self._after.get(need, 0), chain)
        self._sealed.set()
        self._wake()

    def withdraw(self) -> Schedule:
        """Undo a plan that turned out to be bad, and return an empty schedule. It has had no effects."""
        for name, node in self._nodes.items():
            node.scope.cancel()
            if node.earlier:
                self._run.steps[name] = node.earlier
            else:
                del self._run.steps[name]
        self._nodes = {}
        return Schedule(self._scheduler, self._tasks)

    async def _work(self, node: _ScheduledStep) -> None:
        run, state = self._run, node.state
        with node.scope:
            try:
                inputs = await self._inputs(state.step)
            except BaseException:
                self._end_unstarted(state)
                raise
            state.needs = [each.step.id for each in inputs]
            final = run.checkpoints.step(state, inputs, node.earlier, state is self._only_end)
            if blocker := next((each.result for each in inputs if each.result.status != "ok"), None):
                state.result.status = "skipped"
                state.result.reason = f"It needs step {blocker.id!r}, which ended as {blocker.status}."
                with run.span("step", state.step.id, planned=state.planned, outcome="skipped", needs=state.needs):
                    self._end_unstarted(state)
            else:
                await perform(
                    run,
                    state,
                    lambda: planned_step(
                        self._scheduler.ctx, state, inputs, node.earlier, final=final, sealed=self._sealed
                    ),
                    lambda: self._position(state.step),
                )
            self._open_model_steps -= state.step.task is not None
            if state.result.status == "ok":
                self._soundness *= 1 - state.risk
            node.ended.set()

    async def _inputs(self, step: Step) -> list[StepState]:
        inputs = []
        for name in names_in(step):
            while name not in self._nodes and name not in self._finished and not self._sealed.is_set():
                await self._grown.wait()
            if node := self._nodes.get(name):
                await node.ended.wait()
                inputs.append(node.state)
            elif name in self._finished:
                inputs.append(self._finished[name])
        await anyio.lowlevel.checkpoint_if_cancelled()
        return inputs

    def _position(self, step: Step) -> Position:
        """Until the plan is complete, assume that one more step follows this one."""
        unknown = int(not self._sealed.is_set())
        after = self._after.get(step.id, unknown)
        return Position(self._model_steps + unknown, self._open_model_steps + unknown, after, self._soundness)

    def _end_unstarted(self, state: StepState) -> None:
        self._run.emit(StepFinished(state.step.id, state.result.status, None, state.result.reason, 0.0))

    def _wake(self) -> None:
        self._grown.set()
        self._grown = anyio.Event()
