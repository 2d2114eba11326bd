"""The backstop: a backup runs beside the preferred route, and stands in if that has no answer in time."""

from __future__ import annotations

import math
from dataclasses import replace

import anyio

from gearshift.runtime.draft import Draft
from gearshift.runtime.step import Attempt
from gearshift.strategies.context import StepContext, keep_changes
from gearshift.strategies.drafts import Execute, drafting
from gearshift.types.budget import handover_seconds
from gearshift.types.routes import Backstop


async def backstop(route: Backstop, ctx: StepContext, execute: Execute) -> Attempt:
    assert ctx.forecaster
    run, forecaster, left = ctx.run, ctx.forecaster, max(0.0, ctx.due - ctx.run.now())
    cutoff = ctx.due - handover_seconds(left)
    backed, outer, began = replace(ctx, backed=True), ctx.gate.draft, run.now()
    delay = forecaster.backup_delay(route.backup, left)

    def may_speak() -> bool:
        return run.now() + forecaster.safe_seconds(route.preferred) <= cutoff and (outer is None or outer.speak())

    async with drafting(ctx, execute) as drafts:
        preferred = drafts.start(route.preferred, replace(backed, due=cutoff), may_speak=may_speak)
        backup = drafts.start(route.backup, backed, delay=delay)
        backup.asks_approval = False
        usable: list[Draft] = []
        with anyio.CancelScope() as patience:
            async for draft in drafts:
                if draft.attempt and not draft.attempt.accepted:
                    backup.wake()
                    await keep_changes(draft.attempt, draft.fork)
                    continue
                usable.append(draft)  # it has an answer, waits at its first effect, or has begun to speak
                if draft is preferred:
                    break
                # One that waits at an effect has yet to cause it and to answer, which is judged by its pace so far.
                needed = 0.0 if draft.attempt else 1.5 * max(0.0, run.now() - began - delay) + left / 10
                patience.deadline = cutoff - min(needed, left / 2) if left < math.inf else math.inf
        if usable:
            if usable[-1] is backup:
                why = preferred.attempt.reason if preferred.attempt else "It would not be in time."
                run.notice("backstop", f"{route.backup} stands in for {route.preferred}. {why}")
            return await drafts.choose(usable[-1])
    failed = [draft.attempt for draft in (preferred, backup) if draft.attempt]
    return max(failed, key=lambda attempt: (attempt.valid, attempt.error is None))
