"""Parallel-distill-refine (arXiv 2510.01123): drafts side by side, a bounded summary of them, one refined answer."""

from __future__ import annotations

import math
from dataclasses import replace

import anyio

from gearshift.prompts import prompt
from gearshift.runtime.checkpoints import PinnedChoice
from gearshift.runtime.gate import Draft
from gearshift.runtime.step import Attempt
from gearshift.strategies.context import StepContext
from gearshift.strategies.distill import distill
from gearshift.strategies.drafts import Drafts, Execute, drafting
from gearshift.strategies.race import vote_key
from gearshift.types.routes import Ensemble, Single

_CLEAR_AGREEMENT = 0.75


async def ensemble(route: Ensemble, ctx: StepContext, execute: Execute) -> Attempt:
    run = ctx.run
    informed = ctx
    answers: list[Attempt] = []
    for number in range(route.rounds):
        started = run.now()
        async with drafting(ctx, execute) as drafts:
            _start_round(route, informed, drafts, number)
            if winner := await _hear_round(route, ctx, drafts):
                return await drafts.choose(winner)
            heard = (
                drafts.all if route.draft_seconds is not None else [d for d in drafts.all if d.attempt or d.proposal]
            )
            texts = run.checkpoints.pin(
                PinnedChoice.DRAFT_SUMMARIES, [text for draft in heard if (text := await draft.summary())]
            )
        attempts = [draft.attempt for draft in drafts.all if draft.attempt]
        answers += [attempt for attempt in attempts if attempt.accepted]
        if len(attempts) == route.drafts and all(attempt.error for attempt in attempts):
            break
        if texts:
            # Built from the task alone, so each round's summary replaces the last.
            informed = ctx.told(prompt("refine", summary=await distill(route, ctx, texts)))
        if run.checkpoints.pin(PinnedChoice.LAST_ROUND, run.seconds_left() < 2 * (run.now() - started)):
            break  # another round would leave the refiner no time
    refined = await execute(Single(route.refiner), replace(informed, purpose="refine"))
    if refined.accepted or refined.final or not answers or ctx.fork or ctx.state.effects:
        return refined
    run.notice("refiner_failed", f"The best draft stands, because the refiner failed: {refined.reason}")
    votes = [vote_key(attempt.value) for attempt in answers]
    return max(reversed(answers), key=lambda attempt: votes.count(vote_key(attempt.value)))


def _start_round(route: Ensemble, ctx: StepContext, drafts: Drafts, round_number: int) -> None:
    approaches = prompt("approaches").splitlines()
    ctx = replace(ctx, purpose="draft", max_tokens=route.draft_tokens)
    for number in range(round_number * route.drafts, (round_number + 1) * route.drafts):
        drafts.start(route.draft(number), ctx.told(approaches[number % len(approaches)]))


async def _hear_round(route: Ensemble, ctx: StepContext, drafts: Drafts) -> Draft | None:
    """Listen until the quorum or the time limit. Returns a draft only if it settles the step."""
    agreement = max(2, math.ceil(_CLEAR_AGREEMENT * route.drafts))
    votes: list[object] = []
    heard = 0
    with anyio.move_on_after(route.draft_seconds):
        async for draft in drafts:
            if drafts.has_majority(draft):
                return draft
            if draft.attempt and draft.attempt.accepted:
                if ctx.check:
                    return draft
                votes.append((vote_key(draft.attempt.value), await draft.fork.diff() if draft.fork else None))
                if votes.count(votes[-1]) >= agreement:
                    return draft
            heard += not (draft.attempt and draft.attempt.error)
            if heard == route.quorum:
                break
    return None
