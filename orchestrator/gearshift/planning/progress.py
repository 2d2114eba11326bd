"""What the planner is told of the steps so far, when it is asked to revise a plan or to go on with it."""

from __future__ import annotations

from collections.abc import Collection
from itertools import count

from gearshift.planning.steps import written_call
from gearshift.prompts import clip, paragraphs, prompt
from gearshift.runtime.run import Run
from gearshift.runtime.step import StepState, effects_notice
from gearshift.types.content import Content
from gearshift.types.messages import Message

_OUTPUT_CHARACTERS = 1_500
_WORK_CHARACTERS = 200


def revision_notice(run: Run) -> Message:
    """The request to revise a plan, with how each step ended and the effects that stand."""
    steps = "\n".join(_finished(each) if each.ok else _failed(each) for each in run.steps.values())
    return Message("notice", prompt("plan_revise", progress=paragraphs(steps, effects_notice(run.effects))))


def round_notice(run: Run, replan: StepState, standing: Collection[str], *, last: bool) -> Message:
    """The request to go on from a replan step.

    The outputs that the replan step asked to see get more room. Failures in this plan are left to a revision.
    """
    room = max(_OUTPUT_CHARACTERS, run.limits.tool_output // max(1, len(replan.needs)))

    def line(state: StepState) -> str:
        if state.ok:
            return _finished(state, room if state.id in replan.needs else _OUTPUT_CHARACTERS, _work(state))
        if state.id in standing:
            return f"- Step {state.id}{_work(state)} is in the plan already, and has no result yet."
        return _unfinished(state, _work(state))

    lines = [line(each) for each in run.steps.values() if each is not replan]
    fresh_id = next(name for number in count(2) if (name := f"next{number}") not in run.steps)
    text = prompt(
        "plan_go_on",
        progress=paragraphs("\n".join(lines), replan.step.task),
        again=prompt("plan_last_round") if last else prompt("plan_another_round", id=fresh_id),
    )
    asked_for = [run.steps[name].result.output for name in replan.needs]
    return Message("notice", text).attach(Content.of(asked_for).attachments)


def _work(state: StepState) -> str:
    """What a step does, which the planner does not know of a user's own."""
    step = state.step
    work = "a replan" if step.replan else step.task or written_call(step, step.args)
    each = "" if step.each is None else f", for each of {clip(Content.of(step.each).text, _WORK_CHARACTERS)}"
    return f" ({clip(work, _WORK_CHARACTERS)}{each})"


def _finished(state: StepState, room: int = _OUTPUT_CHARACTERS, work: str = "") -> str:
    if state.step.replan:
        return f"- Step {state.id} has had its turn to plan."
    finished = f"- Step {state.id}{work} finished: {clip(Content.of(state.result.output).text, room)}"
    if state.rejection is None:
        return finished
    return f"{finished}\n  The final check refused that answer: {clip(state.rejection, _OUTPUT_CHARACTERS)}"


def _unfinished(state: StepState, work: str = "") -> str:
    result = state.result
    return f"- Step {result.id}{work} did not finish: {clip(result.reason or result.status, _OUTPUT_CHARACTERS)}"


def _failed(state: StepState) -> str:
    failed = _unfinished(state)
    return f"{failed}\n  {prompt('plan_items_kept')}" if any(item.ok for item in state.items) else failed
