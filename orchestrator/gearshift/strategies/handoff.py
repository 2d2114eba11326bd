"""Hand-offs: an agent loop whose model may pass the conversation to a specialist, who goes on from its transcript."""

from __future__ import annotations

from dataclasses import replace

from gearshift.prompts import prompt
from gearshift.runtime.step import Attempt
from gearshift.strategies.agent_loop import AgentLoop
from gearshift.strategies.context import StepContext
from gearshift.strategies.stint import Stint
from gearshift.types.messages import Message
from gearshift.types.routes import Single


async def with_handoffs(route: Single, ctx: StepContext, stint: Stint) -> Attempt:
    """The attempt of whoever has the conversation last. Nobody gets it twice, so it cannot go round in a circle."""
    attempt = await AgentLoop(route, ctx, stint).run()
    while (name := stint.passed_to) and not attempt.final:
        attempt.handed_on = attempt.mixed = True  # that it passed the task on says nothing of its model
        if attempt.span:
            attempt.span.attributes |= {"outcome": "handed_off", "reason": attempt.reason}
        ctx.run.notice("handoff", f"{attempt.tier} hands the conversation to {name}.")
        ctx = replace(
            ctx,
            messages=(*attempt.messages, Message("notice", prompt("handoff", name=name))),
            tools=None,
            builtins=(),
            handoffs=[each for each in ctx.handoffs if each != attempt.tier],
            fork=attempt.fork,
            choose_tier=None,
        )
        stint = Stint(earlier_turns=attempt.earlier_turns + attempt.turns)
        attempt = await AgentLoop(Single(name), ctx, stint).run()
    return attempt
