"""The arguments of a call to litellm, with what it takes to make it send the request that we mean."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Mapping
from dataclasses import replace

from pydantic_core import from_json
from yarl import URL

from gearshift.backend import Reply, Request
from gearshift.internal import Lane
from gearshift_adapters.models import litellm_runtime
from gearshift_adapters.models.chat_request import ask_for_lane, chat_request, encode, take_token_limit
from gearshift_adapters.models.history import MESSAGE_FIELDS, Json
from gearshift_adapters.models.messages_request import default_tokens, output_format
from gearshift_adapters.models.responses_request import ENCRYPTED, REASONING, take_text_options
from gearshift_adapters.models.selection import needs_responses
from gearshift_adapters.models.target import ProviderTarget
from gearshift_adapters.models.thinking import (
    BUDGETS,
    FORGIVING,
    fit_budget,
    is_adaptive,
    thinking_fields,
    thinks_by_default,
)

NO_KEY = "no-key"  # given no key, litellm would send one from the environment
OWN_ADDRESS = ("azure", "azure_ai", "bedrock", "databricks", "sagemaker", "vertex_ai", "watsonx")
"""Providers that give each customer an address, so that a base_url is still theirs."""
_NO_TIMEOUT = 86_400


def litellm_arguments(
    request: Request,
    target: ProviderTarget,
    lanes: Mapping[Lane, Mapping[str, str]],
    base_url: str | None,
    reply: Reply,
) -> Json:
    model = request.model
    if not _enforces_schemas(target):
        request = replace(request, schema=None)
    bridged = _is_bridged(request, target)
    arguments = chat_request(request, target, reply, (REASONING, "phase") if bridged else MESSAGE_FIELDS)
    # litellm edits what it is given, and fails on text that is not valid Unicode. A copy through JSON prevents both.
    arguments |= from_json(encode({name: arguments[name] for name in ("messages", "tools") if name in arguments}))
    lane = ask_for_lane(request, lanes, reply)
    if target.provider.direct:  # litellm refuses these providers a lane unless it is passed through
        if lane:
            arguments["extra_body"] = {**lane, **arguments.get("extra_body", {})}
    else:
        arguments = {**lane, **arguments}
    if bridged:
        _adapt_for_responses(arguments, target)
    if target.provider.own_url:
        arguments["client"] = litellm_runtime.http_client()
    if target.is_claude:
        _adapt_for_claude(arguments, target)
    if base_url:
        _set_address(arguments, base_url, target)
    keyless = (model.base_url and target.prefix not in OWN_ADDRESS) or target.provider.self_hosted
    if key := target.key or (keyless and NO_KEY):
        arguments["api_key"] = key
    arguments.pop("num_retries", None)
    name = f"openai/responses/{target.name}" if bridged and needs_responses(model) else model.id
    return {**arguments, "model": name, "max_retries": 0, "timeout": _NO_TIMEOUT}


def _is_bridged(request: Request, target: ProviderTarget) -> bool:
    """Whether the call goes to the Responses API. With a custom address, litellm would not send gpt-6 there."""
    if target.name.startswith("responses/"):
        return True
    if needs_responses(request.model):
        must_reason = not target.facts.get("supports_none_reasoning_effort", True)
        return bool(request.tools) and (must_reason or target.reasons(request.params))
    # For Azure and older models litellm chooses, and the reasoning that it brought back shows its choice.
    return bool(request.tools) and any(REASONING in m.opaque and m.model == request.model.id for m in request.messages)


def _adapt_for_responses(arguments: Json, target: ProviderTarget) -> None:
    for message in arguments["messages"]:  # litellm gives no id to the item after reasoning, so it must have none
        if items := message.get(REASONING):
            message[REASONING] = [{**item, "id": None} for item in items if item.get("encrypted_content")]
    arguments.setdefault("store", False)
    extra: Json = {"include": ENCRYPTED} if target.reasons(arguments) else {}
    if isinstance(arguments.get("response_format"), dict):  # told of it, litellm drops the answer after commentary
        extra["text"] = take_text_options(arguments)
    arguments["extra_body"] = {**extra, **arguments.get("extra_body", {})}


def _adapt_for_claude(arguments: Json, target: ProviderTarget) -> None:
    facts, limit = target.facts, take_token_limit(arguments)
    if target.prefix == "anthropic":
        limit = limit or default_tokens(facts)
        if thinks_by_default(facts) and arguments.get("reasoning_effort") != "none":
            arguments.setdefault("thinking", FORGIVING)
        if "json_schema" in arguments.get("response_format", ()):  # litellm would send the older `output_format`
            effort = thinking_fields(arguments.get("reasoning_effort"), facts).get("output_config", {})
            shape = output_format(arguments.pop("response_format"))
            arguments["output_config"] = {**effort, **arguments.get("output_config", {}), "format": shape}
    if limit:
        arguments["max_tokens"] = limit
        if not is_adaptive(facts) and BUDGETS.get(str(arguments.get("reasoning_effort")), 0) >= limit:
            arguments |= thinking_fields(arguments.pop("reasoning_effort"), facts)
        fit_budget(arguments, limit)


def _set_address(arguments: Json, base_url: str, target: ProviderTarget) -> None:
    """litellm fails on a password in an address. It goes in a header, unless the key needs that header."""
    url = URL(base_url)
    arguments["api_base"] = str(url.with_user(None)) if url.user or url.password else base_url
    if (url.user or url.password) and (target.provider.own_url or not target.key):
        basic = b64encode(f"{url.user or ''}:{url.password or ''}".encode()).decode()
        arguments["extra_headers"] = {"Authorization": f"Basic {basic}", **arguments.get("extra_headers", {})}


def _enforces_schemas(target: ProviderTarget) -> bool:
    """Where a model cannot, litellm forces a made-up tool on it, which hides the text and shuts out real tools."""
    ability = "supports_native_structured_output" if target.is_claude else "supports_response_schema"
    return bool(target.facts.get(ability, target.provider.self_hosted))
