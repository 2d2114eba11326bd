"""One step: what it may see, the running of its model or tool, and the record of how it ended."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import anyio

from gearshift.errors import ConfigError
from gearshift.events import StepFinished
from gearshift.prompts import prompt
from gearshift.routing.context import Position
from gearshift.routing.router import route_and_run
from gearshift.runtime.gate import Signal
from gearshift.runtime.run import Run
from gearshift.runtime.step import Attempt, StepState, failure_notice
from gearshift.runtime.vetting import check_of, tools_of
from gearshift.strategies.context import RunContext, StepContext
from gearshift.strategies.race import vote_key
from gearshift.types.content import Content
from gearshift.types.messages import Message
from gearshift.types.output import TEXT, output_type
from gearshift.types.plan import Step
from gearshift.types.references import MissingField, fill, mentions


@dataclass(slots=True)
class PreparedStep:
    """A step that is ready to run. `arguments` are a tool step's."""

    ctx: StepContext
    arguments: dict[str, Any] = field(default_factory=dict)


def whole_task(root: RunContext) -> PreparedStep:
    """The task as one step, which sees the history and answers to the final check."""
    request = root.run.request
    state = StepState.of(Step(id="main", task=request.task.text if request.task.text.strip() else "(an image)"))
    live = request.check is None and request.output is TEXT
    messages = (*request.history, request.task)
    return PreparedStep(root.step(state, messages=messages, output=request.output, check=request.check, live=live))


def planned_step(
    root: RunContext,
    state: StepState,
    inputs: Sequence[StepState],
    earlier: StepState | None,
    *,
    final: bool,
    sealed: anyio.Event,
) -> PreparedStep:
    """A step of a plan. It sees the task and the outputs that it needs, and nothing of how they were reached."""
    run, step, request = root.run, state.step, root.run.request
    outputs = {each.step.id: each.result.output for each in inputs}
    check = check_of(step, run.config)
    ctx = root.step(state)
    ctx.gate = ctx.gate.after(Signal("plan", sealed, holds_approvals=step.tool is not None))
    ctx.check = check.given(fill(step.check_args, outputs)) if check else None
    if step.tool is not None:
        ctx.tools = tools_of([step.tool], run.config)
        return PreparedStep(ctx, fill(step.args, outputs))

    inlined = set(mentions(step.task))
    shown = {name: Content.of(each) for name, each in outputs.items()}
    listed = "\n\n".join(f"Result of step {name}:\n{each.text}" for name, each in shown.items() if name not in inlined)
    ctx.task = Content.of(fill(step.task, outputs)).text
    text = prompt("step", task=request.task.text, inputs=f"{listed}\n\n" if listed else "", step=ctx.task)
    images = (*request.task.images, *(image for each in shown.values() for image in each.images))
    ctx.messages = (*request.history, Message("user", text, images))
    ctx.tools = None if step.tools is None else tools_of(step.tools, run.config)
    ctx.output = request.output if final and step.output is None else output_type(step.output)
    ctx.live = final and ctx.output is TEXT and request.output is TEXT and ctx.check is None and request.check is None
    if earlier and (reason := earlier.rejection or (earlier.answer and earlier.result.reason)):
        state.effects += earlier.effects
        ctx = ctx.told(failure_notice(earlier.answer.text if earlier.answer else "", reason, earlier.effects))
    return PreparedStep(ctx)


async def perform(
    run: Run, state: StepState, prepare: Callable[[], PreparedStep], position: Callable[[], Position]
) -> None:
    step, result = state.step, state.result
    with run.span("step", step.id, planned=state.planned) as span:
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
        finally:
            if best := best_answer(run, state):
                result.output, result.model = best.value, best.endpoint.model.id if best.endpoint else None
            span.content = {"task": step.task, "arguments": step.args, "output": result.output}
            span.attributes |= {"outcome": result.status, "needs": list(state.needs)}
            run.emit(
                StepFinished(step.id, result.status, result.output, result.reason, run.recorder.elapsed() - span.start)
            )


def best_answer(run: Run, state: StepState) -> Attempt | None:
    """The accepted answer, or else a complete one from the most reliable model: its commonest, then its latest."""
    if state.answer and state.answer.accepted:
        return state.answer

    votes = [vote_key(attempt.value) for attempt in state.attempts if attempt.valid]

    def merit(attempt: Attempt) -> tuple[bool, float, bool, int]:
        reliability = -run.config.stats.error_rate(attempt.endpoint) if attempt.endpoint else -1.0
        return attempt.verdict is True, reliability, attempt.verdict is None, votes.count(vote_key(attempt.value))

    return max((attempt for attempt in reversed(state.attempts) if attempt.valid), key=merit, default=None)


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
    verdict = await ctx.judge(call.value)
    result.status, result.reason = ("ok", None) if verdict else ("check_failed", verdict.feedback)
