"""What a JSON schema allows at each place in a value, and the slips of models that this lets us undo or notice."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import cached_property
from typing import Any

from pydantic import BaseModel

from gearshift._util.model_json import Number, decode

_EVERY_KIND = frozenset({"object", "array", "string", "number", "integer", "boolean", "null"})
_EXACT_FLOATS = 2**53
_KINDS = {dict: "object", list: "array", str: "string", float: "number", int: "integer", bool: "boolean"}


class Shape:
    """One place in a schema, with its references followed and its unions spread out as `options`."""

    def __init__(self, root: Mapping[str, Any], nodes: list[Any] | None = None) -> None:
        self._root = root
        seen: set[int] = set()
        self.options = [leaf for node in ([root] if nodes is None else nodes) for leaf in self._spread(node, seen)]
        self._inner: dict[str | int | None, Shape] = {}

    @cached_property
    def kinds(self) -> frozenset[str]:
        return frozenset(kind for option in self.options for kind in _kinds(option)) or _EVERY_KIND

    @cached_property
    def names(self) -> frozenset[str]:
        """The fields of every object that may stand here."""
        return frozenset(name for option in self.options for name in _fields(option))

    def field(self, name: str) -> Shape:
        key = name if name in self.names else None
        if key not in self._inner:
            nodes = [_fields(each).get(name, each.get("additionalProperties")) for each in self.options]
            self._inner[key] = Shape(self._root, nodes)
        return self._inner[key]

    def item(self, index: int) -> Shape:
        key = min(index, self._longest_tuple)
        if key not in self._inner:
            nodes = [[*each.get("prefixItems", ()), each.get("items")][: key + 1][-1] for each in self.options]
            self._inner[key] = Shape(self._root, nodes)
        return self._inner[key]

    def conform(self, value: Any, *, mend: bool) -> Any:
        """`value` with each decimal and large whole number as it was written.

        With `mend`, a list or object sent as a string of JSON is decoded where no string will do, and a null is left
        out where the field is optional and cannot be null.
        """
        if isinstance(value, Number) and "decimal" in self.kinds and self.kinds.isdisjoint(("string", "number")):
            return value.written
        if isinstance(value, Number) and abs(value) >= _EXACT_FLOATS and self.kinds <= {"integer", "null"}:
            exact = Decimal(value.written)
            return int(exact) if exact == int(exact) else value.written
        if mend and isinstance(value, str) and self.kinds <= {"array", "object", "null"}:
            with suppress(ValueError):
                value = decode(value)
        if type(value) is list:
            return [self.item(index).conform(item, mend=mend) for index, item in enumerate(value)]
        if type(value) is dict:
            return {
                name: self.field(name).conform(item, mend=mend)
                for name, item in value.items()
                if not (mend and item is None and self._is_unset(name))
            }
        return value

    def overlooked(self, data: Any, value: Any) -> Iterator[str]:
        """The keys that validation passed over in making `value` of `data`, though they were meant to count."""
        if type(data) is dict and self._is_closed and not any(type(each) in (dict, list) for each in data.values()):
            return
        value = value.root if getattr(value, "__pydantic_root_model__", False) else value
        if type(data) is list and isinstance(value, list | tuple) and len(data) == len(value):
            for index, (written, item) in enumerate(zip(data, value, strict=True)):
                if isinstance(written, dict | list):
                    yield from (f"{index}.{path}" for path in self.item(index).overlooked(written, item))
        elif type(data) is dict and (members := _members(value)) is not None:
            # A field of the only option was used, though the value may not keep it, as with an `InitVar`.
            used = self.names if sum("properties" in option for option in self.options) == 1 else ()
            dropped = [key for key in data if key not in members and key not in used] if self.names else []
            if len(dropped) == len(data) and not (isinstance(value, BaseModel) and value.model_fields_set):
                yield from map(str, dropped)
            elif len(dropped) < len(data):
                yield from (str(key) for key in dropped if self._was_meant(str(key), data))
            for key, written in data.items():
                if key in members and isinstance(written, dict | list):
                    yield from (f"{key}.{path}" for path in self.field(key).overlooked(written, members[key]))

    @cached_property
    def _longest_tuple(self) -> int:
        return max((len(option.get("prefixItems", ())) for option in self.options), default=0)

    @cached_property
    def _is_closed(self) -> bool:
        """Whether validation itself refuses any unknown key."""
        return all(option.get("additionalProperties") is False for option in self.options)

    def _is_unset(self, name: str) -> bool:
        optional = any(name in _fields(each) and name not in (each.get("required") or ()) for each in self.options)
        return optional and "null" not in self.field(name).kinds

    def _was_meant(self, key: str, data: dict[str, Any]) -> bool:
        """Whether a key belongs to another member of the union, is a field misspelt, or has fields inside it."""
        tagged = (_fields(option) for option in self.options if _tags_agree(option, data))
        names = {name for fields in tagged for name in fields}
        missing = names - data.keys()
        inner = data[key].keys() if isinstance(data.get(key), dict) else set()
        return bool(
            key in names
            or (inner and (inner <= names or inner & missing))
            or difflib.get_close_matches(_plain(key[:100]), list(map(_plain, missing)), n=1, cutoff=0.85)
        )

    def _spread(self, node: Any, seen: set[int]) -> Iterator[Mapping[str, Any]]:
        if not isinstance(node, Mapping) or id(node) in seen:
            return
        seen.add(id(node))
        inner = [each for key in ("anyOf", "oneOf", "allOf") if isinstance(node.get(key), list) for each in node[key]]
        if "$ref" in node:
            inner.append(resolve(self._root, node["$ref"]) or {})
        if not inner or "properties" in node:
            yield node
        for each in inner:
            yield from self._spread(each, seen)


def misdated(data: Any, value: Any) -> Iterator[str]:
    """The numbers, such as 20270105, that validation took for seconds in making `value`, and so for a day in 1970."""
    value = value.root if getattr(value, "__pydantic_root_model__", False) else value
    if isinstance(value, date):
        if value.year == 1970 and str(data).isdecimal() and int(data) and not str(data).startswith("1970"):
            yield str(data)
    elif type(data) is list and isinstance(value, list | tuple):
        for written, item in zip(data, value, strict=False):
            yield from misdated(written, item)
    elif type(data) is dict and (members := _members(value)):
        for key, written in data.items():
            yield from misdated(written, members.get(key))


def resolve(root: Mapping[str, Any], reference: Any) -> Mapping[str, Any] | None:
    """What a reference within a schema points at, if anything."""
    node: Any = root if str(reference).startswith("#") else None
    for part in str(reference).split("/")[1:]:
        if isinstance(node, list):
            node = {str(index): each for index, each in enumerate(node)}
        node = node.get(part.replace("~1", "/").replace("~0", "~")) if isinstance(node, Mapping) else None
    return node if isinstance(node, Mapping) else None


def _fields(option: Mapping[str, Any]) -> Mapping[str, Any]:
    return fields if isinstance(fields := option.get("properties"), Mapping) else {}


def _kinds(option: Mapping[str, Any]) -> set[str]:
    stated = option.get("type")
    if stated:
        kinds = set(map(str, stated)) if isinstance(stated, list) else {str(stated)}
    elif isinstance(option.get("enum"), list):
        kinds = {_KINDS.get(type(each), "null") for each in option["enum"]}
    else:
        kinds = {"object"} if "properties" in option else set(_EVERY_KIND)
    return kinds | {"null"} if option.get("nullable") is True else kinds


def _tags_agree(option: Mapping[str, Any], data: dict[str, Any]) -> bool:
    return all(
        data.get(name, node["const"]) == node["const"] for name, node in _fields(option).items() if "const" in node
    )


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _members(value: Any) -> Mapping[Any, Any] | None:
    """An object's contents under every name that they may be written by."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel):
        members = dict(value)
    elif dataclasses.is_dataclass(value):
        members = {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    else:
        return None
    for name, info in getattr(type(value), "__pydantic_fields__", {}).items():
        for alias in getattr(info.validation_alias, "choices", [info.validation_alias]):
            if alias is not None:
                members[getattr(alias, "path", [alias])[0]] = members.get(name) if isinstance(alias, str) else None
    return members
