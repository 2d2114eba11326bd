"""A call's settings, fitted to the model that was chosen for it.

The caller cannot know which model that will be, so each is sent the nearest thing that it takes.
"""

from __future__ import annotations

from gearshift.backend import ModelSettings
from gearshift_adapters.models.history import Json
from gearshift_adapters.models.target import ProviderTarget
from gearshift_adapters.models.thinking import is_adaptive

_SAMPLING = ("temperature", "top_p", "top_k")
_PENALTIES = ("frequency_penalty", "presence_penalty")
_NEXT_EFFORT = {"none": "minimal", "minimal": "low", "max": "xhigh", "xhigh": "high"}
"""What to try in place of each effort that some reasoning models lack."""


def fit_settings(body: Json, settings: ModelSettings, target: ProviderTarget) -> None:
    """Edit a chat request that holds the settings on top of the model's `params`."""
    if settings.stop and not target.provider.stops:
        del body["stop"]
    if settings.verbosity and target.facts and not target.provider.verbosity:
        del body["verbosity"]
    if settings.reasoning_effort:
        _fit_effort(body, settings.reasoning_effort, target)
    if target.prefix == "openai" and target.facts.get("supports_reasoning"):
        for name in _PENALTIES:
            body.pop(name, None)
    _fit_sampling(body, settings, target)
    forced = settings.tool_choice not in (None, "auto", "none")
    if forced and (_thinks_on_budget(body, target) or target.facts.get("supports_forced_tool_use") is False):
        body["tool_choice"] = "auto"  # the core asks for the call in words, and holds the reply to it


def _fit_effort(body: Json, effort: str, target: ProviderTarget) -> None:
    facts = target.facts
    if facts and not facts.get("supports_reasoning"):
        del body["reasoning_effort"]
        return
    if facts and not (target.is_claude and not is_adaptive(facts)):  # a budget can stand for any effort
        while effort in _NEXT_EFFORT and not _has_effort(effort, target):
            effort = _NEXT_EFFORT[effort]
    body["reasoning_effort"] = effort
    if target.is_claude:  # its params may state an effort in Anthropic's own terms
        body.pop("thinking", None)
        given = body.pop("output_config", None) or {}
        if config := {name: value for name, value in given.items() if name != "effort"}:
            body["output_config"] = config


def _has_effort(effort: str, target: ProviderTarget) -> bool:
    facts = target.facts
    if effort == "none" and facts.get("thinking_always_on"):
        return bool(facts.get("supports_between_tools_thinking"))
    return effort in target.provider.efforts or bool(facts.get(f"supports_{effort}_reasoning_effort"))


def _fit_sampling(body: Json, settings: ModelSettings, target: ProviderTarget) -> None:
    if settings.temperature is None and settings.top_p is None and not settings.reasoning_effort:
        return
    if not _takes_sampling(body, target):
        for name in _SAMPLING:
            body.pop(name, None)
    elif target.is_claude:  # it takes one of the two, and a temperature of at most 1
        if settings.temperature is not None:
            body["temperature"] = min(settings.temperature, 1)
            body.pop("top_p", None)
        elif settings.top_p is not None:
            body.pop("temperature", None)


def _takes_sampling(body: Json, target: ProviderTarget) -> bool:
    if target.facts.get("supports_sampling_params") is False:
        return False
    if target.is_claude:
        return not _thinks(body)
    return target.prefix != "openai" or target.provider.self_hosted or not target.reasons(body)


def _thinks(body: Json) -> bool:
    kind = (body.get("thinking") or {}).get("type")
    return kind in ("enabled", "adaptive") or body.get("reasoning_effort") not in (None, "none")


def _thinks_on_budget(body: Json, target: ProviderTarget) -> bool:
    has_budget = "budget_tokens" in (body.get("thinking") or ())
    return target.is_claude and (has_budget or (_thinks(body) and not is_adaptive(target.facts)))
