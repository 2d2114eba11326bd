"""Any value as JSON data or as text."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Collection, Mapping
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

_DEEPEST = 250
_CONVERTERS = ("to_dicts", "to_pylist", "tolist", "_asdict", "to_dict")
"""The methods by which tables, arrays and records give their data."""


def as_stored(value: Any) -> Any:
    """The usual `substitute`, which keeps bytes as text or as their `repr`."""
    if isinstance(value, bytes | bytearray | memoryview):
        try:
            return bytes(value).decode()
        except UnicodeDecodeError:
            return repr(bytes(value))
    return value


def escaped(value: Any) -> Any:
    """A `substitute` that escapes what UTF-8 cannot hold, as in a Latin-1 name from `os.listdir`."""
    return value.encode(errors="backslashreplace").decode() if type(value) is str else as_stored(value)


def to_jsonable(value: Any, substitute: Callable[[Any], Any] = as_stored) -> Any:
    """`value` as data that JSON can hold. `substitute` is asked about each part first, and must replace bytes."""
    return _Converter(substitute).walk(value)


class _Converter:
    """One value's conversion, which knows the containers that it is inside."""

    def __init__(self, substitute: Callable[[Any], Any]) -> None:
        self._substitute = substitute
        self._inside: set[int] = set()

    def walk(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float):
            return value
        if type(value := self._substitute(value)) is str:
            return value
        walk, inside = self.walk, self._inside
        if id(value) in inside or len(inside) > _DEEPEST:
            return "[nested too deeply]"
        inside.add(id(value))
        try:
            if isinstance(value, Mapping):
                return {_key(walk(key)): walk(item) for key, item in value.items()}
            if isinstance(value, list | tuple | set | frozenset):
                return list(map(walk, value))
            try:
                data = to_jsonable_python(value, fallback=lambda each: walk(_data_of(each)))
            except (ValueError, TypeError):  # it holds itself, or bytes that are not text
                data = _data_of(value)
            return walk(data)
        finally:
            inside.discard(id(value))


def as_text(value: Any) -> str:
    """Any value as a person should read it."""
    plain = value if isinstance(value, str) else to_jsonable(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def _key(data: Any) -> str:
    if isinstance(data, list):
        return ",".join(map(_key, data))
    return json.dumps(data) if isinstance(data, bool) else str(data)


def _data_of(value: Any) -> Any:
    """The contents of an object that pydantic does not know. Its `str` would be an address, or cut short unsaid."""
    kind = type(value)
    if isinstance(value, BaseModel):
        return {name: item for name, item in value if not getattr(kind.model_fields.get(name), "exclude", False)}
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if hasattr(kind, "iloc"):  # pandas, whose `to_dict()` merges rows that have the same label
        return value.to_dict("split") if value.ndim == 2 else {"index": list(value.index), "data": list(value)}
    if hasattr(kind, "dtype") and getattr(value.dtype, "kind", "") in ("m", "M"):  # numpy lists times as numbers
        return value.astype(str).tolist()
    for name in _CONVERTERS:
        if callable(getattr(kind, name, None)):
            try:
                return getattr(value, name)()
            except TypeError:  # it wants arguments
                continue
    if isinstance(value, Collection) and not isinstance(value, str):
        return {key: value[key] for key in value.keys()} if hasattr(kind, "keys") else list(value)  # type: ignore[index, attr-defined]  # noqa: SIM118
    if not any("__str__" in vars(base) or "__repr__" in vars(base) for base in kind.__mro__[:-1]):
        names = [*getattr(value, "__dict__", ()), *getattr(kind, "__slots__", ())]
        fields = {name: getattr(value, name, None) for name in names if not name.startswith("_")}
        return fields or f"[a {kind.__name__} object, which has no data to show]"
    return str.__str__(str(value))
