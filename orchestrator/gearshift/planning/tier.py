"""The question that a policy is asked before each call to the planner."""

from __future__ import annotations

from gearshift.runtime.checkpoints import PinnedChoice
from gearshift.strategies.context import RunContext
from gearshift.types.model import TIERS
from gearshift.types.policy import PlanContext, PlanPurpose


class PlanDeclined(Exception):
    """The policy's answer that the planner is not to be called."""


async def planning_tier(ctx: RunContext, purpose: PlanPurpose) -> str | PlanDeclined:
    """The tier that the policy wants to plan, or its refusal."""
    run, policy = ctx.run, ctx.run.config.policy
    fresh = await policy.tier_of_plan(_context(ctx, purpose), run.config.route) if policy.routes_plans else "planner"
    if tier := run.checkpoints.pin(PinnedChoice.PLANNING_TIER, fresh):
        return tier
    declined = PlanDeclined(f"Policy {policy.name!r} declined to {purpose}.")
    run.notice("plan_declined", str(declined))
    return declined


def _context(ctx: RunContext, purpose: PlanPurpose) -> PlanContext:
    run, models = ctx.run, ctx.models
    tiers = {name: [each.model for each in models.pool.own(name) if each in models.allowed] for name in TIERS}
    return PlanContext(
        task=run.request.task.text,
        purpose=purpose,
        history=run.request.history,
        deps=run.request.deps,
        tools=tuple(run.config.tools.values()),
        seconds_left=run.seconds_left(),
        usd_left=models.spend.left,
        tiers={name: allowed for name, allowed in tiers.items() if allowed},
        budget=run.request.budget,
    )
