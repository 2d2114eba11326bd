"""One step: what it may see, the running of its model or tool, and the record of how it ended."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import anyio

from gearshift.errors import ConfigError
from gearshift.events import StepFinished
from gearshift.prompts import clip, paragraphs, prompt
from gearshift.routing.context import Position
from gearshift.routing.router import route_and_run
from gearshift.runtime.gate import Signal
from gearshift.runtime.run import Run
from gearshift.runtime.step import Attempt, StepState, failure_notice
from gearshift.runtime.tool_call import StepPaused
from gearshift.runtime.vetting import check_of, output_of, tools_of
from gearshift.strategies.context import RunContext, StepContext
from gearshift.strategies.race import vote_key
from gearshift.telemetry.spans import Span
from gearshift.types.content import Content
from gearshift.types.messages import Message
from gearshift.types.output import TEXT
from gearshift.types.plan import ITEM, Step, tool_name
from gearshift.types.references import MissingField, fill, mentions

_CALL_CHARACTERS = 2_000


@dataclass(frozen=True, slots=True)
class StepInputs:
    """What a step of a plan is given when it becomes ready."""

    outputs: Mapping[str, Any]
    calls: Mapping[str, str]
    """The calls behind those outputs that say too little alone, such as a tool's `None`."""
    sealed: anyio.Event
    earlier: StepState | None
    """The step that this one takes the place of."""
    final: bool

    @classmethod
    def of(
        cls, needs: Sequence[StepState], sealed: anyio.Event, earlier: StepState | None, *, final: bool
    ) -> StepInputs:
        outputs = {each.id: _output(each) for each in needs}
        calls = {each.id: each.call for each in needs if each.call and not is_text(each.result.output)}
        return cls(outputs, calls, sealed, earlier, final)


def _output(state: StepState) -> Any:
    outputs = {each.id: each.result.output for each in state.sources()}
    return outputs.popitem()[1] if len(outputs) == 1 else outputs


def is_text(output: Any) -> bool:
    return isinstance(output, str) and bool(output.strip())


def written_call(step: Step, arguments: Any) -> str:
    return f"{tool_name(step)}({clip(Content.of(arguments).text, _CALL_CHARACTERS)})"


@dataclass(slots=True)
class PreparedStep:
    """A step that is ready to run. `arguments` are a tool step's."""

    ctx: StepContext
    arguments: dict[str, Any] = field(default_factory=dict)


def whole_task(root: RunContext) -> PreparedStep:
    """The task as one step, which sees the history and answers to the final check."""
    request = root.run.request
    state = StepState.of(Step(id="main", task=request.task.text if request.task.text.strip() else "(an attachment)"))
    live = request.check is None and request.output is TEXT
    messages = (*request.history, request.task)
    ctx = root.step(state, messages=messages, output=request.output, check=request.check, live=live, final=True)
    ctx.handoffs = list(root.run.config.handoffs)
    return PreparedStep(ctx)


def planned_step(root: RunContext, state: StepState, inputs: StepInputs) -> PreparedStep:
    """A step of a plan. It sees the task and the outputs that it needs, and nothing of how they were reached."""
    run, step, request = root.run, state.step, root.run.request
    outputs = {**inputs.outputs, ITEM: state.item.value} if state.item else inputs.outputs
    check = check_of(step, run.config)
    ctx = root.step(state)
    ctx.gate = ctx.gate.after(Signal("plan", inputs.sealed, holds_approvals=step.tool is not None))
    ctx.check = check.given(fill(step.check_args, outputs)) if check else None
    if step.tool is not None:
        ctx.tools = tools_of([step.tool], run.config)
        return PreparedStep(ctx, fill(step.args, outputs))

    task, inlined = step.task, set(mentions(step.task))
    if state.item and ITEM not in inlined:
        task, inlined = prompt("step_item", step=task), inlined | {ITEM}
    shown = {name: Content.of(each) for name, each in outputs.items()}
    listed = paragraphs(*(_listed(name, each.text, inputs) for name, each in shown.items() if name not in inlined))
    ctx.task = Content.of(fill(task, outputs)).text
    text = prompt("step", task=request.task.text, inputs=f"{listed}\n\n" if listed else "", step=ctx.task)
    attachments = (*request.task.attachments, *(part for each in shown.values() for part in each.attachments))
    ctx.messages = (*request.history, Message("user", text).attach(attachments))
    ctx.tools = None if step.tools is None else tools_of(step.tools, run.config)
    ctx.output = request.output if inputs.final and step.output is None else output_of(step)
    ctx.final = inputs.final
    ctx.live = inputs.final and ctx.output is request.output is TEXT and ctx.check is None and request.check is None
    if (earlier := inputs.earlier) and (reason := earlier.rejection or (earlier.answer and earlier.result.reason)):
        state.effects += earlier.effects
        ctx = ctx.told(failure_notice(earlier.answer.text if earlier.answer else "", reason, earlier.effects))
    return PreparedStep(ctx)


def _listed(name: str, output: str, inputs: StepInputs) -> str:
    call = f"Step {name} called {inputs.calls[name]}.\n" if name in inputs.calls else ""
    return f"{call}Result of step {name}:\n{output}"


@contextmanager
def recorded(run: Run, state: StepState) -> Iterator[Span]:
    """A step's span, and the event of its end."""
    step, result = state.step, state.result
    place = {"item": state.item.position} if state.item else {"asked_by": state.asked_by} if state.asked_by else {}
    with run.span("step", state.id, planned=state.planned, **place) as span:
        try:
            yield span
        finally:
            span.content = {"task": step.task, "arguments": step.args, "output": result.output}
            span.attributes |= {"outcome": result.status, "needs": list(state.needs)}
            run.emit(
                StepFinished(state.id, result.status, result.output, result.reason, run.recorder.elapsed() - span.start)
            )


async def perform(
    run: Run, state: StepState, prepare: Callable[[], PreparedStep], position: Callable[[], Position]
) -> None:
    """Run a step's model or tool, and record how it ended. Both functions are called only once it has begun."""
    step, result = state.step, state.result
    with recorded(run, state):
        try:
            try:
                work = prepare()
            except (MissingField, ConfigError) as error:
                result.status, result.reason = "failed", str(error)
                return
            if step.tool is not None:
                await _call_tool(work)
            else:
                state.answer = await route_and_run(work.ctx, position, lambda: best_answer(run, state))
                result.status, result.reason = state.answer.status, state.answer.reason or None
        except* StepPaused:
            result.status, result.reason = "paused", "It waits for approval."
        finally:
            if best := best_answer(run, state):
                result.output, result.model = best.value, best.endpoint.model.id if best.endpoint else None


def best_answer(run: Run, state: StepState) -> Attempt | None:
    """The accepted answer, or else a complete one from the most reliable model: its commonest, then its latest."""
    if state.answer and state.answer.accepted:
        return state.answer

    votes = [vote_key(attempt.value) for attempt in state.attempts if attempt.valid]

    def merit(attempt: Attempt) -> tuple[bool, float, bool, int]:
        agreeing = votes.count(vote_key(attempt.value))
        return attempt.verdict is True, reliability(run, attempt), attempt.verdict is None, agreeing

    return max((attempt for attempt in reversed(state.attempts) if attempt.valid), key=merit, default=None)


def reliability(run: Run, attempt: Attempt) -> float:
    """A sort key that is highest for the attempt whose model errs least."""
    return -run.config.stats.error_rate(attempt.endpoint) if attempt.endpoint else -1.0


async def _call_tool(work: PreparedStep) -> None:
    ctx, result = work.ctx, work.ctx.state.result
    assert ctx.tools
    call = ctx.runner.prepare(ctx, ctx.tools, next(iter(ctx.tools)), work.arguments)
    try:
        await ctx.gate.wait(ctx.run, [call])
        call.issue()
        await ctx.runner.execute(call)
    finally:
        call.abandon()
    if call.is_error:
        result.status, result.reason = "failed", call.output
        return
    result.output = call.value
    if not (ctx.state.item or is_text(call.value)):
        ctx.state.call = written_call(ctx.state.step, work.arguments)
    verdict = await ctx.judge(call.value)
    result.status, result.reason = ("ok", None) if verdict else ("check_failed", verdict.feedback)
