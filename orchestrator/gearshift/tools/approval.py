"""Asks the application whether a call may run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gearshift._util import threads
from gearshift.types.checks import ApprovalRequest, Verdict

if TYPE_CHECKING:
    from gearshift.strategies.context import StepContext


async def refusal(ctx: StepContext, call_id: str, name: str, values: Mapping[str, Any]) -> str | None:
    """Why the call may not run, or None when it may. Anything short of a clear yes is a no."""
    run = ctx.run
    if run.config.approve is None:
        return "Refused: this tool needs approval, and there is nobody to give it."
    request = ApprovalRequest(name, values, run.context(ctx.fork, ctx.step_id, call_id))
    try:
        with run.span("wait", "approval", tool=name):
            answer = await threads.call(run.config.approve, request)
    except Exception as error:
        return f"Refused: asking for approval raised {type(error).__name__}: {error}"
    if answer is True or (isinstance(answer, Verdict) and answer):
        return None
    reason = answer.feedback if isinstance(answer, Verdict) else answer if isinstance(answer, str) else ""
    return f"Refused: {reason or 'the user did not approve this call.'}"
