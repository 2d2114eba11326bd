"""`${id}` and `${id.field}`: how a step refers to another's output."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from gearshift._util.model_json import only_value
from gearshift.types.content import Content

_REFERENCE = re.compile(r"\$\{([^{}.\[\]]+)([.\[][^{}]*)?\}")
_FIELD = re.compile(r"[^.\[\]]+")


class MissingField(Exception):
    """A reference names a field that the output does not have."""


def is_reference(value: Any) -> bool:
    """Whether `value` is one whole reference and nothing else."""
    return isinstance(value, str) and _REFERENCE.fullmatch(value) is not None


def mentions(value: Any) -> Iterator[str]:
    """Every name in `${...}` anywhere inside `value`. Not all of them need be steps."""
    if isinstance(value, str):
        yield from (match[1] for match in _REFERENCE.finditer(value))
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from mentions(item)


def fill(value: Any, outputs: Mapping[str, Any]) -> Any:
    """`value` with its references replaced, in one pass. A whole-string reference keeps the output's type."""
    if isinstance(value, str):
        if (whole := _REFERENCE.fullmatch(value)) and whole[1] in outputs:
            return _look_up(whole, outputs)
        return _REFERENCE.sub(
            lambda match: Content.of(_look_up(match, outputs)).text if match[1] in outputs else match[0], value
        )
    if isinstance(value, Mapping):
        return {key: fill(item, outputs) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [fill(item, outputs) for item in value]
    return value


def _look_up(reference: re.Match[str], outputs: Mapping[str, Any]) -> Any:
    value = outputs[reference[1]]
    for name in _FIELD.findall(reference[2] or ""):
        try:
            value = _field(value, name)
        except (LookupError, TypeError, ValueError):
            raise MissingField(f"{reference[0]} cannot be filled in: the output has no {name!r}.") from None
    return value


def _field(value: Any, name: str) -> Any:
    if isinstance(value, str):
        value = only_value(value)
    if isinstance(value, BaseModel):
        return dict(value)[name]
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}[name]
    return value[name] if isinstance(value, Mapping) and name in value else value[int(name)]
