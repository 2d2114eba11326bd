"""The default policy: the route with the least expected loss, among those that are no worse than the standard model."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeGuard

from gearshift import Backstop, Cascade, Decision, Forecast, Outcome, Relay, Route, RouteContext, Single, TurnContext
from gearshift_policies.candidates import (
    NO_BUDGET,
    STANDARD,
    Tiers,
    ensembles,
    on_lane,
    open_tiers,
    openers,
    simple_routes,
    with_lookahead,
)

_COST_CEILING = 8
"""With no `usd` budget, the most that a route may cost, over the standard model's cost."""
_RISK_SLACK = 0.01
_RETRIED_SLACK = 0.02
"""The slack over the standard model with its retries. Any less, and an unmeasured fast model could not open."""
_HARD = 0.7
"""The difficulty from which a step is offered ensembles."""
_SEEN_ENOUGH = 10
_IDLE_STEPS = 30
_COMPARED_ENOUGH = 200
_TROUBLE = 3
"""The bad turns in a row after which the fast model is replaced."""
_LIKELY = 0.5
_NOTABLE_GAIN = 0.05


@dataclass(slots=True, eq=False)
class _Option:
    route: Route
    forecast: Forecast
    loss: float
    objection: str = ""
    """Why it is ruled out, whatever its loss."""


class Adaptive:
    """The policy `adaptive`: the least `seconds + P(wrong or late) * mistake_seconds + usd * seconds_per_usd`."""

    def route(self, context: RouteContext) -> Decision:
        """The best route that keeps the budget, with the other candidates and why each lost."""
        tiers = open_tiers(context)
        options = _weigh(context, simple_routes(context, tiers))
        ceiling = _cost_ceiling(context, options)
        if context.lanes:
            options += list(_worthwhile_lanes(context, options))
        options += _weigh(context, _worthwhile_ensembles(context, tiers, options, ceiling))
        if context.tried:
            options = [each for each in options if context.unfinished or each.loss < context.budget.mistake_seconds]
            if not options:
                return Decision(context.tried[-1], "no other try is likely to save more than it costs")

        options.sort(key=lambda each: each.loss)
        allowed, reason = _within_budget(context, options, ceiling)
        choice, probe = allowed[0], None
        if not context.tried:
            if (choice := _no_worse_than_standard(context, allowed)) is not allowed[0]:
                reason += " among the routes that are no worse than the standard model"
            if tier := _unmeasured(context, tiers, choice.route):
                if trial := _trial(context, choice, allowed, tier):
                    choice, reason = trial, f"the {tier} tier has gone unused, and the check makes trying it safe"
                elif context.limits.probes:
                    probe = tier
        if guessing := _worthwhile_lookahead(context, choice):
            choice, reason, probe = guessing, f"{reason}; guessing its reads saves time", None
        lost = f"s against {choice.loss:.1f} s"
        others = [
            Decision(each.route, each.objection or f"loss {each.loss:.1f} {lost}", each.forecast)
            for each in sorted(options, key=lambda each: bool(each.objection))
            if each is not choice
        ]
        return Decision(choice.route, reason, choice.forecast, tuple(others), probe)

    def route_turn(self, context: TurnContext) -> str | None:
        """The tier to move to: up when the fast model is in trouble and no relay helps, down only to finish in time."""
        if context.tier == "fast" and context.bad_turns >= _TROUBLE and not context.successor:
            other, up = "standard", True
        elif context.tier == "standard" and context.turns and context.seconds_left < math.inf:
            other, up = "fast", False
        else:
            return None
        if other not in context.tiers or context.tiers[other] == context.tiers.get(context.tier):
            return None
        if not up:  # a guess at the length of the loop is not enough, until the model would be stopped anyway
            here = context.forecast(context.tier)
            if context.bad_turns or here.p_late < _LIKELY or ("turns" in here.assumed and not context.hurried):
                return None
        there = context.forecast(other)
        return other if there.p_late < _LIKELY and (there.usd or 0) <= context.usd_left else None

    def observe(self, outcome: Outcome) -> None:
        """Nothing: all that it goes by is in the router's forecasts."""


def _weigh(context: RouteContext, routes: Iterable[Route]) -> list[_Option]:
    budget, options = context.budget, []
    for route in routes:
        if route not in context.tried:
            forecast = context.forecast(route)
            dollars = (forecast.usd or 0) * budget.seconds_per_usd
            loss = forecast.seconds + forecast.risk * budget.mistake_seconds + dollars
            options.append(_Option(route, forecast, loss))
    return options


def _cost_ceiling(context: RouteContext, options: list[_Option]) -> float:
    if context.budget.usd is not None:
        return context.usd_left
    standard = options[0].forecast if options and options[0].route == STANDARD else context.forecast(STANDARD)
    return min(context.usd_left, _COST_CEILING * (standard.usd or math.inf))


def _worthwhile_lanes(context: RouteContext, simple: list[_Option]) -> Iterator[_Option]:
    """Speed is bought to be on time and sold to keep a cap, or else as the user's own price of time says."""
    budget, usual = context.budget, NO_BUDGET.seconds_per_usd
    for each in simple:
        if budget.seconds_per_usd < usual:
            yield from _weigh(context, on_lane(context, each.route, "priority"))
        elif (timelier := each.forecast.p_late - _RISK_SLACK) > 0:
            faster = _weigh(context, on_lane(context, each.route, "priority"))
            yield from (option for option in faster if option.forecast.p_late < timelier)
        if budget.usd is not None or budget.seconds_per_usd > usual:
            yield from _weigh(context, on_lane(context, each.route, "flex"))


def _worthwhile_ensembles(
    context: RouteContext, tiers: Tiers, simple: list[_Option], ceiling: float
) -> Iterable[Route]:
    """They are candidates when simpler routes miss the risk, the step is hard, or their record is known."""
    routes = () if context.unfinished else ensembles(context, tiers)
    missed = context.risk is not None and not any(
        each.forecast.meets(context.risk) and (each.forecast.usd or 0) <= ceiling for each in simple
    )
    if missed or (context.step.difficulty or 0) >= _HARD or not (simple or context.tried):
        return routes
    return routes if routes and context.evidence(routes[0]) >= _SEEN_ENOUGH else ()


def _worthwhile_lookahead(context: RouteContext, plain: _Option) -> _Option | None:
    if route := with_lookahead(context, plain.route):
        for each in _weigh(context, [route]):
            if each.loss < plain.loss - _NOTABLE_GAIN * plain.forecast.seconds:
                return each
    return None


def _within_budget(context: RouteContext, ranked: list[_Option], ceiling: float) -> tuple[list[_Option], str]:
    """The options that keep the budget or come nearest, and a reason. The others are given an objection."""
    for each in ranked:
        if (each.forecast.usd or 0) > ceiling:
            each.objection = "costs too much"
    if not (left := [each for each in ranked if not each.objection]):
        return [min(ranked, key=lambda each: each.forecast.usd or 0)], "no route fits the money; this is the cheapest"
    if (risk := context.risk) is None:
        return left, "least loss"
    safe, reason = [each for each in left if each.forecast.meets(risk)], f"least loss within the risk of {risk:.1%}"
    if not safe:
        least = min(each.forecast.risk for each in left)
        safe = [each for each in left if each.forecast.risk <= least + _RISK_SLACK]
        reason = f"no route meets the risk of {risk:.1%}; least loss among the safest"
    for each in left:
        if each not in safe:
            each.objection = "too risky"
    return safe, reason


def _no_worse_than_standard(context: RouteContext, ranked: list[_Option]) -> _Option:
    """The best option. While errors are only assumed, time and money do not buy more risk than the standard model's."""

    def hoped(forecast: Forecast) -> float:
        """A late first token stops nothing, so a standard model that may well start in time is given its chance.

        One step has it at a time, so that a burst is not all late at once.
        """
        untried = context.budget.first_token and "time" in forecast.assumed and forecast.p_late < _LIKELY
        return forecast.p_wrong if untried and context.parallel and not context.in_flight("standard") else forecast.risk

    if not (unproven := [each for each in ranked if "error" in each.forecast.assumed]):
        return ranked[0]
    standard = [each for each in ranked if _is_standard(each.route, context)]
    bar = min([hoped(each.forecast) for each in standard if not _retries(each.route)], default=1) + _RISK_SLACK
    if standard and _retries(standard[0].route):
        bar = min(bar, standard[0].forecast.risk + _RETRIED_SLACK)
    worse = [each for each in unproven if each.forecast.risk > bar and each not in standard]
    for each in worse:
        each.objection = "may be worse than the standard model"
    return next(each for each in ranked if each not in worse)


def _is_standard(route: Route, context: RouteContext) -> bool:
    """Whether it is the standard model at full speed: alone, trying again, or with no check, with a backup."""
    if _retries(route):
        return all(_is_standard(each, context) for each in route.routes)
    lead = route.preferred if isinstance(route, Backstop) and not context.has_check else route
    return isinstance(lead, Single) and lead.tier == "standard" and lead.lane != "flex"


def _retries(route: Route) -> TypeGuard[Cascade | Relay]:
    return isinstance(route, Cascade | Relay)


def _unmeasured(context: RouteContext, tiers: Tiers, route: Route) -> str | None:
    """A tier that the route may not call, and that has long been idle or of which a call would still teach much."""
    for tier, _ in tiers:
        if (idle := context.idle(tier)) and tier not in openers(route):
            comparing = not context.has_check and context.limits.probes and context.evidence(tier) < _COMPARED_ENOUGH
            if idle >= _IDLE_STEPS or (
                comparing and (context.evidence(tier) or "time" in context.forecast(tier).assumed)
            ):
                return tier
    return None


def _trial(context: RouteContext, best: _Option, ranked: list[_Option], tier: str) -> _Option | None:
    """The best route that calls the tier and also serves the run: it has the best one's tiers, and is no later."""
    for each in ranked if context.has_check else ():
        backed = set(each.route.tiers()) >= set(best.route.tiers())
        if backed and tier in openers(each.route) and each.forecast.p_late <= best.forecast.p_late + _RISK_SLACK:
            return each
    return None
