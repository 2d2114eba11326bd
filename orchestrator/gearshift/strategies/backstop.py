"""The backstop: a backup runs beside the preferred route, and stands in if that has no answer in time."""

from __future__ import annotations

from dataclasses import replace

import anyio

from gearshift.runtime.gate import Draft
from gearshift.runtime.step import Attempt
from gearshift.strategies.context import StepContext, keep_changes
from gearshift.strategies.drafts import Execute, drafting
from gearshift.types.budget import handover_seconds
from gearshift.types.routes import Backstop


async def backstop(route: Backstop, ctx: StepContext, execute: Execute) -> Attempt:
    assert ctx.forecaster
    run, forecaster, left = ctx.run, ctx.forecaster, max(0.0, ctx.due - ctx.run.now())
    cutoff = ctx.due - handover_seconds(left)
    backed = replace(ctx, backed=True)

    def may_speak() -> bool:
        return run.now() + forecaster.safe_seconds(route.preferred) <= cutoff

    async with drafting(ctx, execute) as drafts:
        preferred = drafts.start(route.preferred, backed, may_speak=may_speak)
        backup = drafts.start(route.backup, backed, delay=forecaster.backup_delay(route.backup, left))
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
                # A backup that waits at an effect needs time to finish, but the preferred route has the first half.
                patience.deadline = cutoff - (
                    0 if draft.attempt else min(forecaster.safe_seconds(route.backup), left / 2)
                )
        if usable:
            if usable[-1] is backup:
                why = preferred.attempt.reason if preferred.attempt else "It would not be in time."
                run.notice("backstop", f"{route.backup} stands in for {route.preferred}. {why}")
            return await drafts.choose(usable[-1])
    failed = [draft.attempt for draft in (preferred, backup) if draft.attempt]
    return max(failed, key=lambda attempt: (attempt.valid, attempt.error is None))
