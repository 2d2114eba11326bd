"""The distillers, which reduce a round's drafts to a summary within a token bound."""

from __future__ import annotations

import random
import re
from collections.abc import Sequence

from gearshift.errors import ModelError
from gearshift.models.call import ModelCall
from gearshift.models.spending import OverBudget
from gearshift.prompts import clip, prompt
from gearshift.strategies.context import StepContext
from gearshift.strategies.stages import ask_aside
from gearshift.types.messages import Message, text_tokens, without_tool_turns
from gearshift.types.routes import Ensemble

_ITEM_NUMBER = re.compile(r"^[ *#]{0,8}\d{1,2}[.):][ *]{1,8}(?=[^\d\n]{0,12}\d)", re.MULTILINE)
_NAMED = re.compile(r"\bdrafts?[ #*]{0,3}((?:\d{1,4}\b(?:, ?| and | > )?){1,20})", re.IGNORECASE)


async def distill(route: Ensemble, ctx: StepContext, drafts: Sequence[str], until: float) -> str:
    """The summary of a round's drafts. A model that has not written it by `until` is hung up on."""
    bound = route.summary_tokens
    if route.distill == "random-k":
        chance = random.Random(f"{ctx.run.request.run_id}/{ctx.step_id}/{len(ctx.state.attempts)}")
        return _listing(chance.sample(drafts, min(route.keep, len(drafts))), bound)
    if route.distill == "top-k":
        return _listing(await _best(route, ctx, drafts, until), bound)
    if len(drafts) == 1 and text_tokens(drafts[0]) <= bound:
        return _within(drafts[0], bound)
    summary = await _consult(route, ctx, prompt("distill", drafts=_listing(drafts), words=bound // 2), until)
    return _within(summary, bound) if summary.strip() else _listing(drafts, bound)


async def _best(route: Ensemble, ctx: StepContext, drafts: Sequence[str], until: float) -> Sequence[str]:
    if len(drafts) <= route.keep:
        return drafts
    ranking = await _consult(route, ctx, prompt("rank", drafts=_listing(drafts), keep=route.keep), until)
    unlisted = _ITEM_NUMBER.sub("", ranking)
    named = [int(number) - 1 for number in re.findall(r"\b\d{1,4}\b", " ".join(_NAMED.findall(unlisted)) or unlisted)]
    order = dict.fromkeys([index for index in named if 0 <= index < len(drafts)] + list(range(len(drafts))))
    return [drafts[index] for index in order][: route.keep]


async def _consult(route: Ensemble, ctx: StepContext, question: str, until: float) -> str:
    """The refiner's answer, or nothing if it fails: the drafts are still worth passing on."""
    messages = [*without_tool_turns(ctx.messages), Message("notice", question)]
    try:
        call = ModelCall(tier=route.refiner, messages=messages, max_tokens=route.summary_tokens, purpose="distill")
        return await ask_aside(ctx, call, until)
    except (ModelError, OverBudget) as error:
        ctx.run.notice("distill_failed", f"The drafts could not be distilled, so they are passed on cut short. {error}")
        return ""


def _listing(drafts: Sequence[str], tokens: int | None = None) -> str:
    entries = [f"Draft {number}:\n{draft}" for number, draft in enumerate(drafts, 1)]
    return "\n\n".join(entries if tokens is None else (_within(entry, tokens // len(entries) - 1) for entry in entries))


def _within(text: str, tokens: int) -> str:
    """The text in so many tokens. It is cut from the middle, since a draft's conclusion is at its end."""
    kept, room = text, len(text)
    while room and text_tokens(kept) > tokens:
        room = max(0, min(room - 1, room * tokens // text_tokens(kept)))
        kept = clip(text, room) if room else ""
    return kept
