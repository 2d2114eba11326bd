"""JSON schemas that were written elsewhere, as the judges of output and of a tool's arguments.

jsonschema takes a tenth of a second to import, so that waits until there is a schema.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from gearshift._util.model_json import only_value
from gearshift.errors import ConfigError
from gearshift.prompts import clip, prompt
from gearshift.types.output import InvalidOutput, OutputType

_MOST_CHARACTERS = 200_000
_PATTERN_SECONDS = 0.1


class SchemaOutput(OutputType):
    """A JSON object that fits a schema. The schema's references are never fetched."""

    def __init__(self, written: str) -> None:
        from jsonschema import Draft202012Validator, SchemaError, validators
        from referencing import Registry

        schema = self.schema = json.loads(written)
        if schema.get("type", "object") != "object":
            raise ConfigError('The schema must describe an object: {"type": "object", "properties": ...}.')
        kind = validators.validator_for(schema, Draft202012Validator)
        try:
            kind.check_schema(schema, format_checker=None)
        except SchemaError as error:
            raise ConfigError(f"The schema is not valid: at {error.json_path}, {clip(error.message, 300)}.") from None
        self.instructions = prompt("output_schema", schema=written)
        self._validator = validators.extend(kind, {"pattern": _pattern})(schema, registry=Registry())

    def parse(self, text: str) -> Any:
        try:
            return self.convert(only_value(text))
        except ValueError as error:
            raise InvalidOutput(f"{error}.") from None

    def convert(self, value: Any) -> Any:
        from jsonschema.exceptions import best_match
        from referencing.exceptions import Unresolvable

        if not isinstance(value, dict):
            raise InvalidOutput("it is not a JSON object.")
        try:
            fault = best_match(self._validator.iter_errors(value))
        except Unresolvable as error:
            raise ConfigError(f"The schema refers to {error.ref!r:.200}, which is not inside it.") from None
        except (RecursionError, TimeoutError, re.error, ValueError) as error:
            raise ConfigError(f"The schema cannot be applied: {error}.") from None
        if fault:
            raise InvalidOutput(f"at {fault.json_path}, {clip(fault.message, 500)}.")
        return value

    def so_far(self, data: Any) -> Any:
        return data if isinstance(data, dict) else None


def schema_output(schema: Mapping[str, Any]) -> SchemaOutput:
    try:
        if len(written := json.dumps(dict(schema), ensure_ascii=False)) > _MOST_CHARACTERS:
            raise ConfigError(f"The schema is over {_MOST_CHARACTERS:,} characters.")
        return _compiled(written)
    except (TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ConfigError(f"The schema is not valid: {error}.") from None


_compiled = lru_cache(maxsize=256)(SchemaOutput)


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[Exception]:
    """With `regex`, which reads JavaScript's classes such as `\\p{L}`, and can give up."""
    import regex
    from jsonschema import ValidationError

    try:
        if isinstance(value, str) and not regex.search(pattern, value, timeout=_PATTERN_SECONDS):
            yield ValidationError(f"{value!r} does not match {pattern!r}")
    except regex.error as error:
        raise ValueError(f"its pattern {pattern!r:.80} is not valid ({error})") from None
