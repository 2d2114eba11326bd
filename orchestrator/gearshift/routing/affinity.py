"""Affinity: a tool loop that its caller runs keeps its model, and so its cache, unless there is cause to move."""

from __future__ import annotations

from collections.abc import Sequence

from gearshift.runtime.turn import TurnTerms
from gearshift.strategies.context import StepContext
from gearshift.types.messages import Message
from gearshift.types.policy import Decision, Forecast, RouteContext, TurnContext
from gearshift.types.routes import Single

_LATENESS = 0.05
"""How much likelier to be late a turn may be for staying."""


async def with_affinity(ctx: StepContext, terms: TurnTerms, context: RouteContext, fresh: Decision) -> Decision:
    """The decision for a turn of a caller's loop. `fresh` is what the policy chose as if no loop led up to it."""
    opener, config = next(fresh.route.tiers()), ctx.run.config
    tiers = (opener, *context.tiers)
    author = terms.author(ctx.models.allowed)
    tier = next((each for each in tiers if author and author.model in context.tiers.get(each, ())), None)
    if tier is None:
        return fresh
    if config.policy.routes_turns:
        moved = await config.policy.tier_of_turn(_turn_context(ctx, terms, context, tier), config.route)
        if moved not in (None, tier):
            return fresh if moved in fresh.route.tiers() else Decision(Single(moved), "the policy moved the tool loop")
    staying = context.forecast(Single(tier))
    if tier == opener or _breaks_budget(staying, fresh.forecast or context.forecast(fresh.route), context):
        return fresh
    return Decision(Single(tier), "the tool loop keeps its model", staying, (fresh,))


def _breaks_budget(staying: Forecast, moving: Forecast, context: RouteContext) -> bool:
    return (
        staying.p_late > moving.p_late + _LATENESS
        or (staying.usd or 0) > max(context.usd_left, moving.usd or 0)
        or (not staying.meets(context.risk) and staying.risk > moving.risk)
    )


def _turn_context(ctx: StepContext, terms: TurnTerms, context: RouteContext, tier: str) -> TurnContext:
    return TurnContext(
        step=context.step,
        deps=context.deps,
        messages=ctx.messages,
        tier=tier,
        turns=sum(message.role == "assistant" for message in terms.progress),
        bad_turns=_bad_turns(terms.progress),
        hurried=False,
        successor=None,
        seconds_left=context.seconds_left,
        usd_left=context.usd_left,
        tiers=context.tiers,
        budget=context.budget,
        forecast=context.forecast,
    )


def _bad_turns(progress: Sequence[Message]) -> int:
    """The latest turns in a row in which each call failed, or was a repeat with the same result."""
    results = {message.call_id: message for message in progress if message.role == "tool"}
    seen: set[tuple[str, str, str]] = set()
    bad = 0
    for calls in (message.calls for message in progress if message.calls):
        answered = [(call, results[call.id]) for call in calls if call.id in results]
        useful = {(call.name, call.arguments, result.text) for call, result in answered if not result.is_error}
        bad = bad + 1 if useful <= seen else 0
        seen |= useful
    return bad
