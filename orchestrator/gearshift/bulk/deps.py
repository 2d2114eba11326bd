"""A digest of a task's `deps`, by which two tasks with the same id and text are told apart."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from pathlib import PurePath
from types import ModuleType
from typing import Any
from uuid import UUID

from pydantic import AnyUrl, BaseModel

from gearshift._util.text import to_jsonable
from gearshift.journal.keys import digest

_VALUES = (str, Number, bytes, range, AnyUrl, date, time, timedelta, UUID, PurePath, Enum)


def deps_digest(deps: Any) -> str:
    """A digest of the data in `deps`. A client, a file or an iterator is left untouched, and counts by its type."""
    seen: set[int] = set()

    def data(value: Any) -> Any:
        if value is None or isinstance(value, _VALUES):
            return str(value)
        if id(value) in seen:
            return None
        seen.add(id(value))
        try:
            if isinstance(value, BaseModel):
                return data(dict(value))
            if dataclasses.is_dataclass(value):
                return data({field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)})
            if isinstance(value, Mapping | set | frozenset):
                return sorted(digest(data(each)) for each in (value.items() if isinstance(value, Mapping) else value))
            if isinstance(value, Sequence):
                return list(map(data, value))
            if hasattr(type(value), "__array__"):  # an array or a data frame
                return to_jsonable(value)
            return data(_attributes(value)) if _is_record(value) else type(value).__name__
        finally:
            seen.discard(id(value))

    return digest(data(deps))


def _attributes(value: Any) -> dict[str, Any]:
    names = [*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ())]
    return {name: getattr(value, name, None) for name in names if not name.startswith("_")}


def _is_record(value: Any) -> bool:
    """Whether an object has no public method, and so is there for what it holds."""
    members = (each for base in type(value).__mro__ for name, each in vars(base).items() if not name.startswith("_"))
    return not (callable(value) or isinstance(value, ModuleType) or any(map(callable, members)))
