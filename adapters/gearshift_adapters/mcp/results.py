"""The result of an MCP call, as what a tool returns."""

from __future__ import annotations

import json
from typing import Any

from mcp import types

from gearshift import ToolError
from gearshift.internal import as_text


def value_of(result: types.CallToolResult) -> Any:
    """The structured content if there is any, or else the text. Raises `ToolError` for an error result."""
    texts = [_text(block) for block in result.content]
    value = result.structured_content
    if result.is_error:
        raise ToolError("\n".join(texts) or as_text(value or "The tool failed, and did not say why."))
    if value is None:
        return "\n".join(texts) if texts else None

    # Servers repeat structured content as text, whole or member by member, and wrap a plain value as {"result": value}.
    if isinstance(value, dict) and value.keys() == {"result"} and value not in map(_decoded, texts):
        value = value["result"]
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    said = {_canonical(each) for each in (value, *members)}
    news = [text for text in texts if said.isdisjoint((_canonical(text), _canonical(_decoded(text))))]
    if not news:
        return value
    return {**(value if isinstance(value, dict) else {"result": value}), "_text": "\n".join(news)}


def _text(block: types.ContentBlock) -> str:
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
