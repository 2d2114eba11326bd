"""Histories in the form of OpenAI's chat API, which most other libraries can give and take."""

from __future__ import annotations

from base64 import b64decode
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json

from gearshift.errors import ConfigError
from gearshift.types.document import Document
from gearshift.types.messages import IMAGE_BYTES, Attachment, Image, Message, Role, ToolCall

_ROLES: Mapping[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
}


def read_messages(entries: Iterable[Any]) -> list[Message]:
    if isinstance(entries, str | Mapping) or not isinstance(entries, Iterable):
        raise ConfigError(f"messages is a {type(entries).__name__}. Give a list of messages.")
    messages: list[Message] = []
    pairs = _CallPairs()
    for number, entry in enumerate(entries):
        where = f"messages[{number}]"
        messages.append(pairs.match(_message(_object(entry, where), where), where))
    pairs.require_answered("the end of messages")
    return messages


def write_messages(messages: Iterable[Message]) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = []
    attached: list[dict[str, Any]] = []
    for number, message in enumerate(messages):
        if not isinstance(message, Message):
            raise ConfigError(f"messages[{number}] is a {type(message).__name__}. Give a Message.")
        if message.role == "tool":  # results take only text, and nothing may come between them
            entries.append({"role": "tool", "tool_call_id": message.call_id, "content": message.text})
            attached += _attachments(message)
            continue
        if attached:
            entries.append({"role": "user", "content": attached})
            attached = []
        entries.append(_entry(message))
    return [*entries, {"role": "user", "content": attached}] if attached else entries


class _CallPairs:
    """The check that each call has one result, right after it. Some servers reuse ids, and ours are unique."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._waiting: dict[str, list[str]] = {}

    def match(self, message: Message, where: str) -> Message:
        if message.role == "tool":
            if not (ours := self._waiting.get(message.call_id or "")):
                raise ConfigError(f"{where} answers the call {message.call_id!r:.80}, which is not waiting for it.")
            return message if (id := ours.pop(0)) == message.call_id else replace(message, call_id=id)
        self.require_answered(where)
        return replace(message, calls=tuple(map(self._expect, message.calls))) if message.calls else message

    def require_answered(self, where: str) -> None:
        for theirs, ours in self._waiting.items():
            if ours:
                raise ConfigError(f"The call {theirs!r:.80} has no tool message before {where}.")
        self._waiting.clear()

    def _expect(self, call: ToolCall) -> ToolCall:
        ours = call.id
        while ours in self._taken:
            ours += f"_{len(self._taken)}"
        self._taken.add(ours)
        self._waiting.setdefault(call.id, []).append(ours)
        return call if ours == call.id else replace(call, id=ours)


def _message(entry: Mapping[str, Any], where: str) -> Message:
    if (role := _ROLES.get(_string(entry, "role", where))) is None:
        raise ConfigError(f"{where}.role is {entry['role']!r:.80}. Give one of {', '.join(_ROLES)}.")
    for name in ("function_call", "audio"):
        if entry.get(name):
            raise ConfigError(f"{where}.{name} is not supported.")
    parts = list(_parts(entry.get("content") or entry.get("refusal") or "", f"{where}.content"))
    text = "\n\n".join(part for part in parts if isinstance(part, str))
    attached = [part for part in parts if not isinstance(part, str)]
    if attached and role in ("system", "assistant"):
        raise ConfigError(f"{where}.content holds an image or a file, which only a user or tool message may.")
    if role == "tool":
        return Message(role, text, call_id=_string(entry, "tool_call_id", where)).attach(attached)
    if role == "user" and entry.get("name"):
        text = f"{_string(entry, 'name', where)}: {text}"
    calls = entry.get("tool_calls") or ()
    if calls and (role != "assistant" or not isinstance(calls, list | tuple)):
        raise ConfigError(f"{where}.tool_calls must be a list, in an assistant message.")
    made = tuple(_call(each, f"{where}.tool_calls[{number}]") for number, each in enumerate(calls))
    return Message(role, text, calls=made).attach(attached)


def _parts(content: Any, where: str) -> Iterator[str | Attachment]:
    if isinstance(content, str):
        yield content
        return
    if not isinstance(content, list | tuple):
        raise ConfigError(f"{where} is a {type(content).__name__}. Give text or a list of parts.")
    for number, each in enumerate(content):
        place = f"{where}[{number}]"
        part = _object(each, place)
        match kind := part.get("type"):
            case "text" | "refusal":
                yield _string(part, kind, place)
            case "image_url":
                yield _image(part.get(kind), f"{place}.image_url")
            case "file":
                yield _document(_object(part.get(kind), f"{place}.file"), f"{place}.file")
            case _:
                raise ConfigError(f"{place} has the type {kind!r:.80}, which is not supported.")


def _image(picture: Any, where: str) -> Image:
    url = picture if isinstance(picture, str) else _string(_object(picture, where), "url", where)
    if len(url.partition(",")[2].rstrip("=")) * 3 // 4 > IMAGE_BYTES:
        raise ConfigError(f"{where} is over 20 MiB. Scale it down.")
    try:
        return Image(url)
    except ConfigError:
        raise ConfigError(f"{where} must be an http(s) URL or an image's data: URL.") from None


def _document(file: Mapping[str, Any], where: str) -> Document:
    if file.get("file_id") and not file.get("file_data"):
        raise ConfigError(f"{where} is a file_id, which only its provider can read. Give file_data.")
    try:
        data = b64decode("".join(_string(file, "file_data", where).rpartition(",")[2].split()), validate=True)
    except ValueError:
        raise ConfigError(f"{where}.file_data must be base64, or a data: URL that holds it.") from None
    try:
        return Document.from_bytes(data, file.get("filename") or "document")
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None


def _call(given: Any, where: str) -> ToolCall:
    entry = _object(given, where)
    function = _object(entry.get("function"), f"{where}.function")
    arguments = _string(function, "arguments", f"{where}.function") if function.get("arguments") else "{}"
    try:
        is_object = isinstance(from_json(arguments, allow_inf_nan=False), dict)
    except (ValueError, TypeError):  # a model wrote them wrongly, as the call's result will say
        is_object = False
    name = _string(function, "name", f"{where}.function")
    return ToolCall(_string(entry, "id", where), name, arguments if is_object else "{}")


def _object(value: Any, where: str) -> Mapping[str, Any]:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel):  # such as a reply's `message`, which programs append as it is
        return value.model_dump()
    raise ConfigError(f"{where} is a {type(value).__name__}. Give an object.")


def _string(entry: Mapping[str, Any], name: str, where: str) -> str:
    if not isinstance(value := entry.get(name), str):
        raise ConfigError(f"{where}.{name} must be a string.")
    return value


def _entry(message: Message) -> dict[str, Any]:
    entry: dict[str, Any] = {"role": "user" if message.role == "notice" else message.role, "content": message.text}
    if attached := _attachments(message):
        entry["content"] = [{"type": "text", "text": message.text}, *attached] if message.text else attached
    if message.calls:
        entry["content"] = message.text or None
        entry["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.calls
        ]
    return entry


def _attachments(message: Message) -> list[dict[str, Any]]:
    return [
        *({"type": "image_url", "image_url": {"url": image.url}} for image in message.images),
        *({"type": "file", "file": {"filename": each.name, "file_data": each.url}} for each in message.documents),
    ]
