"""Tools in the form of OpenAI's chat API: a name and a schema, with no function behind them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NoReturn

from gearshift.errors import ConfigError, ToolError
from gearshift.types.backend import ToolSpec
from gearshift.types.json_schema import schema_output
from gearshift.types.output import InvalidOutput, OutputType
from gearshift.types.signature import Signature, object_schema
from gearshift.types.tool import NAME, Tool

_LONGEST_KEPT = 16_000
"""Characters of a declaration."""


class _Declared(Signature):
    """The arguments of a declared tool. Its owner judges them, unless it has asked that they be `strict`."""

    def __init__(self, strict: OutputType | None) -> None:
        self._strict = strict
        self._context = None

    def validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return dict(self._strict.convert(arguments) if self._strict else arguments)
        except InvalidOutput as error:
            raise ToolError(f"Bad arguments: {error}") from None


def declared_tool(entry: Mapping[str, Any], where: str) -> Tool[..., Any]:
    """The same declaration gives the same tool, so that what is worked out about it serves every turn."""
    with suppress(TypeError, ValueError, RecursionError, ConfigError):
        if len(written := json.dumps(entry)) <= _LONGEST_KEPT:
            return _remembered(written)
    return _read(entry, where)


@lru_cache(maxsize=1_024)
def _remembered(written: str) -> Tool[..., Any]:
    return _read(json.loads(written), "")


def _read(entry: Mapping[str, Any], where: str) -> Tool[..., Any]:
    if entry.get("type", "function") != "function" or not isinstance(function := entry.get("function"), Mapping):
        raise ConfigError(f'{where} must be a function: {{"type": "function", "function": {{"name": ...}}}}.')
    name, description = function.get("name"), function.get("description") or ""
    if not (isinstance(name, str) and NAME.fullmatch(name)):
        raise ConfigError(f"{where}.function.name is {name!r:.80}. Give up to 64 letters, digits, _ or -.")
    if not isinstance(description, str):
        raise ConfigError(f"{where}.function.description must be a string.")
    schema = object_schema(function.get("parameters") or {}, f"{where}.function.parameters")
    try:
        strict = schema_output(schema) if function.get("strict") else None
    except ConfigError as error:
        raise ConfigError(f"{where}.function.parameters: {error}") from None
    return Tool(_cannot_run, ToolSpec(name, description, schema), _Declared(strict))


def _cannot_run(**arguments: Any) -> NoReturn:
    raise ToolError("This tool was only declared. Whoever declared it runs it.")
