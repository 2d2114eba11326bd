"""Parallel-distill-refine (arXiv 2510.01123): drafts side by side, a bounded summary of them, one refined answer."""

from __future__ import annotations

import math
from dataclasses import replace

import anyio

from gearshift.prompts import clip, paragraphs, prompt
from gearshift.runtime.checkpoints import PinnedChoice
from gearshift.runtime.draft import Draft
from gearshift.runtime.step import Attempt
from gearshift.strategies.context import StepContext
from gearshift.strategies.distill import distill
from gearshift.strategies.drafts import Drafts, Execute, drafting
from gearshift.strategies.race import vote_key
from gearshift.strategies.stages import StageClock
from gearshift.types.routes import Ensemble, Single, draft_route

_CLEAR_AGREEMENT = 0.75
_CALL_CHARACTERS = 2_000


async def ensemble(route: Ensemble, ctx: StepContext, execute: Execute) -> Attempt:
    run, clock = ctx.run, StageClock(ctx, route.refiner)
    informed, support = ctx, 0
    answers: list[Attempt] = []
    proposed: dict[str, None] = {}
    edited = False
    for number in range(route.rounds):
        started, chosen = run.now(), None
        async with drafting(ctx, execute) as drafts:
            _start_round(route, informed, drafts, number)
            if winner := await _hear_round(route, ctx, drafts, clock):
                chosen = await drafts.choose(winner)
            else:
                texts = run.checkpoints.pin(PinnedChoice.DRAFT_SUMMARIES, await _summaries(route, drafts))
                proposed |= {draft.proposal.written(): None for draft in drafts.all if draft.proposal}
                edited |= any(draft.fork and draft.fork.effects for draft in drafts.all)
        if chosen:
            if chosen.accepted or chosen.final:
                return chosen
            run.notice("escalation", f"The chosen draft was not accepted, so the refiner goes on: {chosen.reason}")
            return await execute(Single(route.refiner), replace(ctx.after(chosen), purpose="refine"))
        attempts = [draft.attempt for draft in drafts.all if draft.attempt]
        answers += [attempt for attempt in attempts if attempt.accepted]
        if len(attempts) == route.drafts and all(attempt.error for attempt in attempts):
            break
        if texts:
            # Built from the task alone, so each round's summary replaces the last. Facts do not go through it.
            support = len(texts)
            summary = prompt("refine", summary=await distill(route, ctx, texts, clock.leaving(1)))
            unrun = {f"{call.name}({call.arguments})": None for each in answers for call in each.messages[-1].calls}
            calls = "\n".join(f"- {clip(each, _CALL_CHARACTERS)}" for each in proposed | unrun)
            informed = ctx.told(
                paragraphs(summary, prompt("undone") if edited else None, calls and prompt("proposals", calls=calls))
            )
        if run.checkpoints.pin(PinnedChoice.LAST_ROUND, run.seconds_left() < 2 * (run.now() - started)):
            break  # another round would leave the refiner no time
    refined = await execute(Single(route.refiner), replace(informed, purpose="refine"))
    refined.support = support
    if refined.accepted or refined.final or not answers or proposed or ctx.fork or ctx.state.effects:
        return refined
    run.notice("refiner_failed", f"The best draft stands, because the refiner failed: {refined.reason}")
    votes = [vote_key(attempt.value) for attempt in answers]
    return max(reversed(answers), key=lambda attempt: votes.count(vote_key(attempt.value)))


async def _summaries(route: Ensemble, drafts: Drafts) -> list[str]:
    """What each draft has to say. Unfinished ones count only under early distillation."""
    if early := route.draft_seconds is not None:
        drafts.mark_heard()
    heard = [draft for draft in drafts.all if early or draft.attempt or draft.proposal]
    return [text for draft in heard if (text := await draft.summary())]


def _start_round(route: Ensemble, ctx: StepContext, drafts: Drafts, round_number: int) -> None:
    approaches = prompt("approaches").splitlines()
    ctx = replace(ctx, purpose="draft", max_tokens=route.draft_tokens)
    for number in range(round_number * route.drafts, (round_number + 1) * route.drafts):
        drafts.start(draft_route(route, number), ctx.told(approaches[number % len(approaches)]))


async def _hear_round(route: Ensemble, ctx: StepContext, drafts: Drafts, clock: StageClock) -> Draft | None:
    """Listen until the quorum or the time limit. Returns a draft only if it settles the step."""
    agreement = max(2, math.ceil(_CLEAR_AGREEMENT * route.drafts))
    votes: list[object] = []
    heard = 0
    with anyio.move_on_after(route.draft_seconds) as stage:
        latest = stage.deadline
        async for draft in drafts:
            stage.deadline = min(latest, clock.after(draft, 1 if route.distill == "random-k" else 2))
            if drafts.has_majority(draft):
                return draft
            if draft.attempt and draft.attempt.accepted:
                if ctx.check:
                    draft.attempt.support = route.drafts
                    return draft
                votes.append((vote_key(draft.attempt.value), await draft.fork.diff() if draft.fork else None))
                if votes.count(votes[-1]) >= agreement:
                    draft.attempt.support = route.drafts
                    return draft
            heard += not (draft.attempt and draft.attempt.error)
            if heard == route.quorum:
                break
    return None
