"""Any JSON schema of arguments, in a form that providers accept.

What they refuse is mended or left out. That only loosens a schema, and the tool still judges its arguments.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from gearshift.internal import resolve

Json = dict[str, Any]

_TYPES = {each: each for each in ("object", "array", "string", "number", "integer", "boolean", "null")}
_TYPES |= {"dict": "object", "list": "array", "str": "string", "float": "number", "int": "integer", "bool": "boolean"}
_UNIONS = ("anyOf", "oneOf", "allOf")
_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_SCHEMAS = ("items", "additionalProperties", "not", "contains", "propertyNames", "if", "then", "else")
_BOUNDS = (
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "minItems",
    "maxItems",
    "minLength",
    "maxLength",
)
_NOT_AT_THE_TOP = (*_UNIONS, "enum", "const", "not", "if", "then", "else", "$ref")
_DEFINITION = re.compile(r"#(?:/(?:\$defs|definitions)/[^/]+)?")
_DEEPEST = 64


def portable_schema(schema: Any) -> Json:
    """An object with `properties` at the top, `items` in every array, and no malformed keyword."""
    root = schema if isinstance(schema, Mapping) else {}
    moved: list[str] = []
    mended = _mended(root, root, moved, _DEEPEST)
    for number, reference in enumerate(moved):  # it grows as they are mended
        mended.setdefault("$defs", {})[f"_{number}"] = _mended(resolve(root, reference), root, moved, _DEEPEST)
    top = _flattened(mended, mended, set())
    return {**top, "type": "object", "properties": top.get("properties", {})}


def _mended(node: Any, root: Mapping[str, Any], moved: list[str], depth: int) -> Json:
    """What a reference points at outside the definitions is listed in `moved`, since its place may not last."""
    if not isinstance(node, Mapping) or not depth:
        return {"type": _TYPES[node]} if isinstance(node, str) and node in _TYPES else {}
    out = {key: value for key, value in node.items() if _is_usable(key, value, root)}
    if isinstance(out.get("items"), list):  # how older drafts write a tuple
        out["prefixItems"] = out.pop("items")
    for key, value in out.items():
        if key in _SCHEMA_MAPS:
            out[key] = {name: _mended(each, root, moved, depth - 1) for name, each in value.items()}
        elif key in (*_UNIONS, "prefixItems"):
            out[key] = [_mended(each, root, moved, depth - 1) for each in value]
        elif key in _SCHEMAS and not (key == "additionalProperties" and isinstance(value, bool)):
            out[key] = _mended(value, root, moved, depth - 1)
        elif key == "$ref" and not _DEFINITION.fullmatch(value):
            moved += [] if value in moved else [value]
            out[key] = f"#/$defs/_{moved.index(value)}"
    stated = out.get("type") if isinstance(out.get("type"), list) else [out.get("type")]
    kinds = list(dict.fromkeys(_TYPES.get(str(each).lower()) for each in stated or ()))
    if kinds and all(kinds):
        out["type"] = kinds if len(kinds) > 1 else kinds[0]
    else:
        out.pop("type", None)
    if "array" in kinds and "items" not in out:
        out["items"] = _any_of(out.get("prefixItems", []))
    fields = node["properties"] if "properties" in out else {}
    flagged = [name for name, each in fields.items() if isinstance(each, Mapping) and each.get("required") is True]
    if required := list(dict.fromkeys([*map(str, out.get("required", ())), *flagged])):
        out["required"] = required
        if "properties" in out or "object" in kinds:
            named = out.get("properties", {})
            out["properties"] = named | {name: {} for name in required if name not in named}
    return out


def _is_usable(key: str, value: Any, root: Mapping[str, Any]) -> bool:
    if key in _SCHEMA_MAPS:
        return isinstance(value, Mapping)
    if key in (*_UNIONS, "prefixItems", "enum", "required"):
        return isinstance(value, list | tuple) and (bool(value) or key == "required")
    if key in _BOUNDS:
        return type(value) is int or (isinstance(value, float) and math.isfinite(value))
    if key in ("description", "title", "pattern", "format"):
        return isinstance(value, str)
    if key == "$ref":
        return resolve(root, value) is not None
    if key in ("default", "const"):
        return not isinstance(value, float) or math.isfinite(value)
    return value is not None and key not in ("$schema", "$id")


def _flattened(node: Mapping[str, Any], root: Mapping[str, Any], inside: set[int]) -> Json:
    """One object that takes the fields of every alternative. The description says which of them go together."""
    out = {key: value for key, value in node.items() if key not in _NOT_AT_THE_TOP}
    if id(node) in inside or len(inside) > _DEEPEST:
        return {}
    inside.add(id(node))
    parts = [*node.get("allOf", ()), *([resolve(root, node["$ref"]) or {}] if "$ref" in node else ())]
    always = [_flattened(each, root, inside) for each in parts]
    stated = (each for key in ("anyOf", "oneOf") for each in node.get(key, ()))
    choices = [_flattened(each, root, inside) for each in stated if each.get("type", "object") == "object"]
    if not (always or choices):
        return out
    fields: dict[str, list[Json]] = {}
    for part in (out, *always, *choices):
        for name, field in part.get("properties", {}).items():
            fields.setdefault(name, []).extend([field] if field else [])
    needs = [each.get("required", []) for each in choices]
    required = [name for part in (out, *always) for name in part.get("required", ())]
    required += [name for name in (needs[0] if needs else ()) if all(name in each for each in needs)]
    out["properties"] = {name: _any_of(fields.get(name, [])) for name in (*fields, *required, *sum(needs, []))}  # noqa: RUF017
    out["required"] = list(dict.fromkeys(required))
    if needs and all(set(each) - set(required) for each in needs):
        sets = " or ".join(map(json.dumps, needs))
        out["description"] = f"{out.get('description', '')} Give the fields {sets}.".strip()
    return out


def _any_of(options: list[Json]) -> Json:
    distinct = [each for at, each in enumerate(options) if each not in options[:at]]
    return {"anyOf": distinct} if len(distinct) > 1 else distinct[0] if distinct else {}
