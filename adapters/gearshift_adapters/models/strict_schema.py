"""JSON schemas fitted to the subset that providers enforce strictly."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

_KEYWORDS = frozenset({"type", "title", "description", "enum", "const", "items", "anyOf", "properties", "required"})
_MAX_DEPTH = 8


class _NotStrictError(Exception):
    """The schema says something that the subset cannot."""


def strict_schema(schema: Mapping[str, Any]) -> dict[str, Any] | None:
    """The schema with closed objects and no references, or None if the subset cannot say what it means."""
    root = dict(schema)
    definitions = root.pop("$defs", {})

    def convert(node: Any, depth: int) -> dict[str, Any]:
        if not isinstance(node, Mapping) or depth > _MAX_DEPTH:
            raise _NotStrictError
        out = dict(node)
        if reference := out.pop("$ref", None):
            return convert({**definitions.get(reference.removeprefix("#/$defs/"), {}), **out}, depth + 1)
        is_open = out.pop("additionalProperties", False) is not False
        if is_open or not out.keys() <= _KEYWORDS or not out.keys() & {"type", "anyOf"}:
            raise _NotStrictError
        if out.get("type") == "object":
            if not out.get("properties") or set(out.get("required", ())) != set(out["properties"]):
                raise _NotStrictError
            out["properties"] = {name: convert(value, depth + 1) for name, value in out["properties"].items()}
            out["additionalProperties"] = False
        if out.get("type") == "array":
            out["items"] = convert(out.get("items"), depth + 1)
        if "anyOf" in out:
            out["anyOf"] = [convert(option, depth + 1) for option in out["anyOf"]]
        return out

    try:
        return convert(root, 0)
    except _NotStrictError:
        return None
