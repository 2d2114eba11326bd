"""The race: routes start together, and the first answer that is accepted, or that enough agree on, wins."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gearshift.runtime.step import Attempt
from gearshift.strategies.context import StepContext, keep_changes
from gearshift.strategies.drafts import Execute, drafting
from gearshift.types.routes import Race


async def race(route: Race, ctx: StepContext, execute: Execute) -> Attempt:
    finished: list[Attempt] = []
    votes: list[object] = []
    async with drafting(ctx, execute) as drafts:
        for entrant in route.routes:
            drafts.start(entrant, ctx)
        async for draft in drafts:
            if draft.attempt is None:
                return await drafts.choose(draft)
            finished.append(draft.attempt)
            if not draft.attempt.accepted:
                await keep_changes(draft.attempt, draft.fork)
                continue
            votes.append(vote_key(draft.attempt.value, route.key))
            if route.agree == 1 or votes.count(votes[-1]) >= route.agree:
                return await drafts.choose(draft)
    best = max(reversed(finished), key=lambda attempt: (attempt.accepted, attempt.valid, attempt.error is None))
    return replace(best).end("check_failed", f"No {route.agree} answers agreed.") if best.accepted else best


def vote_key(value: Any, key: Callable[[Any], object] | None = None) -> object:
    """What an answer is compared by. One that `key` cannot read agrees with nothing."""
    if key is None:
        return value.strip() if isinstance(value, str) else value
    try:
        return key(value)
    except Exception:
        return object()
