"""The cascade: routes tried in turn until one is accepted."""

from __future__ import annotations

from dataclasses import replace

from gearshift.runtime.step import Attempt
from gearshift.strategies.context import StepContext, keep_changes
from gearshift.strategies.drafts import Execute
from gearshift.types.routes import Cascade, Route


async def cascade(route: Cascade, ctx: StepContext, execute: Execute) -> Attempt:
    ctx = replace(ctx, live=False, previous=None)
    attempt = await _rung(route.routes[0], ctx, execute)
    for rung in route.routes[1:]:
        if attempt.accepted or attempt.final:
            break
        if ctx.exhausted(rung, attempt):
            continue
        ctx.run.notice("escalation", f"Escalating from {attempt.tier} to {rung}: {attempt.reason}")
        attempt = await _rung(rung, replace(ctx.after(attempt), previous=None), execute)
    return attempt


async def _rung(route: Route, ctx: StepContext, execute: Execute) -> Attempt:
    if ctx.fork is None:
        return await execute(route, ctx)
    fork = await ctx.fork.branch()
    try:
        return await keep_changes(await execute(route, replace(ctx, fork=fork)), fork)
    finally:
        await fork.discard()
