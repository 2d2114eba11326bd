"""A question that a tool hands to another model, within the run that called the tool."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable
from typing import Any

from gearshift.errors import ToolError
from gearshift.runtime.gate import EffectGate
from gearshift.runtime.step import StepState
from gearshift.strategies.agent_loop import AgentLoop
from gearshift.strategies.context import StepContext, enclosing_step
from gearshift.strategies.stint import Stint
from gearshift.types.messages import Message
from gearshift.types.plan import Step
from gearshift.types.routes import Single
from gearshift.types.tool import toolset


async def delegate(task: str, tier: str, tools: Iterable[Callable[..., Any]]) -> str:
    """The answer of an agent loop that has a history of its own and `tools`, which must be read-only.

    It reads the caller's fork, and its calls are in the caller's trace, journal and budget.
    """
    if (caller := enclosing_step()) is None:
        raise ToolError("This tool works only when a run calls it.")
    name = f"delegate-{hashlib.sha256(task.encode(errors='replace')).hexdigest()[:8]}"  # part of its journal keys
    ctx = StepContext(
        run=caller.run,
        models=caller.models,
        runner=caller.runner,
        state=StepState.of(Step(id=name, task=task)),
        fork=caller.fork,
        gate=EffectGate(),
        messages=[Message("user", task)],
        tools=toolset(tools),
    )
    with caller.run.span("attempt", name, call_id=name, purpose="step") as span, caller.runner.spare_slot():
        attempt = await AgentLoop(Single(tier), ctx, Stint()).run()
        span.attributes["outcome"] = attempt.status
    if not attempt.accepted:
        raise ToolError(f"No answer was found. {attempt.reason}")
    return attempt.text
