"""Any value as JSON data or as text."""

from __future__ import annotations

import json
from typing import Any

from pydantic_core import to_jsonable_python


def to_jsonable(value: Any) -> Any:
    try:
        return to_jsonable_python(value, fallback=str)
    except ValueError:  # bytes that are not text, or a value that holds itself
        return repr(value)


def as_text(value: Any) -> str:
    """Any value as a model or a person should read it."""
    plain = value if isinstance(value, str) else to_jsonable(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
