"""The context of a step that is about to be routed, with its share of the run's time, money and risk."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from zlib import crc32

from gearshift.forecast.forecaster import Forecaster
from gearshift.forecast.learning.features import features_of
from gearshift.forecast.stats import ask_tokens, wall_clock
from gearshift.forecast.step_profile import StepProfile
from gearshift.inference.client import ModelClient
from gearshift.models.call import measure
from gearshift.models.endpoints import Endpoint
from gearshift.models.health import Target
from gearshift.runtime.run import Run
from gearshift.strategies.context import StepContext
from gearshift.types.backend import Profile
from gearshift.types.budget import Limits
from gearshift.types.model import TIERS, Lane
from gearshift.types.policy import RouteContext
from gearshift.types.routes import Route

_WORKERS = "fast", "standard"
_MARGIN = 1.5


@dataclass(frozen=True, slots=True)
class Position:
    """Where a step stands in what is left of its plan."""

    steps: int = 1
    """The model steps of the whole plan."""
    unfinished: int = 1
    """Those still to finish, this one included, which share what is left of its money and risk."""
    after: int = 0
    """The model steps in the longest chain that must follow this one."""
    soundness: float = 1.0
    """The chance that every step that has finished was right."""


def build_route_context(
    ctx: StepContext, position: Position, tried: Sequence[Route]
) -> tuple[RouteContext, Forecaster]:
    """What the policy is told of a step, and the forecaster of its routes."""
    run, models, step, budget = ctx.run, ctx.models, ctx.state.step, ctx.run.request.budget
    looping = run.request.turn is None
    tools = list((run.request.turn.tools if run.request.turn else ctx.toolset()).values())
    needs = measure(ctx.system(), ctx.messages, [tool.spec for tool in tools])
    usable = {each for each in models.allowed if not each.misfit(needs)}
    serving = {name: _serving(models, name, usable) for name in (*TIERS, *run.config.specialists)}
    tiers = {name: fit for name in TIERS if (fit := [e.model for e in models.pool.own(name) if e in usable])}

    left = most = run.seconds_left()
    if position.after:
        quick, usual = (position.after * models.stats.call_seconds(serving[tier][0], needs.tokens) for tier in _WORKERS)
        left = max(left - usual, left / (1 + position.after))
        most = max(left, most - _MARGIN * quick)
    last, standard = ctx.resumable(), serving["standard"][0].profile
    parallel = _side_by_side(serving["fast"][0].profile, standard)
    first_token_left = math.inf if budget.first_token is None else budget.first_token - run.recorder.elapsed()
    profile = StepProfile(
        features=features_of(
            step.task or "", run.request.history, difficulty=step.difficulty, kind=step.kind, has_tools=bool(tools)
        ),
        prompt_tokens=needs.tokens,
        ask_tokens=ask_tokens(ctx.messages),
        messages=ctx.messages,
        check=ctx.check.name if ctx.check else None,
        toolset=f"{crc32(' '.join(sorted(each.name for each in tools)).encode()):08x}" if tools and looping else None,
        typed=ctx.output.schema is not None,
        live=ctx.live,
        now=wall_clock(),
        seconds_left=left,
        most_seconds=most,
        first_token_left=first_token_left if first_token_left > 0 else math.inf,
        risk=_risk_share(run, position),
        endpoints=serving,
        backlog={each: models.limiters.of(each).backlog for each in usable},
        rejected=[each.endpoint for each in ctx.state.attempts if each.endpoint and each.status == "check_failed"],
        turns_taken=last.earlier_turns + last.turns if last and tools and looping else 0,
    )
    forecaster = Forecaster(models.stats, profile, run.config.route)
    context = RouteContext(
        task=run.request.task.text,
        step=step,
        history=run.request.history,
        deps=run.request.deps,
        tools=tools,
        has_check=ctx.check is not None,
        tried=tuple(tried),
        seconds_left=left,
        usd_left=models.spend.left / position.unfinished,
        risk=profile.risk,
        tiers=tiers or {"standard": [serving["standard"][0].model]},
        lanes={name: _other_lanes(models, serving[name][0]) for name in tiers if serving[name][0].model.lane == "auto"},
        unfinished=bool(ctx.previous and ctx.previous.ran_out_of),
        resumable=last is not None,
        parallel=parallel,
        budget=budget,
        limits=_narrow(run.limits, parallel, standard.concurrency if standard.host else None),
        forecast=forecaster.forecast,
        evidence=forecaster.evidence,
        idle=lambda tier: models.stats.idle_steps(serving[tier][0]),
        in_flight=lambda tier: models.limiters.of(serving[tier][0]).busy,
    )
    return context, forecaster


def _serving(models: ModelClient, name: str, usable: set[Endpoint]) -> list[Endpoint]:
    """A tier's own usable endpoints in order of preference, or else the one that would stand in for them."""
    own = models.pool.own(name)
    if len(own) == 1 and own[0] in usable:
        return [own[0]]
    in_order = models.endpoints(name)
    fit = [each for each in in_order if each in usable]
    return [each for each in fit if each in own] or (fit or in_order)[:1]


def _side_by_side(fast: Profile, standard: Profile) -> bool:
    """Whether a second request can run beside the first. If not, there is no backstop, probe or lookahead."""
    return fast.hedged and standard.hedged and not (fast.host and fast.host == standard.host)


@lru_cache(maxsize=32)
def _narrow(limits: Limits, side_by_side: bool, places: int | None) -> Limits:
    """The limits without the routes that the models have no room for.

    Drafts that would only queue for one processor do better in a cascade, which passes on what was wrong.
    """
    if side_by_side and not places:
        return limits
    ruled_out = {"backstop": not side_by_side, "race": places == 1 and "cascade" in limits.routes}
    routes = tuple(kind for kind in limits.routes if not ruled_out.get(kind)) or ("single",)
    drafts = limits.drafts if ruled_out["race"] else min(limits.drafts, places or limits.drafts)
    return replace(limits, routes=routes, drafts=drafts, probes=limits.probes * side_by_side)


def _other_lanes(models: ModelClient, endpoint: Endpoint) -> tuple[Lane, ...]:
    """The lanes of an endpoint that have a price and are not known to be full."""
    lanes: tuple[Lane, ...] = ("priority", "flex")
    priced = (lane for lane in lanes if lane in endpoint.profile.prices)
    return tuple(lane for lane in priced if models.health[Target(endpoint, lane)].cool_down.until <= models.run.now())


def _risk_share(run: Run, position: Position) -> float | None:
    """A step's share of the risk. Chances of success multiply, so unfinished steps share what the others left."""
    risk = run.request.budget.risk
    if risk is None or position.steps == 1:
        return risk
    return max(0.0, 1 - math.pow((1 - risk) / max(position.soundness, 1e-9), 1 / position.unfinished))
