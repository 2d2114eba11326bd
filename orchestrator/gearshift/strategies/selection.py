"""The choice of those members of a council whom a task concerns."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping, Sequence

from gearshift._util.model_json import find_json
from gearshift.errors import ModelError
from gearshift.models.call import ModelCall
from gearshift.models.spending import OverBudget
from gearshift.prompts import clip, paragraphs, prompt
from gearshift.strategies.context import StepContext
from gearshift.strategies.stages import ask_aside
from gearshift.types.messages import Message, without_tool_turns
from gearshift.types.routes import Route

_TASK_CHARACTERS = 6_000
_EXCHANGE_MESSAGES, _MESSAGE_CHARACTERS = 6, 1_000
_STEM = 5


async def relevant(members: Sequence[Route], ctx: StepContext, *, until: float) -> Sequence[Route]:
    """The members that the fast model picks; failing that, those that share words with the task; or else all."""
    request, specialists = ctx.run.request, ctx.run.config.specialists
    descriptions = {name: specialists[name].description for name in map(str, members) if name in specialists}
    if len(descriptions) < 2:
        return members
    task = clip(ctx.task or ctx.state.step.task or "", _TASK_CHARACTERS)
    talk = [each for each in without_tool_turns(request.history, dialogue_only=True) if each.role != "system"]
    talk = talk[-_EXCHANGE_MESSAGES:]
    picked = await _by_model(descriptions, task, talk, ctx, until) if request.budget.first_token is None else set()
    for text in (task, *(clip(each.text, _MESSAGE_CHARACTERS) for each in reversed(talk))):
        picked = picked or {name for name, said in descriptions.items() if _stems(f"{name} {said}") & _stems(text)}
    return [member for member in members if not picked or str(member) in picked or str(member) not in descriptions]


async def _by_model(
    descriptions: Mapping[str, str], task: str, talk: Sequence[Message], ctx: StepContext, until: float
) -> set[str]:
    listing = "\n".join(f"- {name}: {description}" for name, description in descriptions.items())
    names = {"type": "array", "items": {"type": "string", "enum": list(descriptions)}, "maxItems": len(descriptions)}
    schema = {"type": "object", "properties": {"specialists": names}, "required": ["specialists"]}
    exchange = "\n".join(f"{each.role}: {clip(each.text, _MESSAGE_CHARACTERS)}" for each in talk)
    question = paragraphs(
        exchange and prompt("select_exchange", exchange=exchange), prompt("select", task=task, specialists=listing)
    )
    call = ModelCall(tier="fast", messages=[Message("user", question)], schema=schema, purpose="select")
    try:
        reply = await ask_aside(ctx, call, until)
    except (ModelError, OverBudget):
        return set()
    lists = [each.get("specialists") if isinstance(each, dict) else each for each in find_json(reply).values]
    if entries := [str(entry) for each in lists if isinstance(each, list) for entry in each]:
        return {name for entry in entries for name in _meant(entry, list(descriptions))}
    return {name for name in descriptions if f'"{name}"' in reply}


def _meant(entry: str, names: Sequence[str]) -> list[str]:
    """The name that `entry` is; failing that, those that it holds, or one that it misspells."""
    entry = entry.strip().casefold()[:_MESSAGE_CHARACTERS]
    return (
        [name for name in names if name.casefold() == entry]
        or [name for name in names if re.search(rf"\b{re.escape(name.casefold())}\b", entry)]
        or [name for name in names if difflib.get_close_matches(entry, [name.casefold()], cutoff=0.8)]
    )


def _stems(text: str) -> set[str]:
    common = prompt("common_words").split()
    return {word.removesuffix("s")[:_STEM] for word in re.findall(r"[^\W_]{3,}", text.lower()) if word not in common}
