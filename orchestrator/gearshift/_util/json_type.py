"""A Python type, as the reader of the JSON data that a model wrote for it."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from gearshift._util.shapes import Shape, misdated
from gearshift._util.text import as_stored, to_jsonable
from gearshift._util.validation import summarize


class Misfit(Exception):
    """Data is not of the wanted type. The message is for the model."""


class QuietSchema(GenerateJsonSchema):
    """A generator of schemas that leaves out a default which is not JSON, without a warning."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012


class _MarkingDecimals(QuietSchema):
    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        return {"type": "decimal"}


class JsonType:
    """The validator of typed output and of tool arguments, so that both are read alike."""

    def __init__(self, kind: Any) -> None:
        self.adapter: TypeAdapter[Any] = TypeAdapter(kind)

    @cached_property
    def shape(self) -> Shape:
        return Shape(self.adapter.json_schema(schema_generator=_MarkingDecimals))

    @cached_property
    def _has_dates(self) -> bool:
        return "'format': 'date" in str(self.adapter.json_schema(schema_generator=QuietSchema))

    def read(self, data: Any, *, objects: bool = False) -> Any:
        """`data` as the type, or `Misfit`. With `objects` it may hold any Python value, as a step's output does."""
        modes: list[Callable[[Any], Any]] = [self.adapter.validate_python] if objects else []
        fault = None
        for mend in (False, True):
            written = self.shape.conform(data, mend=mend)
            for validate in (*modes, self._validate_json):
                try:
                    value = validate(written)
                except ValidationError as error:
                    fault = summarize(error)
                except Misfit as error:
                    fault = fault or str(error)
                else:
                    if keys := list(self.shape.overlooked(written, value))[:10]:
                        raise Misfit(
                            f"{', '.join(keys)}: not valid where it stands. "
                            "Use the schema's own fields, at its own depth and within its bounds."
                        )
                    if self._has_dates and (number := next(misdated(written, value), None)):
                        raise Misfit(f"{number} is not a date. Write it in ISO 8601, as in 2027-01-31.")
                    return value
        raise Misfit(fault)

    def _validate_json(self, data: Any) -> Any:
        """Strict types take an enum or a date from a string only when they know it for JSON."""
        try:
            text = json.dumps(data)
        except (TypeError, ValueError) as error:
            raise Misfit(str(error)) from None
        return self.adapter.validate_json(text)


def loadable(value: Any) -> Any:
    """`value` as JSON data from which its type can be loaded again."""
    return to_jsonable(value, lambda part: _as_read(part) if isinstance(part, BaseModel) else as_stored(part))


def _as_read(model: BaseModel) -> Any:
    """Aliases and computed fields can make a model write what it cannot read. Then a form that it can is taken."""
    kind = type(model)
    if _writes_otherwise(kind):
        for round_trip, by_alias in (False, True), (True, True), (True, False):
            with suppress(Exception):  # from its own validators and serializers
                text = model.model_dump_json(round_trip=round_trip, by_alias=by_alias)
                if kind.model_validate_json(text, by_name=True) == model:
                    return json.loads(text)
    return model


@lru_cache(maxsize=256)
def _writes_otherwise(kind: type[BaseModel]) -> bool:
    with suppress(Exception):
        schema = partial(kind.model_json_schema, schema_generator=QuietSchema)
        return schema(mode="serialization") != schema(mode="validation")
    return False
