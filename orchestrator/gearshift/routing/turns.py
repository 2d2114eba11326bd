"""The question that a policy is asked before each turn of a tool loop."""

from __future__ import annotations

from gearshift.forecast.forecaster import Forecaster
from gearshift.strategies.context import StepContext, TurnState
from gearshift.types.messages import message_tokens
from gearshift.types.policy import Forecast, RouteContext, TurnContext
from gearshift.types.routes import Single


async def choose_tier(
    ctx: StepContext, routed: RouteContext, forecaster: Forecaster, turn: TurnState
) -> tuple[str, float] | None:
    """The tier that the policy moves the turn to, and the seconds that a reply of that tier takes."""
    run, stats, profile, messages = ctx.run, ctx.models.stats, forecaster.step, turn.attempt.messages
    taken, left = turn.attempt.earlier_turns + turn.attempt.turns, max(0.0, ctx.due - run.now())

    def prompt_tokens() -> int:
        return profile.prompt_tokens - message_tokens(profile.messages) + message_tokens(messages)

    def forecast(tier: str) -> Forecast:
        rest = profile._replace(messages=messages, prompt_tokens=prompt_tokens(), turns_taken=taken, seconds_left=left)
        rest = rest._replace(check=None, rejected=(), first_token_left=float("inf"))
        return Forecaster(stats, rest, run.config.route).forecast(Single(tier))

    context = TurnContext(
        step=routed.step,
        deps=routed.deps,
        messages=tuple(messages),
        tier=turn.tier,
        turns=taken,
        bad_turns=turn.bad_turns,
        hurried=turn.hurried,
        successor=turn.successor,
        seconds_left=left,
        usd_left=ctx.models.spend.left,
        tiers=routed.tiers,
        budget=routed.budget,
        forecast=forecast,
    )
    tier = await run.config.policy.tier_of_turn(context, run.config.route)
    if tier is None or tier == turn.tier:
        return None
    return tier, stats.call_seconds(profile.endpoint(Single(tier)), prompt_tokens())
