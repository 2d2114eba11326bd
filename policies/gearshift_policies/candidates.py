"""The routes that are worth a forecast."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations
from typing import Literal

from gearshift import Cascade, Ensemble, Race, Route, RouteContext, Single

Lane = Literal["priority", "flex"]


def distinct_tiers(context: RouteContext) -> tuple[str, ...]:
    """The working tiers that fit the step, fast first. Tiers that share their model count once."""
    tiers = context.tiers
    if "standard" not in tiers:
        return tuple(tiers)
    return ("fast", "standard") if "fast" in tiers and tiers["fast"][0] != tiers["standard"][0] else ("standard",)


def simple_routes(context: RouteContext) -> tuple[Route, ...]:
    """Singles, and where a check can tell a good answer from a bad one, cascades and races."""
    tiers = distinct_tiers(context)
    routes = _routes(tiers, context.limits.drafts if context.has_check else 0, context.limits.routes)
    stronger = context.tiers.get("planner")
    if context.tried and stronger and all(stronger[0] != context.tiers[tier][0] for tier in tiers):
        return (*routes, Single("planner"))
    return routes


def ensembles(context: RouteContext) -> tuple[Route, ...]:
    return _ensembles(distinct_tiers(context)) if "ensemble" in context.limits.routes else ()


def on_lane(context: RouteContext, route: Route, lane: Lane) -> tuple[Route, ...]:
    """The route with one or more of its tiers moved to that lane."""
    return _on_lane(route, tuple(tier for tier, lanes in context.lanes.items() if lane in lanes), lane)


def openers(route: Route) -> set[str]:
    """The tiers that a route is sure to call."""
    return openers(route.routes[0]) if isinstance(route, Cascade) else set(route.tiers())


@lru_cache(maxsize=64)
def _routes(tiers: tuple[str, ...], drafts: int, kinds: tuple[str, ...]) -> tuple[Route, ...]:
    singles = [Single(tier) for tier in reversed(tiers)]
    routes = [*singles, *(_compounds(tiers, drafts if "race" in kinds else 1) if drafts else ())]
    allowed = tuple(route for route in dict.fromkeys(routes) if route.kind in kinds)
    return allowed or (() if "ensemble" in kinds else tuple(singles))


def _compounds(tiers: tuple[str, ...], drafts: int) -> Iterator[Route]:
    def several(tier: str, count: int) -> Route:
        return Race(*[tier] * count) if count > 1 else Single(tier)

    low, high = tiers[0], tiers[-1]
    yield from (several(tier, drafts) for tier in tiers)
    yield Cascade(high, several(high, drafts))
    if low != high:
        yield from (Cascade(several(low, a), several(high, b)) for a, b in ((1, 1), (1, drafts), (drafts, drafts)))
        yield from (Race(*[low] * drafts, *[high] * width) for width in (1, drafts))


@lru_cache(maxsize=256)
def _on_lane(route: Route, tiers: tuple[str, ...], lane: Lane) -> tuple[Route, ...]:
    def moved(part: Route, chosen: tuple[str, ...]) -> Route:
        if isinstance(part, Cascade | Race):
            return type(part)(*(moved(each, chosen) for each in part.routes))
        return Single(part.tier, lane=lane) if isinstance(part, Single) and part.tier in chosen else part

    used = [tier for tier in tiers if tier in route.tiers()]
    return tuple(moved(route, chosen) for size in range(len(used)) for chosen in combinations(used, size + 1))


@lru_cache(maxsize=8)
def _ensembles(tiers: tuple[str, ...]) -> tuple[Route, ...]:
    return tuple(Ensemble(drafter=tier, refiner=tiers[-1]) for tier in reversed(tiers))
