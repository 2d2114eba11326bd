"""A chat completion request, which litellm takes and the other protocols are translated from."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic_core import to_json

from gearshift.backend import Reply, Request, ToolSpec
from gearshift.internal import Lane
from gearshift_adapters.models.call_settings import fit_settings
from gearshift_adapters.models.history import MESSAGE_FIELDS, Json, chat_messages
from gearshift_adapters.models.per_tool import once_per_tool
from gearshift_adapters.models.portable_schema import portable_schema
from gearshift_adapters.models.strict_schema import strict_schema
from gearshift_adapters.models.target import ProviderTarget

STARTS_THINKING = "starts_thinking"
"""The one entry of `Model.params` that is ours: the model's template opens `<think>`, so it only writes the end tag."""

TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")


def chat_request(
    request: Request, target: ProviderTarget, reply: Reply, replayed: Sequence[str] = MESSAGE_FIELDS
) -> Json:
    """Everything but the model's name and the lane. The user's `params` win over our defaults."""
    body: Json = {"stream_options": {"include_usage": True}}
    if request.schema is not None and (response_format := _response_format(request, request.schema, target)):
        body["response_format"] = response_format
    body.update(request.params)
    body.pop(STARTS_THINKING, None)
    if request.settings:
        fit_settings(body, request.settings, target)
    if request.max_tokens is not None:
        name = next((name for name in TOKEN_LIMITS if name in body), target.provider.token_limit)
        body[name] = min(body.get(name) or request.max_tokens, request.max_tokens)
    if request.tools:
        body["tools"] = list(map(_tool, request.tools))
    else:  # providers refuse these without tools
        body.pop("tool_choice", None)
        body.pop("parallel_tool_calls", None)
    body["messages"] = chat_messages(request, target, reply.opaque, replayed)
    body["stream"] = True
    return body


def direct_chat_request(request: Request, target: ProviderTarget, reply: Reply) -> Json:
    """A chat request that is sent as it is, so it is first fitted to what OpenAI's reasoning models take."""
    body = chat_request(request, target, reply)
    if "max_tokens" in body and target.prefix == "openai" and target.facts.get("supports_reasoning"):
        body["max_completion_tokens"] = take_token_limit(body)
    asks_for_effort = request.settings and request.settings.reasoning_effort
    if asks_for_effort and request.tools and not target.provider.effort_beside_tools:
        body["reasoning_effort"] = "none"
    return body


def bearer_headers(key: str | None, given: Mapping[str, str], _body: Json) -> dict[str, str]:
    return {"authorization": f"Bearer {key}", **given} if key else dict(given)


def take_token_limit(body: Json) -> int | None:
    """Remove a chat request's token limit, however it is spelled, and return it."""
    return min(filter(None, [body.pop(name, None) for name in TOKEN_LIMITS]), default=None)


def ask_for_lane(request: Request, lanes: Mapping[Lane, Mapping[str, str]], reply: Reply) -> Mapping[str, str]:
    """The parameters for the request's lane. A model without that lane serves, and charges for, the standard one."""
    if request.lane != "standard" and request.lane not in lanes:
        reply.lane = "standard"
    return lanes.get(request.lane, {})


def encode(body: Json) -> bytes:
    try:
        return to_json(body)
    except ValueError:  # half a surrogate pair, say from a file's name
        return json.dumps(body, ensure_ascii=False).encode(errors="replace")


def _tool(tool: ToolSpec) -> Json:
    parameters = dict(_parameters(tool))  # litellm takes keys out of what it is given
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


@once_per_tool
def _parameters(tool: ToolSpec) -> Json:
    return portable_schema(tool.parameters)


def _takes_schemas(target: ProviderTarget) -> bool:
    ability = "supports_native_structured_output" if target.is_claude else "supports_response_schema"
    return bool(target.facts.get(ability, not target.facts and not target.is_claude))


def _response_format(request: Request, schema: Mapping[str, Any], target: ProviderTarget) -> Json | None:
    provider = target.provider
    if provider.schemas == "never" or (provider.schemas == "without_tools" and request.tools):
        return None
    if target.prefix in ("anthropic", "openai") and not provider.self_hosted and not _takes_schemas(target):
        return None
    strict = strict_schema(schema)
    if strict is None and target.is_claude:  # it has no loose mode, and would close an open object
        return None
    named = {"name": "answer", "schema": strict or portable_schema(schema), "strict": strict is not None}
    return {"type": "json_schema", "json_schema": named}
