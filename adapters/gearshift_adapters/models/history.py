"""Neutral messages in the chat format, for one target.

Each message is converted by what came before it alone, so one request is a prefix of the next and prompt caches hold.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from pydantic_core import from_json

from gearshift import Document, Image, Message, ToolCall
from gearshift.backend import Request, ToolSpec
from gearshift_adapters.models.per_tool import once_per_tool
from gearshift_adapters.models.target import ProviderTarget

Json = dict[str, Any]

PLAIN_REASONING = ("reasoning_content", "reasoning")
MESSAGE_FIELDS = ("thinking_blocks", "reasoning_details", "provider_specific_fields", *PLAIN_REASONING)
CALL_FIELDS = ("extra_content", "provider_specific_fields")
_PREFIX = "prefix"
_canonical = json.JSONEncoder(sort_keys=True, check_circular=False).encode
_described = once_per_tool(ascii)
_AFTER_RESULTS = "I have the results."


def chat_messages(request: Request, target: ProviderTarget, opaque: Json, replayed: Sequence[str]) -> list[Json]:
    """`opaque` is the coming reply's. It is given what a later request needs in order to replay that reply.

    `replayed` names the entries of an earlier reply's `opaque` that go back to the model that wrote it.
    """
    # Many servers take one system message, at the start, so those of the history join the instructions.
    told = [request.system] + [message.text for message in request.messages if message.role == "system"]
    system = "\n\n".join(filter(str.strip, told))
    chat: list[Json] = [{"role": "system", "content": system}] if system else []
    ids = _CallIds()
    prefix = _Prefix(request.tools, chat) if target.is_claude else None
    returned: list[Image | Document] = []
    for message in request.messages:
        if message.role == "system":  # which takes only text
            returned += message.attachments
            continue
        if message.role == "tool":
            text = message.text if message.text.strip() else "(no output)"
            chat.append({"role": "tool", "tool_call_id": ids.of_result(message.call_id or ""), "content": text})
            returned += message.attachments
            continue
        if returned:
            chat.append(_user("", returned))
            returned = []
        if message.role == "assistant":
            if message.calls or message.text.strip():
                own = message.model == target.model.id
                signed = own and (prefix is None or message.opaque.get(_PREFIX) == prefix.digest())
                chat.append(_assistant(message, ids, replayed if signed else (), own=own))
        elif message.text.strip() or message.attachments:
            chat.append(_user(message.text, message.attachments))
    if returned:  # results take only text, and nothing may come between them
        chat.append(_user("", returned))
    if not target.provider.user_after_tool:
        chat = _with_replies_after_results(chat)
    if target.provider.reasoning == "required" and request.tools:  # even of another model's turn, and not empty
        chat = [{"reasoning_content": " ", **each} if each["role"] == "assistant" else each for each in chat]
    if prefix:
        opaque[_PREFIX] = prefix.digest()
        _mark_for_caching(chat)
    return chat


class _Prefix:
    """A running digest of the tools and of a growing chat.

    Claude binds its thinking to all that came before, and refuses it once any of that has changed.
    """

    def __init__(self, tools: Sequence[ToolSpec], chat: list[Json]) -> None:
        self._hash = hashlib.sha256(f"[{', '.join(map(_described, tools))}]".encode())
        self._chat = chat
        self._read = 0

    def digest(self) -> str:
        for entry in self._chat[self._read :]:
            self._hash.update(_canonical(entry).encode())
        self._read = len(self._chat)
        return self._hash.hexdigest()[:16]


class _CallIds:
    """An id for each call that the target takes: the one it wrote itself, or else nine letters and digits."""

    def __init__(self) -> None:
        self._sent: dict[str, str] = {}
        self._taken: set[str] = set()

    def of_call(self, ours: str, theirs: str | None) -> str:
        sent = theirs or _digest(ours)
        while sent in self._taken:
            sent = _digest(ours + sent)
        self._taken.add(sent)
        self._sent[ours] = sent
        return sent

    def of_result(self, ours: str) -> str:
        return self._sent.get(ours) or _digest(ours)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:9]


def _user(text: str, attachments: Sequence[Image | Document]) -> Json:
    if not attachments:
        return {"role": "user", "content": text}
    parts: list[Json] = [{"type": "text", "text": text}] if text.strip() else []
    return {"role": "user", "content": [*parts, *map(_part, attachments)]}


def _part(attachment: Image | Document) -> Json:
    if isinstance(attachment, Image):
        return {"type": "image_url", "image_url": {"url": attachment.url}}
    return {"type": "file", "file": {"filename": attachment.name, "file_data": attachment.url}}


def _assistant(message: Message, ids: _CallIds, replayed: Sequence[str], *, own: bool) -> Json:
    entry: Json = {"role": "assistant"}
    if message.text.strip():
        entry["content"] = message.text
    if message.calls:
        entry["tool_calls"] = [_call(call, ids, call.opaque if own else {}) for call in message.calls]
    for name in replayed if message.opaque else ():
        if name in message.opaque:
            entry[name] = message.opaque[name]
    return entry


def _call(call: ToolCall, ids: _CallIds, opaque: Mapping[str, Any]) -> Json:
    entry: Json = {
        "id": ids.of_call(call.id, opaque.get("id")),
        "type": "function",
        "function": {"name": call.name, "arguments": call.arguments if _is_object(call.arguments) else "{}"},
    }
    for name in CALL_FIELDS:
        if name in opaque:
            entry[name] = opaque[name]
    return entry


def _is_object(text: str) -> bool:
    try:
        return isinstance(from_json(text, allow_inf_nan=False), dict)
    except (ValueError, TypeError):
        return False


def _with_replies_after_results(chat: list[Json]) -> list[Json]:
    spaced = chat[:1]
    for before, entry in pairwise(chat):
        if (before["role"], entry["role"]) == ("tool", "user"):
            spaced.append({"role": "assistant", "content": _AFTER_RESULTS})
        spaced.append(entry)
    return spaced


def _mark_for_caching(chat: list[Json]) -> None:
    """Claude caches only up to a marker. Mark the system prompt, and the ends of the last request and this one."""
    last_reply = max((at for at, entry in enumerate(chat) if entry["role"] == "assistant"), default=0)
    for at, entry in enumerate(chat):
        if entry["role"] == "assistant":
            continue
        if isinstance(entry["content"], str):  # marked or not, so that its form is the same in every request
            entry["content"] = [{"type": "text", "text": entry["content"]}]
        if entry["role"] == "system" or at in (last_reply - 1, len(chat) - 1):
            entry["content"][-1]["cache_control"] = {"type": "ephemeral"}
