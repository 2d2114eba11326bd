"""How much Claude is asked to think, on either backend."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gearshift_adapters.models.history import Json

BUDGETS = {"minimal": 1_024, "low": 1_024, "medium": 2_048, "high": 4_096, "xhigh": 8_192, "max": 16_384}
"""The tokens that each effort stands for, on a model that takes a budget. They are litellm's."""
_SMALLEST_BUDGET = 1_024
# We send no thinking whose prefix has changed. Should Claude see a change that we do not, it is to drop the block.
FORGIVING = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}


def thinks_by_default(facts: Mapping[str, Any]) -> bool:
    return bool(facts.get("thinking_on_by_default") or facts.get("thinking_always_on"))


def is_adaptive(facts: Mapping[str, Any]) -> bool:
    """Whether it takes an effort in place of a budget, as any model too new for the price table does."""
    return bool(facts.get("supports_adaptive_thinking", not facts))


def thinking_fields(effort: str | None, facts: Mapping[str, Any]) -> Json:
    """The fields of a Messages request that mean what `reasoning_effort` does."""
    if effort is None:
        return {"thinking": FORGIVING} if thinks_by_default(facts) else {}
    if effort == "none":
        if facts.get("supports_between_tools_thinking"):
            return {"thinking": {"type": "between_tools"}}
        if not facts.get("thinking_always_on"):
            return {"thinking": {"type": "disabled"}} if thinks_by_default(facts) else {}
    if effort in BUDGETS and not is_adaptive(facts):
        return {"thinking": {"type": "enabled", "budget_tokens": BUDGETS[effort]}}
    thinking = FORGIVING if thinks_by_default(facts) else {"type": "adaptive", "display": "summarized"}
    return {"thinking": thinking, "output_config": {"effort": "low" if effort in ("none", "minimal") else effort}}


def fit_budget(body: Json, max_tokens: int) -> None:
    """Claude refuses a budget that is not below the token limit. Leave half for the answer, or do not think."""
    thinking = body.get("thinking")
    if isinstance(thinking, Mapping) and thinking.get("budget_tokens", 0) >= max_tokens:
        if max_tokens // 2 < _SMALLEST_BUDGET:
            del body["thinking"]
        else:
            body["thinking"] = {**thinking, "budget_tokens": max_tokens // 2}
