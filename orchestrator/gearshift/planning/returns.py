"""What a tool returns, as a sketch short enough for the planner's prompt: `[{"title": "string"}]`."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter

from gearshift._util.json_type import QuietSchema
from gearshift.types.signature import return_type

_DEEPEST = 4
_MOST_CHARACTERS = 600


def returns(function: Callable[..., Any]) -> str | None:
    """The sketch of a function's return type, or None if that has no schema or nothing for a reference to use."""
    try:
        return _sketch_of(return_type(function))
    except Exception:  # an annotation may be anything at all
        return None


@lru_cache(maxsize=256)
def _sketch_of(kind: Any) -> str | None:
    """The deepest sketch that is short enough. Fields go by their own names, as references do."""
    schema = TypeAdapter(kind).json_schema(by_alias=False, mode="serialization", schema_generator=QuietSchema)
    for depth in range(_DEEPEST, 0, -1):
        sketch = _sketch(schema, schema.get("$defs", {}), depth)
        if len(text := json.dumps(sketch, ensure_ascii=False)) <= _MOST_CHARACTERS:
            return None if sketch in ("string", "any") else text
    return None


def _sketch(schema: Any, definitions: Mapping[str, Any], depth: int) -> Any:
    if not isinstance(schema, Mapping):
        return "any"
    if "$ref" in schema:
        return _sketch(definitions[schema["$ref"].rpartition("/")[2]], definitions, depth)
    if options := schema.get("anyOf") or schema.get("oneOf"):
        sketches = [_sketch(each, definitions, depth) for each in options]
        shaped = [each for each in sketches if not isinstance(each, str)]
        return shaped[0] if shaped else " or ".join(sketches)
    if depth and "properties" in schema:
        return {name: _sketch(each, definitions, depth - 1) for name, each in schema["properties"].items()}
    if depth and schema.get("type") == "array":
        return [_sketch(each, definitions, depth - 1) for each in schema.get("prefixItems") or [schema.get("items")]]
    return schema.get("type", "any")
