"""Parallel-distill-refine (arXiv 2510.01123): drafts side by side, a bounded summary of them, one refined answer."""

from __future__ import annotations

from dataclasses import replace

from gearshift.errors import ModelError
from gearshift.inference.call import Call
from gearshift.inference.caller import complete
from gearshift.inference.wallet import OverBudget
from gearshift.messages import Message
from gearshift.prompts import clip, prompt
from gearshift.routing.routes import Ensemble, Single
from gearshift.strategies.drafts import Draft, Execute, drafting
from gearshift.strategies.job import Attempt, Job


async def ensemble(route: Ensemble, job: Job, execute: Execute) -> Attempt:
    informed = job
    approaches = prompt("approaches").splitlines()
    for _ in range(route.rounds):
        written: list[Draft] = []
        async with drafting(job, execute) as drafts:
            for number in range(route.drafts):
                varied = informed.told(approaches[number % len(approaches)])
                drafts.start(Single(route.drafter), replace(varied, purpose="draft", max_tokens=route.draft_tokens))
            async for draft in drafts:
                written.append(draft)
                passed = draft.attempt is not None and draft.attempt.accepted and job.check is not None
                backers = sum(other.proposal == draft.proposal for other in written) if draft.proposal else 0
                if passed or backers > route.drafts / 2:
                    return await drafts.choose(draft)
                if len(written) == route.quorum:
                    break
        informed = job.told(prompt("refine", summary=await _distill(route, job, written)))
    return await execute(Single(route.refiner), replace(informed, purpose="refine"))


async def _distill(route: Ensemble, job: Job, written: list[Draft]) -> str:
    texts = [draft.attempt.text if draft.attempt else f"Proposes to call {draft.proposal}" for draft in written]
    listing = "\n\n".join(f"Draft {number}:\n{text}" for number, text in enumerate(texts, 1) if text)
    ask = Message("notice", prompt("distill", drafts=listing, words=route.summary_tokens // 2))
    call = Call(tier=route.refiner, messages=[*job.messages, ask], max_tokens=route.summary_tokens, purpose="distill")
    try:
        listing = (await complete(job.run, call)).text
    except (ModelError, OverBudget):
        job.run.notice("distill_failed", "The drafts could not be summed up, so the refiner gets them cut short.")
    return clip(listing, 4 * route.summary_tokens)
