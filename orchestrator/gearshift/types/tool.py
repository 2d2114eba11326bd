"""Tools: functions that a model may call, with what they declare about running beside others."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, overload

from gearshift._util.validation import require_number, unknown
from gearshift.errors import ConfigError
from gearshift.types.backend import ToolSpec
from gearshift.types.context import Context
from gearshift.types.signature import GivenSchema, Signature

P = ParamSpec("P")
R = TypeVar("R")
Keys = str | Sequence[str] | Callable[..., Any]
NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


@dataclass(frozen=True, slots=True, eq=False)
class Tool(Generic[P, R]):
    """A function made into a tool by `tool`, which describes the options. Calling it calls the function."""

    function: Callable[P, R]
    spec: ToolSpec = field(repr=False)
    """What a model is told of it."""
    signature: Signature = field(repr=False)
    """The reader of its arguments, which only gearshift uses."""
    read_only: bool = False
    reads: Keys = ()
    writes: Keys = ()
    exclusive: bool = False
    timeout: float | None = None
    approval: bool = False
    background: bool = False
    guessable: bool = False
    _read_only_stated: bool = field(default=True, repr=False)

    @property
    def name(self) -> str:
        """What a model calls it."""
        return self.spec.name

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)


@dataclass(frozen=True, slots=True)
class ToolInvocation:
    """A tool call that is about to run, as a hook sees it."""

    name: str
    arguments: Mapping[str, Any]
    """As the tool will get them: validated, with defaults filled in."""
    read_only: bool
    """Whether the tool is free of effects."""
    context: Context[Any] = field(repr=False, compare=False)


class _Options(TypedDict, total=False):
    name: str
    description: str
    schema: Mapping[str, Any] | None
    read_only: bool
    reads: Keys
    writes: Keys
    exclusive: bool
    timeout: float | None
    approval: bool
    background: bool
    guessable: bool


@overload
def tool(function: Callable[P, R], /, **options: Unpack[_Options]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[_Options]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[_Options]) -> Any:
    """Make a sync or async function a tool. Its schema comes from its signature and docstring.

    Given a tool, it returns a copy with these options changed.

    Args:
        name: What the model calls it; by default the function's name.
        description: What the model reads about it; by default the docstring.
        schema: A JSON schema to use instead of the signature's. The function gets the arguments as keywords, with
            their names checked but not their types.
        read_only: It changes nothing, so it may start before the reply ends, and inside a draft.
        reads: The resources it reads: argument names, or a function of the arguments that gives keys.
        writes: The resources it changes, likewise. Calls that conflict run in call order.
        exclusive: It runs alone.
        timeout: Seconds after which the model is told that it timed out.
        approval: Each call must be allowed by the orchestrator's `approve`.
        background: A call that outlasts a short wait gives the model a handle, and its result when it lands.
        guessable: It may be called on a lookahead's guess, which may never be used. Only for a read with no approval.
    """
    if function is None:
        return partial(tool, **options)
    if isinstance(function, Tool):
        declared = {name: getattr(function, name) for name in _Options.__annotations__ if hasattr(function, name)}
        declared["schema"] = function.spec.parameters if isinstance(function.signature, GivenSchema) else None
        if not function._read_only_stated:
            del declared["read_only"]
        return tool(function.function, **{**declared, "description": function.spec.description, **options})
    if not callable(function):
        raise ConfigError(f"{function!r} is not a function, so it cannot be a tool.")
    if stray := options.keys() - _Options.__annotations__.keys():
        raise ConfigError(unknown("tool option", stray.pop(), _Options.__annotations__))
    inner = function.func if isinstance(function, partial) else function
    name = options.pop("name", getattr(inner, "__name__", type(inner).__name__))
    if not NAME.fullmatch(name):
        raise ConfigError(f"{name!r} cannot name a tool. Use tool(f, name=...) with up to 64 letters, digits, _ or -.")
    label, schema = f"Tool {name!r}", options.pop("schema", None)
    signature = Signature(function, label) if schema is None else GivenSchema(function, label, schema)
    if signature.names[:1] == ["self"]:
        raise ConfigError(f"Tool {name!r} is a method with no instance. Make the tool from one: tool(instance.{name}).")
    spec = ToolSpec(name, options.pop("description", signature.description), signature.schema)
    changes = bool(options.get("writes") or options.get("exclusive"))
    if options.get("read_only") and options.get("writes"):
        raise ConfigError(f"Tool {name!r} is read_only but declares writes. Drop one of the two.")
    stated = "read_only" in options
    options.setdefault("read_only", bool(options.get("reads")) and not changes)
    if options.get("guessable") and (not options["read_only"] or options.get("approval") or options.get("exclusive")):
        raise ConfigError(f"Tool {name!r} is guessable, so it must be read_only, with no approval and not exclusive.")
    for keys in (options.get("reads", ()), options.get("writes", ())):
        for argument in () if callable(keys) else [keys] if isinstance(keys, str) else keys:
            if argument not in signature.names:
                raise ConfigError(
                    f"Tool {name!r} declares a resource. {unknown('argument', argument, signature.names)}"
                )
    if (timeout := options.get("timeout")) is not None:
        require_number(f"The timeout of tool {name!r}", timeout)
    return Tool(function, spec, signature, **options, _read_only_stated=stated)  # type: ignore[misc]


Toolset = Mapping[str, Tool[..., Any]]


def toolset(functions: Iterable[Callable[..., Any]]) -> dict[str, Tool[..., Any]]:
    """Tools by name. Bare functions become tools."""
    if not isinstance(functions, Iterable) or isinstance(functions, str):
        raise ConfigError("tools takes a list, such as tools=[weather].")
    tools: dict[str, Tool[..., Any]] = {}
    for function in functions:
        made = function if isinstance(function, Tool) else tool(function)
        if made.name in tools:
            raise ConfigError(f"Two tools are named {made.name!r}. Rename one with tool(f, name=...).")
        tools[made.name] = made
    return tools
