"""Typed output: telling a model the type, and reading its reply as that type."""

from __future__ import annotations

import json
import re
from collections.abc import Hashable, Iterator
from functools import lru_cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from gearshift._util.json_scanner import JsonScanner
from gearshift._util.text import as_text
from gearshift._util.validation import summarize
from gearshift.errors import ConfigError
from gearshift.prompts import prompt

_FENCE = re.compile(r"```[a-zA-Z]*\n(.*?)```", re.DOTALL)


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


class _Typed(OutputType):
    def __init__(self, kind: Any) -> None:
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            schema = self._adapter.json_schema()
        except (PydanticUserError, TypeError, NameError) as error:
            raise ConfigError(f"output={kind!r} has no JSON schema. Use a type that pydantic validates.") from error
        # Providers enforce only objects with fixed fields, so any other type travels as {"value": ...}.
        self._wrapped = "properties" not in schema
        if self._wrapped:
            definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            schema = {"type": "object", "properties": {"value": schema}, "required": ["value"], **definitions}
        self.schema = schema
        self.instructions = prompt("output_schema", schema=json.dumps(schema, ensure_ascii=False))

    def parse(self, text: str) -> Any:
        faults = []
        for reading in self._readings(text.strip()):
            try:
                return self._adapter.validate_json(reading)
            except ValidationError as error:
                faults.append(error)
        telling = next((fault for fault in faults if fault.errors()[0]["type"] != "json_invalid"), faults[0])
        raise InvalidOutput(summarize(telling))

    def convert(self, value: Any) -> Any:
        try:
            return self._adapter.validate_python(value)
        except ValidationError:
            return self.parse(as_text(value))

    def _readings(self, text: str) -> Iterator[str]:
        """The JSON that a reply may mean: the reply itself, or the one value that it wraps in a fence or in prose."""
        if len(fenced := _FENCE.findall(text)) == 1 and not text.startswith(("{", "[", '"')):
            text = fenced[0]
        elif (start := text.find("{")) >= 0 and not text.startswith(("[", '"')):
            end = JsonScanner().feed(text, start)
            text = text[start:end] if end and "{" not in text[end:] else text
        if not self._wrapped:
            yield text
            return
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            yield json.dumps(text)
            return
        if isinstance(value, dict) and value.keys() == {"value"}:
            yield json.dumps(value["value"])
        else:
            yield text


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
