"""A function's signature and docstring as a JSON schema, against which arguments are checked."""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, create_model

from gearshift._util.json_type import JsonType, Misfit, QuietSchema
from gearshift._util.shapes import Shape
from gearshift._util.validation import unknown
from gearshift.errors import ConfigError, ToolError
from gearshift.types.context import Context
from gearshift.types.docstrings import read_docstring

_NO_ARGUMENTS: dict[str, Any] = {"type": "object", "properties": {}, "additionalProperties": False}


class _Untitled(QuietSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Signature:
    """The parameters that a model fills in. With `takes_candidate` the first is left out, for a check's subject."""

    def __init__(self, function: Callable[..., Any], label: str, *, takes_candidate: bool = False) -> None:
        self._label = label
        self._context: str | None = None
        self._candidate: str | None = None
        self._positional: list[str] = []
        self._untyped: set[str] = set()
        """The optional parameters with no annotation, for which a null means the default."""
        self.names: list[str] = []
        self.description, notes = read_docstring(function)
        fields: dict[str, Any] = {}
        for parameter in _parameters(function):
            name = parameter.name
            if parameter.kind is parameter.POSITIONAL_ONLY:
                self._positional.append(name)
            if _is_context(function, parameter):
                self._context = name
            elif takes_candidate and self._candidate is None:
                self._candidate = name
                if parameter.kind is parameter.VAR_POSITIONAL:
                    self._positional.append(name)
            elif parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                if not takes_candidate:
                    raise ConfigError(f"{label} takes {parameter}, which has no schema. Name each parameter.")
            else:
                # Fields go by number, so that a parameter may have any name, even one that pydantic reserves.
                described: Any = {"description": notes[name]} if name in notes else {}
                hint = Annotated[self._hint(function, parameter), Field(alias=name, **described)]  # type: ignore[valid-type]
                fields[f"p{len(self.names)}"] = hint, ... if parameter.default is parameter.empty else parameter.default
                self.names.append(name)
                if parameter.annotation is parameter.empty and parameter.default is not parameter.empty:
                    self._untyped.add(name)
        self._type: JsonType | None = None
        self.schema = _NO_ARGUMENTS
        if fields:
            self._compile(fields)

    @property
    def wants_context(self) -> bool:
        return self._context is not None

    def validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments as the function's own types, defaults included. Raises `ToolError` saying what is wrong."""
        if self._type is None:
            if arguments:
                raise ToolError("Bad arguments: it takes none.")
            return {}
        given = {name: each for name, each in arguments.items() if each is not None or name not in self._untyped}
        try:
            values = self._type.read(given, objects=True)
        except Misfit as error:
            raise ToolError(f"Bad arguments: {error}") from None
        return dict(zip(self.names, values.__dict__.values(), strict=True))

    def bind(
        self,
        function: Callable[..., Any],
        values: Mapping[str, Any],
        context: Context[Any] | None,
        candidate: Any = None,
    ) -> partial[Any]:
        named = dict(values)
        if self._context:
            named[self._context] = context
        if self._candidate:
            named[self._candidate] = candidate
        positional = [named.pop(name) for name in self._positional]
        return partial(function, *positional, **named)

    def _hint(self, function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
        try:
            return _resolve(function, parameter.annotation)
        except (NameError, AttributeError, TypeError, SyntaxError) as error:
            raise ConfigError(
                f"{self._label}: the type of parameter {parameter.name!r} cannot be found ({error}). "
                "Import or define it at the top level of the module."
            ) from error

    def _compile(self, fields: dict[str, Any]) -> None:
        try:
            self._type = JsonType(create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields))
            self.schema = self._type.adapter.json_schema(schema_generator=_Untitled)
        except (PydanticUserError, TypeError) as error:
            hints = zip(self.names, fields.values(), strict=True)
            culprits = [repr(name) for name, (hint, _) in hints if not _has_schema(typing.get_args(hint)[0])]
            raise ConfigError(
                f"{self._label}: a model cannot write parameter {', '.join(culprits or self.names)} as JSON. "
                "Give it a type that pydantic validates, or pass the object through `deps` and a Context parameter."
            ) from error
        del self.schema["title"]


def object_schema(given: object, label: str) -> dict[str, Any]:
    """A schema of parameters that was written elsewhere, less its nulls and with what may be left out filled in."""
    if isinstance(given, Mapping):
        schema = {"type": "object", "properties": {}} | {key: each for key, each in given.items() if each is not None}
        if (
            schema["type"] == "object"
            and isinstance(schema["properties"], Mapping)
            and isinstance(schema.get("required", ()), list | tuple)
        ):
            return schema
    raise ConfigError(
        f"{label}: the schema must describe an object, as in "
        '{"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}.'
    )


class GivenSchema(Signature):
    """A schema that was written elsewhere. Arguments pass through as keywords, and the function judges their values."""

    def __init__(self, function: Callable[..., Any], label: str, schema: Mapping[str, Any]) -> None:
        self.schema = object_schema(schema, label)
        self.description, _ = read_docstring(function)
        self.names = list(self.schema["properties"])
        self._shape = Shape(self.schema)
        self._context = next((each.name for each in _parameters(function) if _is_context(function, each)), None)
        self._candidate, self._positional = None, []
        try:
            inspect.signature(function).bind_partial(**dict.fromkeys(self.names))
        except (TypeError, ValueError) as error:
            raise ConfigError(f"{label} does not fit its schema ({error}). Let it take **arguments.") from None

    def validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        values: dict[str, Any] = self._shape.conform(dict(arguments), mend=True)
        if missing := [name for name in self.schema.get("required", ()) if name not in values]:
            raise ToolError(f"Bad arguments: {'; '.join(f'{name}: Field required' for name in missing)}")
        closed = self.schema.get("additionalProperties") is False and "patternProperties" not in self.schema
        if closed and (stray := [name for name in values if name not in self._shape.names]):
            raise ToolError(f"Bad arguments: {unknown('argument', stray[0], self.names)}")
        return values


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # some built-ins, such as `bool`, have no signature
        return [inspect.Parameter("value", inspect.Parameter.POSITIONAL_ONLY)]
    fixed = function.keywords if isinstance(function, partial) else {}
    return [parameter for name, parameter in parameters.items() if name not in fixed]


def return_type(function: Callable[..., Any]) -> Any:
    return _resolve(function, inspect.signature(function).return_annotation)


def _resolve(function: Callable[..., Any], annotation: Any) -> Any:
    """One annotation's type. Taken singly, so that a name we do not need, such as the return type's, cannot fail."""
    if not isinstance(annotation, str):
        return Any if annotation is inspect.Parameter.empty else annotation
    inner = inspect.unwrap(function.func if isinstance(function, partial) else function)
    scope = getattr(inner, "__globals__", None) or vars(inspect.getmodule(inner) or typing)
    holder = type("Holder", (), {"__annotations__": {"it": annotation}})
    return typing.get_type_hints(holder, scope, {}, include_extras=True)["it"]


def _is_context(function: Callable[..., Any], parameter: inspect.Parameter) -> bool:
    try:
        hint = _resolve(function, parameter.annotation)
    except (NameError, AttributeError, TypeError, SyntaxError):  # such as Context[Deps] with a local Deps
        return str(parameter.annotation).partition("[")[0].rpartition(".")[2] == "Context"
    is_wrapped = typing.get_origin(hint) in (Annotated, typing.Union, types.UnionType)
    return any(
        (typing.get_origin(each) or each) is Context for each in (typing.get_args(hint) if is_wrapped else [hint])
    )


def _has_schema(hint: Any) -> bool:
    try:
        TypeAdapter(hint).json_schema()
    except (PydanticUserError, TypeError):
        return False
    return True
