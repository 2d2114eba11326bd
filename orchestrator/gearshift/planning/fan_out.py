"""A fan-out: one step that is done for each item of a list, side by side."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

import anyio

from gearshift._util.model_json import find_json
from gearshift.errors import PlanError
from gearshift.events import StepProgress
from gearshift.planning.steps import StepInputs, recorded, written_call
from gearshift.planning.workload import Workload
from gearshift.prompts import clip
from gearshift.runtime.run import Run
from gearshift.runtime.step import Item, StepState
from gearshift.types.content import Content
from gearshift.types.plan import Step
from gearshift.types.references import MissingField, fill, mentions
from gearshift.types.result import StepResult

Perform = Callable[[StepState, StepInputs], Awaitable[None]]

_NAMED_FAILURES = 5
_QUOTE_CHARACTERS = 200
_IN_DOUBT = "Its call may have taken effect, so it was not made again. Only a step of its own can repeat it."


class FanOut:
    """One fan-out while it runs. Each item is a step of its own, and one that fails does not stop the others."""

    def __init__(
        self, run: Run, state: StepState, inputs: StepInputs, workload: Workload, earlier: Sequence[StepState]
    ) -> None:
        self._tries = _tries_at(state.step, earlier)
        self._run = run
        self._state = state
        self._inputs = inputs
        self._workload = workload
        self._done = 0

    async def run(self, perform: Perform) -> None:
        state = self._state
        with recorded(self._run, state) as span:
            try:
                values = self._values()
            except (MissingField, PlanError) as error:
                state.result.status, state.result.reason = "failed", str(error)
                return
            try:
                await self._do_each(values, perform)
            finally:
                span.attributes |= {"items": len(values), "done": self._done}
            self._conclude(values)

    def _values(self) -> Sequence[Any]:
        each, limit = self._state.step.each, self._run.limits.items
        values = fill(each, self._inputs.outputs)
        if isinstance(values, str):
            values = _written_list(values)
        if not isinstance(values, list | tuple):
            quote = clip(Content.of(values).text, _QUOTE_CHARACTERS)
            raise PlanError(f"Its each must be a list, and {each} is a {type(values).__name__}: {quote}")
        if len(values) > limit:
            raise PlanError(f"Its list has {len(values):,} items, and the most is {limit:,} (Limits.items).")
        return _with_finished(values, self._tries[-1].items) if self._tries and not isinstance(each, str) else values

    async def _do_each(self, values: Sequence[Any], perform: Perform) -> None:
        run, state, shared = self._run, self._state, self._shared_inputs()
        earlier = {value: items for other in self._tries for value, items in _by_value(other.items).items()}
        state.items = [
            StepState(state.step, StepResult(f"{state.id}[{place}]", "cancelled"), item=Item(place, value, len(values)))
            for place, value in enumerate(values)
        ]
        self._workload.remove([state])
        async with anyio.create_task_group() as tasks:
            for item, value in zip(state.items, values, strict=True):
                same = earlier.get(Content.of(value)) if earlier else None
                before = same.popleft() if same else None
                if before and before.ok:
                    item.result, item.risk, before.risk = replace(before.result, id=item.id), before.risk, 0.0
                    self._done += 1
                    self._workload.end(item)
                elif before and _may_have_taken_effect(before):
                    item.result, item.effects = replace(before.result, id=item.id, reason=_IN_DOUBT), before.effects
                else:
                    item.planned = run.recorder.elapsed()
                    run.checkpoints.step(item, [state], None, False)
                    self._workload.add([item])
                    tasks.start_soon(self._do, item, replace(shared, earlier=before), perform)
            run.emit(StepProgress(state.id, self._done, len(values)))

    async def _do(self, item: StepState, inputs: StepInputs, perform: Perform) -> None:
        await perform(item, inputs)
        self._workload.end(item)
        if item.ok:
            self._done += 1
            self._run.emit(StepProgress(self._state.id, self._done, len(self._state.items)))

    def _shared_inputs(self) -> StepInputs:
        """The inputs of every item. They lack the whole list, unless the step names that elsewhere too."""
        step = self._state.step
        hidden = set(mentions(step.each)).difference(mentions([step.task, step.args, step.check_args]))
        outputs = {name: each for name, each in self._inputs.outputs.items() if name not in hidden}
        return replace(self._inputs, outputs=outputs, final=False)

    def _conclude(self, values: Sequence[Any]) -> None:
        state, result = self._state, self._state.result
        failed = [(item.result, value) for item, value in zip(state.items, values, strict=True) if not item.ok]
        if not failed:
            result.status, result.output = "ok", [item.result.output for item in state.items]
            if state.step.tool is not None:
                state.call = f"{written_call(state.step, state.step.args)} for each item of {_quoted(values, 2_000)}"
            return
        statuses = {each.status for each, _ in failed}
        named = [
            f"{each.id} ({_quoted(value)}): {clip(each.reason or each.status, _QUOTE_CHARACTERS)}"
            for each, value in failed[:_NAMED_FAILURES]
        ]
        more = [f"And {len(failed) - len(named)} more."] if len(failed) > len(named) else []
        result.status = "paused" if "paused" in statuses else statuses.pop() if len(statuses) == 1 else "failed"
        result.reason = " ".join([f"{len(failed)} of {len(values)} items did not finish.", *named, *more])


def _may_have_taken_effect(state: StepState) -> bool:
    """Whether a tool item's call was cut short. A model is told of such a call, and decides for itself."""
    return state.step.tool is not None and any(each.status == "unknown" for each in state.effects)


def _tries_at(step: Step, earlier: Sequence[StepState]) -> list[StepState]:
    """The fan-outs that fell short and that this one is another try at, oldest first."""
    tries: list[StepState] = []
    for other in earlier:
        if _is_same_work(other.step, step):
            tries = [] if other.ok else [*tries, other]
    return tries


def _with_finished(values: Sequence[Any], before: Sequence[StepState]) -> Sequence[Any]:
    """The whole list, where a revision lists only what is left of it. The finished results would be lost otherwise."""
    finished = [_value(item) for item in before if item.ok]
    dropped = len(before) - len(finished) - len(values)
    if dropped < 0 or not set(map(Content.of, finished)).isdisjoint(map(Content.of, values)):
        return values
    if dropped:
        return [*finished, *values]
    left = iter(values)
    return [_value(item) if item.ok else next(left) for item in before]


def _is_same_work(first: Step, second: Step) -> bool:
    """Whether one fan-out mends the other. A planner keeps its id, or else what it does to each item."""
    same_kind = (first.tool, first.output) == (second.tool, second.output)
    return same_kind and (first.id == second.id or (first.task, first.args) == (second.task, second.args))


def _by_value(items: Sequence[StepState]) -> dict[Content, deque[StepState]]:
    found: dict[Content, deque[StepState]] = defaultdict(deque)
    for state in sorted(items, key=lambda item: not item.ok):
        found[Content.of(_value(state))].append(state)
    return found


def _value(state: StepState) -> Any:
    return state.item and state.item.value


def _quoted(value: Any, room: int = _QUOTE_CHARACTERS) -> str:
    return clip(Content.of(value).text, room)


def _written_list(text: str) -> Any:
    """The list that a text step or a tool wrote as JSON, or else the text."""
    found = find_json(text)
    alone = len(found.values) == 1 and not (found.broken or found.mentioned)
    return found.values[0] if alone else text
