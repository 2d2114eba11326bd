"""The council: the specialists that a task concerns answer side by side, and their answers are merged."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gearshift.errors import ModelError
from gearshift.models.call import ModelCall
from gearshift.models.spending import OverBudget
from gearshift.prompts import clip, prompt
from gearshift.runtime.step import Attempt
from gearshift.strategies.context import StepContext
from gearshift.strategies.drafts import Execute, drafting
from gearshift.types.messages import Message
from gearshift.types.output import TEXT
from gearshift.types.routes import Council, Route, Single

_TASK_CHARACTERS = 6_000
_STEM = 5


async def council(route: Council, ctx: StepContext, execute: Execute) -> Attempt:
    members = await _relevant(route.routes, ctx)
    if len(members) == 1:
        return await execute(members[0], ctx)
    async with drafting(ctx, execute) as drafts:
        for member in members:
            drafts.start(member, replace(ctx, output=TEXT, check=None, purpose="draft"))
        async for draft in drafts:
            if drafts.has_majority(draft) and ctx.output is TEXT and ctx.check is None:
                return await drafts.choose(draft)
        texts = [(member, await draft.summary()) for member, draft in zip(members, drafts.all, strict=True)]
    answers = "\n\n".join(f"{member}:\n{text}" for member, text in texts if text)
    # The merger gets every member's tools, so that it can carry out what one of them proposed.
    tiers = [route.merger, *(tier for member in members for tier in member.tiers())]
    tools = {name: tool for tier in tiers for name, tool in ctx.toolset(tier).items()}
    informed = ctx.told(prompt("merge", answers=answers)) if answers else ctx
    return await execute(Single(route.merger), replace(informed, tools=tools, purpose="refine"))


async def _relevant(members: Sequence[Route], ctx: StepContext) -> Sequence[Route]:
    """The fast model picks. Failing that, or with no time for it, shared words do; failing that, everyone answers."""
    specialists = ctx.run.config.specialists
    descriptions = {name: specialists[name].description for name in map(str, members) if name in specialists}
    if len(descriptions) < 2:
        return members
    task = clip(ctx.state.step.task or "", _TASK_CHARACTERS)
    asked = await _picked_by_model(descriptions, task, ctx) if ctx.run.request.budget.first_token is None else set()
    picked = asked or {
        name for name, description in descriptions.items() if _stems(f"{name} {description}") & _stems(task)
    }
    return [member for member in members if not picked or str(member) in picked or str(member) not in descriptions]


async def _picked_by_model(descriptions: Mapping[str, str], task: str, ctx: StepContext) -> set[str]:
    listing = "\n".join(f"- {name}: {description}" for name, description in descriptions.items())
    names = {"type": "array", "items": {"type": "string", "enum": list(descriptions)}, "maxItems": len(descriptions)}
    schema = {"type": "object", "properties": {"specialists": names}, "required": ["specialists"]}
    question = Message("user", prompt("select", task=task, specialists=listing))
    call = ModelCall(tier="fast", messages=[question], schema=schema, purpose="select")
    try:
        reply = await ctx.models.complete(call)
    except (ModelError, OverBudget):
        return set()
    return {name for name in descriptions if f'"{name}"' in reply.text}


def _stems(text: str) -> set[str]:
    common = prompt("common_words").split()
    return {word.removesuffix("s")[:_STEM] for word in re.findall(r"[^\W_]{3,}", text.lower()) if word not in common}
