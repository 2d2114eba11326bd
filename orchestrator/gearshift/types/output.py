"""Typed output: telling a model the type, and reading its reply as that type."""

from __future__ import annotations

import json
import math
from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

from pydantic_core import SchemaError

from gearshift._util.json_type import JsonType, Misfit
from gearshift._util.model_json import Found, find_json
from gearshift._util.text import as_text
from gearshift.errors import ConfigError
from gearshift.prompts import prompt

_WRAPPERS = frozenset({"value", "answer", "result", "results", "output", "response", "data", "items", "properties"})


class InvalidOutput(Exception):
    """A reply is not of the wanted type. The message is for the model."""


class OutputType:
    """Plain text: the default output."""

    schema: dict[str, Any] | None = None
    instructions = ""

    def parse(self, text: str) -> Any:
        if not text.strip():
            raise InvalidOutput("it is empty.")
        return text

    def convert(self, value: Any) -> Any:
        """Take a finished step's output as this type."""
        return as_text(value)

    def so_far(self, data: Any) -> Any:
        """The answer in JSON data that is still being written, or None if that is something else."""
        return None


class _Typed(OutputType):
    def __init__(self, kind: Any) -> None:
        try:
            if isinstance(kind, Mapping):  # pydantic would take it for a schema of its own kind
                raise TypeError
            self._type = JsonType(kind)
            schema = self._type.adapter.json_schema()
        except (TypeError, NameError, AttributeError, SyntaxError, RuntimeError, SchemaError) as error:
            raise ConfigError(
                f"output={kind!r} has no JSON schema, or is not a type. Use one that pydantic validates, such as a "
                "BaseModel, a dataclass, a TypedDict or list[str]."
            ) from error
        # Providers enforce only objects with fixed fields, so any other type travels as {"value": ...}.
        self._wrapped = "properties" not in schema
        if self._wrapped:
            definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            schema = {"type": "object", "properties": {"value": schema}, "required": ["value"], **definitions}
        self.schema = schema
        self.instructions = prompt("output_schema", schema=json.dumps(schema, ensure_ascii=False))

    def parse(self, text: str) -> Any:
        """The one value of this type that the reply holds; failing that, the reply itself if it may be a string."""
        text = super().parse(text).strip()
        found = find_json(text)
        is_fence = text.startswith("```") and text.endswith("```") and text.count("```") == 2
        if self._takes_prose and not (found.whole or is_fence):  # a number or a list may be part of a sentence
            found.values = [each for each in found.values if _has_fields(each)]
            if any(_has_fields(each) and self._is_meant(each) for each in found.mentioned):
                raise InvalidOutput("it has JSON in the middle of a sentence. Give only the answer, as JSON.")
        try:
            return self._only_fitting(found)
        except InvalidOutput:
            if self._wrapped and not self._is_an_attempt(found, text):
                fenced = found.fenced_text if len(found.fenced_text) == 1 else []
                for reading in (*fenced, text) if is_fence else (text, *fenced):
                    with suppress(Misfit):
                        if not isinstance(value := self._type.read(reading), float) or math.isfinite(value):
                            return value
            raise

    def convert(self, value: Any) -> Any:
        try:
            return self._type.read(value, objects=True)
        except Misfit:
            return self.parse(as_text(value))

    def so_far(self, data: Any) -> Any:
        if not self._is_meant(data):
            return None
        return data.get("value", data) if self._wrapped and isinstance(data, dict) else data

    def _only_fitting(self, found: Found) -> Any:
        if found.broken:
            raise InvalidOutput(f"its JSON is broken: {found.broken[0][1]}.")
        fitting: list[tuple[Any, Any]] = []
        misfits: list[tuple[Any, Misfit]] = []
        for data in found.values:
            if fitting and data == fitting[0][0]:
                continue
            try:
                fitting.append((data, self._read(data)))
            except Misfit as error:
                misfits.append((data, error))
            if len(fitting) > 1:
                break
        rivals = [error for data, error in misfits if self._is_meant(data)]
        if len(fitting) == 1 and not rivals:
            return fitting[0][1]
        if fitting:
            raise InvalidOutput("it holds more than one JSON value. Give only the answer.")
        raise InvalidOutput(str(rivals[0] if rivals else misfits[0][1]) if misfits else "it holds no JSON.")

    def _read(self, data: Any) -> Any:
        """A wrapper is taken off if its key only names the answer. One such as "error" says something else."""
        key = next(iter(data)) if isinstance(data, dict) and len(data) == 1 else ""
        try:
            return self._type.read(data["value"] if self._wrapped and key == "value" else data)
        except Misfit:
            if key.lower().replace("_", "") in self._wrappers and key not in self._type.shape.names:
                return self._read(data[key])
            raise

    @cached_property
    def _takes_prose(self) -> bool:
        options = self._type.shape.options
        return any(each.get("type") == "string" and not each.keys() & {"enum", "const", "format"} for each in options)

    @cached_property
    def _wrappers(self) -> frozenset[str]:
        shape = self._type.shape
        titles = [str(option.get("title", "")).lower() for option in (*shape.options, *shape.item(0).options)]
        return _WRAPPERS.union(*((title, f"{title}s") for title in titles if title))

    def _is_meant(self, data: Any) -> bool:
        """Whether data that does not fit was still written as the answer."""
        if isinstance(data, list):
            return "array" in self._type.shape.kinds
        return isinstance(data, dict) and not (self._type.shape.names | {"value"}).isdisjoint(data)

    def _is_an_attempt(self, found: Found, text: str) -> bool:
        """Whether the reply tries to be JSON, and so is not text that happens to hold brackets."""
        if found.whole:
            return isinstance(found.values[0], dict | list)
        keys = [f"{quote}{name}{quote}" for name in (*self._type.shape.names, "value") for quote in "\"'"]
        return (
            text.startswith("```json")
            or any(map(self._is_meant, found.values))
            or any(text.startswith(written) or any(key in written for key in keys) for written, _ in found.broken)
        )


def _has_fields(data: Any) -> bool:
    return isinstance(data, dict) or (isinstance(data, list) and any(isinstance(each, dict) for each in data))


TEXT = OutputType()


@lru_cache(maxsize=256)
def _typed(kind: Hashable, _spelling: str) -> OutputType:
    return _Typed(kind)


def output_type(kind: Any) -> OutputType:
    if kind is str or kind is None:
        return TEXT
    try:
        return _typed(kind, repr(kind))  # `int | str` equals `str | int`, but they validate differently
    except TypeError:  # not hashable
        return _Typed(kind)
