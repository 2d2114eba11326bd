"""The result of an MCP call, as what a tool returns."""

from __future__ import annotations

import base64
import json
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from mcp import types

from gearshift import ConfigError, Document, Image, ToolError
from gearshift.internal import as_text


def value_of(result: types.CallToolResult) -> Any:
    """The structured content if there is any, or else the text and attachments. An error raises `ToolError`."""
    parts = [_part(block) for block in result.content]
    texts = [part for part in parts if isinstance(part, str)]
    attached = [part for part in parts if not isinstance(part, str)]
    if result.is_error:
        raise ToolError(
            "\n".join(texts) or as_text(result.structured_content or "The tool failed, and did not say why.")
        )
    if result.structured_content is None:
        return parts if attached else "\n".join(texts) if texts else None
    # Structured content may repeat a block's base64, which must not reach a model as text.
    binary = {data: part for block, part in zip(result.content, parts, strict=True) if (data := _base64(block))}
    value = _with_text(result.structured_content, texts)
    if binary:
        value = _replaced(value, binary)
    for name, kind in (("_images", Image), ("_documents", Document)):
        if of_kind := [part for part in attached if isinstance(part, kind)]:
            value = {**_as_fields(value), name: of_kind}
    return value


def _with_text(value: Any, texts: list[str]) -> Any:
    # Servers repeat structured content as text, whole or member by member, and wrap a plain value as {"result": value}.
    if isinstance(value, dict) and value.keys() == {"result"} and value not in map(_decoded, texts):
        value = value["result"]
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    said = {_canonical(each) for each in (value, *members)}
    news = [text for text in texts if said.isdisjoint((_canonical(text), _canonical(_decoded(text))))]
    if not news:
        return value
    return {**_as_fields(value), "_text": "\n".join(news)}


def _as_fields(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {"result": value}


def _replaced(value: Any, binary: dict[str, str | Image | Document]) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(item, binary) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, binary) for item in value]
    return binary.get(value, value) if isinstance(value, str) else value


def _base64(block: types.ContentBlock) -> str | None:
    return getattr(block, "data", None) or getattr(getattr(block, "resource", None), "blob", None)


def _part(block: types.ContentBlock) -> str | Image | Document:
    if data := _base64(block):
        with suppress(ValueError, ConfigError):
            return Image.from_bytes(base64.b64decode(data))
        if isinstance(block, types.EmbeddedResource):
            with suppress(ValueError, ConfigError):
                return Document.from_bytes(base64.b64decode(data), unquote(str(block.resource.uri)).rpartition("/")[2])
    match block:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            return f"[link to {block.name}: {block.uri}]"
        case types.EmbeddedResource(resource=resource):
            return f"[{resource.mime_type or 'binary'} resource {resource.uri}, not shown]"
        case _:
            return f"[{block.mime_type} content, not shown]"


def _decoded(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
