"""Which backend serves a model, and in which protocol."""

from __future__ import annotations

import re
from typing import Literal

from gearshift import Model
from gearshift_adapters.models import catalog
from gearshift_adapters.models.chat_request import STARTS_THINKING, TOKEN_LIMITS
from gearshift_adapters.models.providers import address_of, is_home, is_openais, provider_of, split_id
from gearshift_adapters.models.thinking import BUDGETS, is_adaptive

ProtocolName = Literal["chat", "messages", "responses"]

_SHARED = {*TOKEN_LIMITS, STARTS_THINKING, "extra_headers", "reasoning_effort", "temperature", "top_p", "user"}
_SHARED |= {"tool_choice", "parallel_tool_calls"}
_MESSAGES_PARAMS = _SHARED | {"extra_body", "output_config", "speed", "stop", "thinking", "top_k"}
_RESPONSES_PARAMS = _SHARED | {"prompt_cache_key", "prompt_cache_retention", "response_format", "safety_identifier"}
_RESPONSES_PARAMS |= {"service_tier", "store", "verbosity"}
_TOOLS_NEED_RESPONSES = re.compile(r"gpt-(5\.[6-9]|[6-9])")
_CHAT_ONLY = re.compile(r"audio|search-(preview|api)")


def backend_name(model: Model) -> str:
    """The backend that `backend="auto"` stands for."""
    if model.id.startswith("local/") or (model.id.endswith(".gguf") and not model.base_url):
        return "local"
    prefix = split_id(model.id)[0]
    if prefix == "openai":
        gateway = model.base_url and not insists_on_responses(model)
        streams = catalog.entry(model).get("supports_native_streaming", True)
        return "direct" if gateway or (streams and not untranslatable(model)) else "litellm"
    return "direct" if provider_of(model).direct or (prefix == "anthropic" and not untranslatable(model)) else "litellm"


def protocol_of(model: Model) -> ProtocolName:
    """The protocol in which the direct backend speaks to a model."""
    prefix, name = split_id(model.id)
    if prefix == "anthropic":
        return "chat" if model.base_url and untranslatable(model) else "messages"
    if prefix != "openai":
        return "chat"
    if insists_on_responses(model):
        return "responses"
    if not is_openais(name) or _CHAT_ONLY.search(name) or untranslatable(model):
        return "chat"
    provider = provider_of(model)
    return "responses" if is_home(address_of(model, provider)[0], provider) or needs_responses(model) else "chat"


def insists_on_responses(model: Model) -> bool:
    return model.transport == "websocket" or split_id(model.id)[1].startswith("responses/")


def needs_responses(model: Model) -> bool:
    """Whether OpenAI refuses it tools or its params on the chat API, as a gateway then does too."""
    prefix, name = split_id(model.id)
    if prefix != "openai":
        return False
    effort = model.params.get("reasoning_effort")
    if isinstance(effort, dict) and is_openais(name):  # an effort with a summary, which chat lacks
        return True
    if effort not in (None, "none") and not provider_of(model).effort_beside_tools:
        return True
    return bool(_TOOLS_NEED_RESPONSES.match(name)) or catalog.entry(model).get("mode") == "responses"


def untranslatable(model: Model) -> list[str]:
    """The `params` of an Anthropic or OpenAI model that only litellm can put into the provider's own protocol."""
    params = model.params
    if split_id(model.id)[0] == "openai":
        unknown = params.keys() - _RESPONSES_PARAMS
        if insists_on_responses(model):  # otherwise it may have been written for the chat API
            unknown.discard("extra_body")
        if isinstance(params.get("response_format"), type):
            unknown.add("response_format")
        return sorted(unknown)
    unknown, facts = params.keys() - _MESSAGES_PARAMS, catalog.entry(model)
    if params.get("reasoning_effort") not in (None, "none", *BUDGETS):
        unknown.add("reasoning_effort")
    kind = thinking.get("type") if isinstance(thinking := params.get("thinking"), dict) else None
    takes = {
        "enabled": not is_adaptive(facts) or facts.get("supports_legacy_thinking"),
        "adaptive": is_adaptive(facts),
        "disabled": not facts.get("thinking_always_on", not facts),
    }
    if not takes.get(str(kind), True):
        unknown.add("thinking")
    return sorted(unknown)
