"""A request to Anthropic's Messages API, translated from the chat form.

It has the shape that litellm gives it, so that thinking signed through one backend holds through the other.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json

from gearshift.backend import Reply, Request
from gearshift_adapters.models.chat_request import chat_request, take_token_limit
from gearshift_adapters.models.history import Json
from gearshift_adapters.models.target import ProviderTarget
from gearshift_adapters.models.thinking import fit_budget, thinking_fields

BLOCK_ORDER = "block_order"
"""The entry of a reply's `opaque` that lists its blocks by type, a text by its length, where thinking came late."""
_REPLAYED = ("thinking_blocks", BLOCK_ORDER)
_NO_EQUIVALENT = ("stream_options", "seed", "frequency_penalty", "presence_penalty", "verbosity")
_DEFAULT_TOKENS = 32_000
_CHOICES = {"required": "any"}
_PERSONAL = re.compile(r"\S+@\S+|\+?[\d\s()-]{7,}")
"""An email address or a phone number, which Anthropic refuses as a user's id."""
_PLACEHOLDER = {"name": "dummy_tool", "description": "This is a dummy tool call"}


def messages_request(request: Request, target: ProviderTarget, reply: Reply) -> Json:
    given = chat_request(request, target, reply, _REPLAYED)
    body = {name: value for name, value in given.items() if value is not None and name not in _NO_EQUIVALENT}
    chat = body["messages"]
    if chat and chat[0]["role"] == "system":
        body["system"] = chat.pop(0)["content"]
    body["messages"] = _turns(chat)
    body["max_tokens"] = take_token_limit(body) or default_tokens(target.facts)
    asked = thinking_fields(body.pop("reasoning_effort", None), target.facts)
    body = {**asked, **body}
    fit_budget(body, body["max_tokens"])
    config = {**asked.get("output_config", {}), **body.get("output_config", {})}
    if response_format := body.pop("response_format", None):
        config["format"] = output_format(response_format)
    if config:
        body["output_config"] = config
    if stop := body.pop("stop", None):
        body["stop_sequences"] = [each for each in ([stop] if isinstance(stop, str) else stop) if each.strip()]
    if (user := body.pop("user", None)) and isinstance(user, str) and not _PERSONAL.fullmatch(user):
        body["metadata"] = {"user_id": user}
    if "tools" in body:
        body["tools"] = [_tool(each["function"]) for each in body["tools"]]
        _translate_choice(body)
    elif any("tool_calls" in entry for entry in chat):  # a history with calls is refused where no tool is defined
        body["tools"] = [_tool({**_PLACEHOLDER, "parameters": {"type": "object", "properties": {}}})]
        body["tool_choice"] = {"type": "none"}
    return body


def output_format(response_format: Json) -> Json:
    return {"type": "json_schema", "schema": response_format["json_schema"]["schema"]}


def default_tokens(facts: Mapping[str, Any]) -> int:
    """The token limit of a call that sets none. Anthropic requires one."""
    return int(min(_DEFAULT_TOKENS, facts.get("max_output_tokens", _DEFAULT_TOKENS)))


def messages_headers(key: str | None, given: Mapping[str, str], body: Json) -> dict[str, str]:
    """The key, the version, and the betas that `body` needs, with the user's own headers."""
    headers = {"anthropic-version": "2023-06-01"}
    betas = [given["anthropic-beta"]] if "anthropic-beta" in given else []
    if key and key.startswith("sk-ant-oat"):
        headers["authorization"] = f"Bearer {key}"
        betas.append("oauth-2025-04-20")
    elif key:
        headers["x-api-key"] = key
    if "block_binding" in (body.get("thinking") or ()):
        betas.append("thinking-binding-controls-2026-08-01")
    if body.get("speed") == "fast":
        betas.append("fast-mode-2026-02-01")
    return {**headers, **given, **({"anthropic-beta": ",".join(betas)} if betas else {})}


def _tool(function: Json) -> Json:
    return {
        "type": "custom",
        "name": function["name"],
        "description": function["description"],
        "input_schema": function["parameters"],
    }


def _translate_choice(body: Json) -> None:
    choice, parallel = body.pop("tool_choice", None), body.pop("parallel_tool_calls", None)
    if choice is None and parallel is None:
        return
    if isinstance(choice, Mapping) and "function" in choice:
        sent: Json = {"type": "tool", "name": choice["function"]["name"]}
    else:
        kind = choice["type"] if isinstance(choice, Mapping) else choice or "auto"
        sent = {"type": _CHOICES.get(kind, kind)}
    if parallel is not None and sent["type"] != "none":
        sent["disable_parallel_tool_use"] = not parallel
    body["tool_choice"] = sent


def _turns(chat: list[Json]) -> list[Json]:
    """Results are in the user's voice, and neighbours in one voice are one turn."""
    turns: list[Json] = []
    for entry in chat:
        if entry["role"] == "assistant":
            role, blocks = "assistant", _reply_blocks(entry)
        elif entry["role"] == "tool":
            role, blocks = "user", [_result(entry)]
        else:
            role, blocks = "user", [_block(part) for part in entry["content"]]
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        else:
            turns.append({"role": role, "content": blocks})
    return turns


def _result(entry: Json) -> Json:
    content = [_block(part) for part in entry["content"]]
    block = {"type": "tool_result", "tool_use_id": entry["tool_call_id"], "content": content}
    if marker := content[-1].pop("cache_control", None):
        block["cache_control"] = marker
    return block


def _block(part: Json) -> Json:
    """A part of a chat message, with its cache marker if it has one."""
    if part["type"] == "text":
        return part
    marker = {"cache_control": part["cache_control"]} if "cache_control" in part else {}
    if file := part.get("file"):
        return {"type": "document", "source": _source(file["file_data"]), "title": file["filename"], **marker}
    return {"type": "image", "source": _source(part["image_url"]["url"]), **marker}


def _source(url: str) -> Json:
    if not url.startswith("data:"):
        return {"type": "url", "url": url}
    head, _, data = url.partition(",")
    return {"type": "base64", "media_type": head.removeprefix("data:").partition(";")[0], "data": data}


def _reply_blocks(entry: Json) -> list[Json]:
    text, thoughts = entry.get("content", ""), list(entry.get("thinking_blocks", ()))
    calls = [
        {
            "type": "tool_use",
            "id": call["id"],
            "name": call["function"]["name"],
            "input": from_json(call["function"]["arguments"]),
        }
        for call in entry.get("tool_calls", ())
    ]
    blocks: list[Json] = []
    for kind in entry.get(BLOCK_ORDER, ()):
        if isinstance(kind, int):
            blocks += _text_blocks(text[:kind])
            text = text[kind:]
        elif source := calls if kind == "tool_use" else thoughts:
            blocks.append(source.pop(0))
    return [*blocks, *thoughts, *_text_blocks(text), *calls]


def _text_blocks(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text.strip() else []
