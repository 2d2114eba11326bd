"""A request to OpenAI's Responses API, translated from the chat form."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from gearshift.backend import Reply, Request
from gearshift_adapters.models.chat_request import chat_request, take_token_limit
from gearshift_adapters.models.history import Json
from gearshift_adapters.models.target import ProviderTarget

REASONING = "reasoning_items"
"""The entry of a reply's `opaque` that holds its encrypted reasoning, as litellm also writes and reads it."""
OUTLINE = "output_outline"
"""The entry that lists a reply's items in order, with what only this API has: their ids and phases."""
ENCRYPTED = ["reasoning.encrypted_content"]
_NO_EQUIVALENT = ("stream_options", "seed", "frequency_penalty", "presence_penalty", "stop")
_FEWEST_TOKENS = 16


def responses_request(request: Request, target: ProviderTarget, reply: Reply) -> Json:
    given = chat_request(request, target, reply, (REASONING, OUTLINE))
    body = {name: value for name, value in given.items() if value is not None and name not in _NO_EQUIVALENT}
    chat = body.pop("messages")
    if chat and chat[0]["role"] == "system":
        body["instructions"] = chat.pop(0)["content"]
    if limit := take_token_limit(body):
        body["max_output_tokens"] = max(limit, _FEWEST_TOKENS)
    if reasons := target.reasons(body):
        body["include"] = ENCRYPTED
    if not reasons or callable(target.model.api_key):  # only reasoning refers to a stored response, and by one key
        body.setdefault("store", False)
    if effort := body.pop("reasoning_effort", None):
        body["reasoning"] = effort if isinstance(effort, Mapping) else {"effort": effort}
    if text := take_text_options(body):
        body["text"] = text
    if "tools" in body:  # left unsaid, `strict` makes every optional argument required
        body["tools"] = [{"type": "function", **each["function"], "strict": False} for each in body["tools"]]
        if isinstance(choice := body.get("tool_choice"), Mapping) and "function" in choice:
            body["tool_choice"] = {"type": "function", "name": choice["function"]["name"]}
    body["input"] = _items(chat)
    if body.get("store") is False or not _reasoning_is_paired(body["input"]):
        body["input"] = [without_id(item) for item in body["input"]]
        body.setdefault("store", False)
    return body


def take_text_options(body: Json) -> Json:
    """Remove a chat request's verbosity and format, and return them as this API has them."""
    text = {"verbosity": verbosity} if (verbosity := body.pop("verbosity", None)) else {}
    if shape := body.pop("response_format", None):
        text["format"] = {"type": shape["type"], **shape.get("json_schema", {})}
    return text


def reply_items(text: str, calls: Sequence[Json], opaque: Mapping[str, Any]) -> list[Json]:
    """A reply as input. It keeps its ids and phases unless its text or calls have been changed since."""
    reasoning, outline = opaque.get(REASONING, ()), opaque.get(OUTLINE, ())
    kinds = [entry["type"] for entry in outline]
    if sum(entry.get("length", 0) for entry in outline) != len(text) or kinds.count("function_call") != len(calls):
        outline = ()
    if not outline:
        items = [*filter(_is_encrypted, reasoning), *([{"role": "assistant", "content": text}] if text else ()), *calls]
    else:
        items, rest = [], {"reasoning": iter(reasoning), "function_call": iter(calls)}
        for entry in outline:
            if entry["type"] == "message":
                length = entry.get("length", 0)
                items.append(_said(entry, entry.get("text") or text[:length].removeprefix(entry.get("gap", ""))))
                text = text[length:]
            else:
                items.append({**next(rest[entry["type"]]), **entry})
    while items and items[-1].get("type") == "reasoning":  # refused without the item that it led to
        items.pop()
    return items


def call_item(call_id: str, name: str, arguments: str) -> Json:
    return {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}


def _items(chat: list[Json]) -> list[Json]:
    items: list[Json] = []
    for entry in chat:
        if entry["role"] == "assistant":
            calls = [call_item(call["id"], **call["function"]) for call in entry.get("tool_calls", ())]
            items += reply_items(entry.get("content", ""), calls, entry)
        elif entry["role"] == "tool":
            output = _content(entry["content"])
            items.append({"type": "function_call_output", "call_id": entry["tool_call_id"], "output": output})
        else:
            items.append({"role": "user", "content": _content(entry["content"])})
    return items


def _content(content: str | list[Json]) -> str | list[Json]:
    return content if isinstance(content, str) else [_part(part) for part in content]


def _part(part: Json) -> Json:
    if part["type"] == "text":
        return {"type": "input_text", "text": part["text"]}
    if part["type"] == "file":
        return {"type": "input_file", **part["file"]}
    return {"type": "input_image", "image_url": part["image_url"]["url"], "detail": "auto"}


def _said(entry: Json, text: str) -> Json:
    item: Json = {"role": "assistant", "content": text}
    if "id" in entry:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        item.update(type="message", id=entry["id"], status="completed", content=content)
    if "phase" in entry:
        item["phase"] = entry["phase"]
    return item


def _is_encrypted(item: Json) -> bool:
    return bool(item.get("encrypted_content"))


def _reasoning_is_paired(items: list[Json]) -> bool:
    """Reasoning that has an id is refused unless the item after it has one too."""
    return all("id" in items[at + 1] for at, item in enumerate(items) if item.get("type") == "reasoning")


def without_id(item: Json) -> Json:
    if "id" not in item:
        return item
    if item["type"] == "message":
        return _said({"phase": item["phase"]} if "phase" in item else {}, item["content"][0]["text"])
    return {name: value for name, value in item.items() if name != "id"}
