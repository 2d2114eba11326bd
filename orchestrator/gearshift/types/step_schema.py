"""The JSON schema that a plan gives a step, as a type that the step's reply is read as."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any

from jsonschema import Draft202012Validator
from pydantic import AfterValidator, WithJsonSchema

from gearshift.errors import ConfigError
from gearshift.types.json_schema import schema_output
from gearshift.types.output import InvalidOutput, OutputType, output_type

_KINDS = {"type", "enum", "const", "anyOf", "oneOf", "allOf", "properties"}
_KEYWORDS = {*Draft202012Validator.VALIDATORS, "$schema", "title", "description", "default", "examples", "then", "else"}
_EXAMPLE = '{"type": "object", "properties": {"total": {"type": "number"}}}'


def step_output(schema: Mapping[str, Any]) -> OutputType:
    try:
        return _compiled(json.dumps(_completed(schema)))
    except (TypeError, RecursionError) as error:
        raise ConfigError(f"Its output is not a JSON schema: {error}.") from None


@lru_cache(maxsize=256)
def _compiled(written: str) -> OutputType:
    if (schema := json.loads(written)) == {"type": "string"}:
        return output_type(str)
    if '"$ref":' in written or '"$dynamicRef":' in written:
        raise ConfigError(f"Its output schema cannot have '$ref'. Write it out in full, as in {_EXAMPLE}.")
    judge = schema_output({"type": "object", "properties": {"value": schema}})

    def fitting(value: Any) -> Any:
        try:
            return judge.convert({"value": value})["value"]
        except (InvalidOutput, ConfigError) as error:  # a bad pattern fails the step, and not the whole run
            raise ValueError(str(error).replace("$.value", "$", 1)) from None

    return output_type(Annotated[Any, AfterValidator(fitting), WithJsonSchema(schema)])


def _completed(schema: Any) -> Any:
    """The schema with all fields required, unless it says which. A sketch, which would check nothing, is refused."""
    if not isinstance(schema, Mapping) or (schema and not _KINDS & schema.keys()):
        raise ConfigError(f"Its output must be a JSON schema with a type in every part, such as {_EXAMPLE}.")
    if stray := schema.keys() - _KEYWORDS:
        raise ConfigError(f"Its output schema cannot have {min(stray)!r}. Write it out in full, as in {_EXAMPLE}.")
    completed = dict(schema)
    if isinstance(fields := schema.get("properties"), Mapping):
        completed = {"type": "object", "required": list(fields), **schema}
        completed["properties"] = {name: _completed(each) for name, each in fields.items()}
    if "items" in schema:
        completed["items"] = _completed(schema["items"])
    for key in ("anyOf", "oneOf"):
        if isinstance(options := schema.get(key), list):
            completed[key] = [
                _completed(each) if isinstance(each, Mapping) and _KINDS & each.keys() else each for each in options
            ]
    return completed
