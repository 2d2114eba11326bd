"""Does one step: builds what it may see, runs its model or its tool, and records how it ended."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import anyio

from gearshift._util.text import as_text
from gearshift.errors import ConfigError
from gearshift.events import StepFinished
from gearshift.prompts import prompt
from gearshift.routing.context import Position
from gearshift.routing.router import route_and_run
from gearshift.runtime.run import Run
from gearshift.runtime.step import Attempt, StepState, briefing
from gearshift.runtime.vetting import check_of, tools_of
from gearshift.strategies.context import Job
from gearshift.strategies.race import ballot
from gearshift.tools.runner import Invocation
from gearshift.types.messages import Message
from gearshift.types.output import TEXT, output_type
from gearshift.types.plan import Step
from gearshift.types.references import MissingField, fill, mentions


@dataclass(slots=True)
class Work:
    """A step that is ready to run. `arguments` are a tool step's."""

    job: Job
    arguments: dict[str, Any] = field(default_factory=dict)


def whole_task(run: Run) -> Work:
    """The task as one step, which sees the history and answers to the final check."""
    ask = run.ask
    state = StepState.of(Step(id="main", task=ask.task.text if ask.task.text.strip() else "(an image)"))
    live = ask.check is None and ask.output is TEXT
    messages = (*ask.history, ask.task)
    return Work(
        Job(run=run, state=state, messages=messages, output=ask.output, check=ask.check, fork=run.fork, live=live)
    )


def planned_job(
    run: Run,
    state: StepState,
    inputs: Sequence[StepState],
    earlier: StepState | None,
    *,
    final: bool,
    plan_valid: anyio.Event,
) -> Work:
    """A step of a plan. It sees the task and the outputs that it needs, and nothing of how they were reached."""
    step, ask = state.step, run.ask
    outputs = {each.step.id: each.result.output for each in inputs}
    check = check_of(step, run.setup)
    job = Job(run=run, state=state, fork=run.fork, plan_valid=plan_valid)
    job.check = check.given(fill(step.check_args, outputs)) if check else None
    if step.tool is not None:
        job.tools = tools_of([step.tool], run.setup)
        return Work(job, fill(step.args, outputs))

    inlined = set(mentions(step.task))
    listed = "\n\n".join(
        f"Result of step {name}:\n{as_text(each)}" for name, each in outputs.items() if name not in inlined
    )
    text = prompt(
        "step", task=ask.task.text, inputs=f"{listed}\n\n" if listed else "", step=as_text(fill(step.task, outputs))
    )
    job.messages = (*ask.history, Message("user", text, ask.task.images))
    job.tools = None if step.tools is None else tools_of(step.tools, run.setup)
    job.output = ask.output if final and step.output is None else output_type(step.output)
    job.live = final and job.output is TEXT and ask.output is TEXT and job.check is None and ask.check is None
    if earlier and (reason := earlier.rejection or (earlier.answer and earlier.result.reason)):
        state.effects += earlier.effects
        job = job.told(briefing(earlier.answer.text if earlier.answer else "", reason, earlier.effects))
    return Work(job)


async def perform(run: Run, state: StepState, prepare: Callable[[], Work], position: Callable[[], Position]) -> None:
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
                state.answer = await route_and_run(work.job, position, lambda: best_answer(run, state))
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

    votes = [ballot(attempt.value) for attempt in state.attempts if attempt.valid]

    def merit(attempt: Attempt) -> tuple[bool, float, bool, int]:
        reliability = -run.experience.error_rate(attempt.endpoint) if attempt.endpoint else -1.0
        return attempt.verdict is True, reliability, attempt.verdict is None, votes.count(ballot(attempt.value))

    return max((attempt for attempt in reversed(state.attempts) if attempt.valid), key=merit, default=None)


async def _call_tool(work: Work) -> None:
    job, result = work.job, work.job.state.result
    assert job.tools
    call = Invocation(job, job.tools, next(iter(job.tools)), work.arguments)
    try:
        if call.has_effects or call.needs_approval:
            await job.await_plan()
        call.record()
        await call.seek_approval()
        call.join_line()
        await call.perform()
    finally:
        call.abandon()
    if call.is_error:
        result.status, result.reason = "failed", call.output
        return
    result.output = call.value
    verdict = await job.judge(call.value)
    result.status, result.reason = ("ok", None) if verdict else ("check_failed", verdict.feedback)
