"""A routing policy in a package of its own: the cheapest route that is sure enough."""

from gearshift import Cascade, Decision, Route, RouteContext, Single
from gearshift_policies import Adaptive

DEFAULT_RISK = 0.2


class Thrifty:
    """The cheapest route within the accepted risk, or what the default policy would choose if there is none."""

    def __init__(self) -> None:
        self._fallback = Adaptive()

    def route(self, context: RouteContext) -> Decision:
        routes: list[Route] = [Single(tier) for tier in context.tiers]
        if context.has_check:
            routes.append(Cascade("fast", "standard"))
        accepted = DEFAULT_RISK if context.risk is None else context.risk
        forecasts = {route: context.forecast(route) for route in routes if route not in context.tried}
        prices = {route: f.usd for route, f in forecasts.items() if f.usd is not None and f.risk <= accepted}
        if not prices:
            return self._fallback.route(context)
        cheapest = min(prices, key=prices.__getitem__)
        return Decision(cheapest, f"the cheapest route within a risk of {accepted:.0%}", forecasts[cheapest])
