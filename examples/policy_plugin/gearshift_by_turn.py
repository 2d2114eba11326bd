"""A policy that routes by turn: the standard model finds the way, and the fast one does the repetition."""

from gearshift import RouteContext, TurnContext

SAME_TOOL_TURNS = 3


class ByTurn:
    """Once the standard model has settled into calling one tool, the fast model keeps that up while it goes well."""

    def route(self, context: RouteContext) -> str:
        return "standard"

    def route_turn(self, context: TurnContext) -> str | None:
        turns = [message.calls for message in context.messages if message.calls][-SAME_TOOL_TURNS:]
        settled = len(turns) == SAME_TOOL_TURNS and len({call.name for calls in turns for call in calls}) == 1
        if context.bad_turns or not settled or "fast" not in context.tiers:
            return "standard"
        here, there = context.forecast(context.tier).usd, context.forecast("fast").usd
        return "fast" if here is None or there is None or there <= here else None  # a cold cache can cost more
