"""The routes that are worth a forecast."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import combinations
from typing import Literal

from gearshift import Backstop, Budget, Cascade, Ensemble, Race, Relay, Route, RouteContext, Single

Lane = Literal["priority", "flex"]
Tiers = tuple[tuple[str, int], ...]
"""Tiers, weakest first, each with its number of models."""
NO_BUDGET = Budget()
STANDARD = Single("standard")
_STRENGTH = {"fast": 0, "standard": 1, "planner": 2}
_BACKSTOP = Backstop(STANDARD, "fast")
_TRIED_ENOUGH = 10
_ROOM, _GROWTH = 45, 5
"""A stint of 30 turns is 15 times a prior's two, and may have a third of the budget. Its prompts grow as well."""
_ALL_BUT_SURE, _NO_CHANCE = 0.005, 0.97
"""The standard model's chances of being late between which it is given a backup."""


def distinct_tiers(context: RouteContext) -> tuple[str, ...]:
    """The working tiers that fit the step, fast first. Tiers that share their model count once."""
    tiers = context.tiers
    if "standard" not in tiers:
        return tuple(tiers)
    return ("fast", "standard") if "fast" in tiers and tiers["fast"][0] != tiers["standard"][0] else ("standard",)


def open_tiers(context: RouteContext) -> Tiers:
    """The distinct tiers; after a failure, none that is weaker than one which has been tried."""
    floor = max([0, *[_STRENGTH.get(tier, 0) for route in context.tried for tier in route.tiers()]])
    return tuple([(tier, len(context.tiers[tier])) for tier in distinct_tiers(context) if _STRENGTH[tier] >= floor])


def simple_routes(context: RouteContext, tiers: Tiers) -> list[Route]:
    """Singles; a backstop under a deadline; and where a check can tell good answers from bad, cascades and races."""
    kinds = context.limits.routes
    relayed = bool(context.tools) and "relay" in kinds
    if relayed and (context.resumable or context.unfinished):
        return _successors(context, tiers)
    routes = list(_routes(tiers, _widths(context) if context.has_check else None, kinds))
    if relayed and context.has_check:
        routes = [*(each for each in routes if not isinstance(each, Cascade)), *_relays(context, tiers)]
    deadline = context.seconds_left < math.inf and "backstop" in kinds
    if deadline and len(tiers) > 1 and _ALL_BUT_SURE < context.forecast(STANDARD).p_late < _NO_CHANCE:
        routes.append(_BACKSTOP)
    return [*routes, Single("planner")] if context.tried and _has_stronger(context) else routes


def with_lookahead(context: RouteContext, route: Route) -> Route | None:
    """The route with the fast tier guessing for the standard model that opens it."""
    if not (any(each.guessable for each in context.tools) and context.parallel and context.usd_left == math.inf):
        return None
    legs = route.routes if isinstance(route, Relay) else [route] if isinstance(route, Single) else []
    if not (legs and legs[0].tier == "standard" and len(distinct_tiers(context)) > 1):
        return None
    guessing = [replace(each, lookahead="fast") for each in legs]
    return Relay(*guessing) if isinstance(route, Relay) else guessing[0]


def ensembles(context: RouteContext, tiers: Tiers) -> tuple[Route, ...]:
    return _ensembles(tiers) if "ensemble" in context.limits.routes else ()


def on_lane(context: RouteContext, route: Route, lane: Lane) -> tuple[Route, ...]:
    """The route with one or more of its tiers moved to that lane."""
    return _on_lane(route, tuple(tier for tier, lanes in context.lanes.items() if lane in lanes), lane)


def openers(route: Route) -> set[str]:
    """The tiers that a route is sure to call."""
    return openers(route.routes[0]) if isinstance(route, Cascade | Relay) else set(route.tiers())


def _has_stronger(context: RouteContext) -> bool:
    planners = context.tiers.get("planner")
    return planners is not None and all(planners[0] != context.tiers[tier][0] for tier in distinct_tiers(context))


def _relays(context: RouteContext, tiers: Tiers) -> list[Route]:
    """Until such jobs are known, the fast tier opens if the budget could bear its whole stint coming to nothing.

    It has no rival then, so that it gets measured, unless the budget asks for more safety than it gives.
    """
    if not tiers:
        return []
    low, high = tiers[0][0], tiers[-1][0]
    strong, weak_first = Relay(high, high, high), Relay(low, high, high)
    if low == high:
        return [strong]
    if "turns" not in context.forecast(high).assumed or context.evidence(low) >= _TRIED_ENOUGH:
        return [Relay(low, low, high, high), weak_first, strong]
    fast = context.forecast(low)
    roomy = _ROOM * fast.seconds <= context.seconds_left and _ROOM * (fast.usd or 0) <= context.usd_left / _GROWTH
    if not roomy and context.forecast(high).p_late <= 1 / 2:
        return [strong]
    too_risky = context.risk is not None and not context.forecast(weak_first).meets(context.risk)
    careful = too_risky or context.budget.mistake_seconds > NO_BUDGET.mistake_seconds
    return [weak_first, strong] if careful else [weak_first]


def _successors(context: RouteContext, tiers: Tiers) -> list[Route]:
    """A loop is never begun again. It goes to a stronger tier, or to the same if that has had no second go."""
    last = context.tried[-1]
    again = isinstance(last, Single) and (context.unfinished or context.has_check)
    names = [tier for tier, _ in tiers] + ["planner"] * _has_stronger(context)
    return [Relay(tier) for tier in names if context.resumable and (again or tier not in last.tiers())]


def _widths(context: RouteContext) -> tuple[int, int]:
    """How many drafts to race, of a weaker tier and of the strongest.

    Whole tool loops are not raced until it is known how long they run. Tries in turn are paid for only when needed, so
    the strongest tier is raced only for a budget that asks for speed or safety, or once its gain has been measured.
    """
    budget, assumed = context.budget, context.forecast(STANDARD).assumed
    drafts = context.limits.drafts if "race" in context.limits.routes and "turns" not in assumed else 1
    asked = context.seconds_left < math.inf or replace(budget, usd=None) != NO_BUDGET
    return drafts, drafts if asked or "error" not in assumed else 1


@lru_cache(maxsize=64)
def _routes(tiers: Tiers, widths: tuple[int, int] | None, kinds: tuple[str, ...]) -> tuple[Route, ...]:
    singles = [Single(tier) for tier, _ in reversed(tiers)]
    routes = [*singles, *(_compounds(tiers, *widths) if widths and tiers else ())]
    allowed = tuple(route for route in dict.fromkeys(routes) if route.kind in kinds)
    return allowed or (() if "ensemble" in kinds else tuple(singles))


def _compounds(tiers: Tiers, weak: int, strong: int) -> Iterator[Route]:
    """A tier's further drafts and tries come from its other models, whose mistakes are less alike."""

    def tries(tier: tuple[str, int], count: int) -> list[Route]:
        return [Single(tier[0], index=number % tier[1]) for number in range(count)]

    def raced(tier: tuple[str, int], count: int) -> Route:
        return Race(*tries(tier, count)) if count > 1 else Single(tier[0])

    low, high = tiers[0], tiers[-1]
    yield from (raced(high, strong), Cascade(*tries(high, 2)), Cascade(raced(high, 1), raced(high, strong)))
    if low != high:
        yield raced(low, weak)
        yield from (Cascade(raced(low, width), *tries(high, 2)) for width in (1, weak))
        yield from (Cascade(raced(low, a), raced(high, b)) for a, b in ((1, 1), (1, strong), (weak, strong)))
        if weak > 1:
            yield from (Race(*tries(low, weak), *tries(high, width)) for width in (1, strong))


@lru_cache(maxsize=256)
def _on_lane(route: Route, tiers: tuple[str, ...], lane: Lane) -> tuple[Route, ...]:
    def moved(part: Route, chosen: tuple[str, ...]) -> Route:
        if isinstance(part, Backstop | Cascade | Race | Relay):
            return type(part)(*(moved(each, chosen) for each in part.routes))  # type: ignore[arg-type]
        return replace(part, lane=lane) if isinstance(part, Single) and part.tier in chosen else part

    used = [tier for tier in tiers if tier in route.tiers()]
    return tuple(moved(route, chosen) for size in range(len(used)) for chosen in combinations(used, size + 1))


@lru_cache(maxsize=8)
def _ensembles(tiers: Tiers) -> tuple[Route, ...]:
    return tuple(Ensemble(drafter=tier, refiner=tiers[-1][0], spread=models > 1) for tier, models in reversed(tiers))
