"""The default policy: the route with the least expected loss."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gearshift import Budget, Decision, Forecast, Outcome, Route, RouteContext, Single
from gearshift_policies.candidates import distinct_tiers, ensembles, on_lane, openers, simple_routes

_COST_CEILING = 8
_RISK_SLACK = 0.01
_HARD = 0.7
_SEEN_ENOUGH = 10
_RETRY_AFTER = 30
_NO_BUDGET = Budget()
_STANDARD = Single("standard")


class _Option(NamedTuple):
    route: Route
    forecast: Forecast
    risk: float
    loss: float


class Adaptive:
    """The policy `adaptive`: the least `seconds + P(wrong or late) * mistake_seconds + usd * seconds_per_usd`."""

    def __init__(self) -> None:
        self._unused_for: Counter[str] = Counter()

    def route(self, context: RouteContext) -> Decision:
        options = _weigh(context, simple_routes(context))
        ceiling = _cost_ceiling(context, options)
        if context.lanes:
            options += list(_worthwhile_lanes(context, options))
        options += _weigh(context, _worthwhile_ensembles(context, options, ceiling))
        if context.tried:
            options = [each for each in options if each.loss < context.budget.mistake_seconds]
            if not options:
                return Decision(context.tried[-1], "no other try is likely to save more than it costs")

        ranked, reason = _rank(options, context.risk, ceiling)
        choice = ranked[0]
        if not context.tried and (cautious := _uninformed_choice(context, ranked)):
            choice, reason = cautious, "nothing is known of the fast model's answers, and no check would catch them"
        elif not context.tried and (trial := self._trial(context, ranked, ceiling)):
            choice, reason = trial, "trying a tier that has gone unused, since the check makes that safe"
        others = [
            Decision(each.route, _objection(each, choice, context.risk, ceiling), each.forecast)
            for each in ranked
            if each is not choice
        ]
        return Decision(choice.route, reason, choice.forecast, tuple(others))

    def observe(self, outcome: Outcome) -> None:
        if outcome.correct is None:
            used = openers(outcome.decision.route)
            for tier in ("fast", "standard", "planner"):
                self._unused_for[tier] = 0 if tier in used else self._unused_for[tier] + 1

    def _trial(self, context: RouteContext, ranked: list[_Option], ceiling: float) -> _Option | None:
        """The best way to hear from a neglected tier that is no likelier to be late, and keeps the budget."""
        best = ranked[0]
        for tier in distinct_tiers(context) if context.has_check else ():
            if self._unused_for[tier] < _RETRY_AFTER or tier in openers(best.route):
                continue
            for each in ranked:
                backed = set(each.route.tiers()) >= set(best.route.tiers())
                timely = each.forecast.p_late <= best.forecast.p_late + _RISK_SLACK
                within = (each.forecast.usd or 0) <= ceiling and (context.risk is None or each.risk <= context.risk)
                if backed and timely and within and tier in openers(each.route):
                    self._unused_for[tier] = 0
                    return each
        return None


def _weigh(context: RouteContext, routes: Iterable[Route]) -> list[_Option]:
    budget, options = context.budget, []
    for route in routes:
        if route not in context.tried:
            forecast = context.forecast(route)
            risk = forecast.risk
            loss = forecast.seconds + risk * budget.mistake_seconds + (forecast.usd or 0) * budget.seconds_per_usd
            options.append(_Option(route, forecast, risk, loss))
    return options


def _cost_ceiling(context: RouteContext, options: list[_Option]) -> float:
    if context.budget.usd is not None:
        return context.usd_left
    standard = options[0].forecast if options and options[0].route == _STANDARD else context.forecast(_STANDARD)
    return min(context.usd_left, _COST_CEILING * (standard.usd or math.inf))


def _worthwhile_lanes(context: RouteContext, simple: list[_Option]) -> Iterator[_Option]:
    """Speed is bought to be on time and sold to keep a cap, or else as the user's own price of time says."""
    budget, usual = context.budget, _NO_BUDGET.seconds_per_usd
    for each in simple:
        if budget.seconds_per_usd < usual:
            yield from _weigh(context, on_lane(context, each.route, "priority"))
        elif (timelier := each.forecast.p_late - _RISK_SLACK) > 0:
            faster = _weigh(context, on_lane(context, each.route, "priority"))
            yield from (option for option in faster if option.forecast.p_late < timelier)
        if budget.usd is not None or budget.seconds_per_usd > usual:
            yield from _weigh(context, on_lane(context, each.route, "flex"))


def _worthwhile_ensembles(context: RouteContext, simple: list[_Option], ceiling: float) -> Iterable[Route]:
    """They are candidates when simpler routes miss the risk, the step is hard, or their record is known."""
    routes, risk = ensembles(context), context.risk
    missed = risk is not None and all(each.risk > risk or (each.forecast.usd or 0) > ceiling for each in simple)
    if missed or (context.step.difficulty or 0) >= _HARD or not (simple or context.tried):
        return routes
    return routes if routes and context.evidence(routes[0]) >= _SEEN_ENOUGH else ()


def _rank(options: list[_Option], risk: float | None, ceiling: float) -> tuple[list[_Option], str]:
    """The options, best first, and why the first is."""
    affordable = [each for each in options if (each.forecast.usd or 0) <= ceiling]
    if not affordable:
        return sorted(options, key=lambda each: each.forecast.usd or 0), "no route fits the money; this is the cheapest"
    least = min(each.risk for each in affordable)
    if risk is None:
        allowed, reason = 1.0, "least loss"
    elif least <= risk:
        allowed, reason = risk, f"least loss within the risk of {risk:.1%}"
    else:
        allowed, reason = least + _RISK_SLACK, f"no route meets the risk of {risk:.1%}; least loss among the safest"
    return sorted(
        options, key=lambda each: ((each.forecast.usd or 0) > ceiling, each.risk > allowed, each.loss)
    ), reason


def _uninformed_choice(context: RouteContext, ranked: list[_Option]) -> _Option | None:
    """With no check, no budget and no evidence, speed alone does not justify a riskier model."""
    best = ranked[0]
    if best.route == _STANDARD or context.has_check or context.budget != _NO_BUDGET or context.evidence(best.route):
        return None
    return next((each for each in ranked if each.route == _STANDARD and each.risk < best.risk), None)


def _objection(option: _Option, choice: _Option, risk: float | None, ceiling: float) -> str:
    if (option.forecast.usd or 0) > ceiling:
        return "costs too much"
    if risk is not None and option.risk > max(risk, choice.risk):
        return "too risky"
    return f"loss {option.loss:.1f} s against {choice.loss:.1f} s"
