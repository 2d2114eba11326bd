"""A digest of a task's `deps`, by which two tasks with the same id and text are told apart."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from gearshift.journal.keys import digest

_VALUES = (str, int, float, bytes, Decimal, date, time, timedelta, UUID, PurePath, Enum)


def deps_digest(deps: Any) -> str:
    """Only data counts. A client, a file or an iterator is left untouched, and counts by its type alone."""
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
            return list(map(data, value)) if isinstance(value, list | tuple) else type(value).__name__
        finally:
            seen.discard(id(value))

    return digest(data(deps))
