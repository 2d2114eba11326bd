"""The default policy: the route with the least expected loss."""

from collections.abc import Iterator

from gearshift import Cascade, Decision, Ensemble, Forecast, Route, RouteContext, Single

_COST_CEILING = 8
_RISK_SLACK = 0.01
_HARD = 0.7


class Adaptive:
    """Minimises `seconds + P(wrong or late) * mistake_seconds + usd * seconds_per_usd` within the step's budget."""

    def route(self, context: RouteContext) -> Decision:
        options = {route: context.forecast(route) for route in _simple(context) if route not in context.tried}
        hard = (context.step.difficulty or 0) >= _HARD
        missed = context.risk is not None and all(forecast.risk > context.risk for forecast in options.values())
        if (hard or missed) and "ensemble" in context.limits.routes and "standard" in context.tiers:
            options[Ensemble()] = context.forecast(Ensemble())
        if not options:
            return Decision(context.tried[-1], "nothing is left to try")

        ceiling = context.usd_left
        if context.budget.usd is None:
            ceiling = _COST_CEILING * (context.forecast("standard").usd or float("inf"))
        affordable = {route: each for route, each in options.items() if (each.usd or 0) <= ceiling} or options
        least_risk = min(forecast.risk for forecast in affordable.values())
        met = context.risk is None or least_risk <= context.risk
        allowed = (1.0 if context.risk is None else context.risk) if met else least_risk + _RISK_SLACK

        ranked = sorted(affordable, key=lambda route: (options[route].risk > allowed, _loss(options[route], context)))
        reason = "least loss" if met else f"no route meets the risk of {context.risk:.1%}; least loss among the safest"
        return Decision(ranked[0], reason, options[ranked[0]], tuple(Decision(r, "", options[r]) for r in ranked[1:]))


def _simple(context: RouteContext) -> Iterator[Route]:
    tiers = [tier for tier in ("standard", "fast") if tier in context.tiers] or list(context.tiers)
    yield from map(Single, tiers)
    if context.has_check and len(tiers) == 2 and "cascade" in context.limits.routes:
        yield Cascade("fast", "standard")


def _loss(forecast: Forecast, context: RouteContext) -> float:
    budget = context.budget
    return forecast.seconds + forecast.risk * budget.mistake_seconds + (forecast.usd or 0) * budget.seconds_per_usd
