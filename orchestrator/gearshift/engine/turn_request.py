"""The arguments of `Orchestrator.complete`, checked and made into the request of a run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, TypedDict, cast

from gearshift._util.validation import require_count, require_options
from gearshift.errors import ConfigError
from gearshift.events import Event
from gearshift.runtime.config import AgentConfig
from gearshift.runtime.request import RunOptions, RunRequest, history_of
from gearshift.runtime.turn import TurnTerms
from gearshift.types.budget import Budget
from gearshift.types.checks import CheckFunction
from gearshift.types.declared_tools import declared_tool
from gearshift.types.json_schema import schema_output
from gearshift.types.messages import Message
from gearshift.types.model import Allow
from gearshift.types.per_run import Instructions
from gearshift.types.routes import Route
from gearshift.types.settings import ModelSettings
from gearshift.types.tool import Toolset, toolset

Messages = Sequence[Message] | Sequence[Mapping[str, Any]]


class TurnOptions(TypedDict, total=False):
    """The options of `Orchestrator.complete`, apart from `output`."""

    tools: Iterable[Callable[..., Any] | Mapping[str, Any]] | None
    budget: Budget | None
    check: CheckFunction | None
    guard: CheckFunction | None
    route: Route | str | None
    deps: Any
    instructions: Instructions | None
    allow: Allow | None
    run_id: str | None
    on_event: Callable[[Event], None] | None
    max_tokens: int | None
    tool_choice: str | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    stop: str | Sequence[str] | None
    temperature: float | None
    top_p: float | None
    frequency_penalty: float | None
    presence_penalty: float | None
    seed: int | None
    reasoning_effort: str | None
    verbosity: str | None


_AS_IN_A_RUN = (TurnOptions.__annotations__.keys() & RunOptions.__annotations__.keys()) - {"tools"}
_SETTINGS = [each.name for each in fields(ModelSettings)]


def turn_request(config: AgentConfig, messages: Messages, output: Any, options: TurnOptions) -> RunRequest:
    """The request of a single turn, whose task is the last thing that the user said."""
    require_options(options, TurnOptions.__annotations__, "output")
    history = _read(messages, config.limits.task)
    asked = next((at for at in reversed(range(len(history))) if history[at].role == "user"), 0)
    tools = config.tools if (offered := options.get("tools")) is None else _tools(offered)
    if (max_tokens := options.get("max_tokens")) is not None:
        require_count("max_tokens", max_tokens)
    shared = cast(RunOptions, {name: each for name, each in options.items() if name in _AS_IN_A_RUN})
    request = RunRequest.of(config, "(a turn)", str if isinstance(output, Mapping) else output, shared)
    if isinstance(output, Mapping):
        request = replace(request, output=schema_output(output))
    terms = TurnTerms(history[asked + 1 :], tools, _settings(options, tools), max_tokens)
    return replace(request, task=history[asked], history=history[:asked], turn=terms, journal=None, plan=False)


def _read(messages: Messages, limit: int) -> tuple[Message, ...]:
    ours = isinstance(messages, list | tuple) and any(isinstance(each, Message) for each in messages)
    history = history_of(cast(Sequence[Message], messages) if ours else Message.from_openai(messages))
    if not history:
        raise ConfigError("messages is empty. Give at least one.")
    if history[-1].calls:
        raise ConfigError("messages ends with tool calls. Add a tool message with the result of each.")
    if sum(len(message.text) for message in history) > limit:
        raise ConfigError(f"messages is over {limit:,} characters. Shorten it, or raise Limits.task.")
    return history


def _tools(offered: Iterable[Any]) -> Toolset:
    if isinstance(offered, str | Mapping) or not isinstance(offered, Iterable):
        raise ConfigError("tools takes a list, such as tools=[weather].")
    return toolset(declared_tool(t, f"tools[{n}]") if isinstance(t, Mapping) else t for n, t in enumerate(offered))


def _settings(options: Mapping[str, Any], tools: Toolset) -> ModelSettings | None:
    given = {name: each for name in _SETTINGS if (each := options.get(name)) is not None}
    if isinstance(given.get("stop"), str):
        given["stop"] = [given["stop"]]
    match choice := given.pop("tool_choice", "auto"):
        case "auto":
            pass
        case "none" | "required" if tools:
            given["tool_choice"] = choice
        case "none":
            pass
        case {"function": {"name": str(name)}} | str(name) if name in tools:
            given["tool_choice"] = tools[name].spec
        case _:
            raise ConfigError(f"tool_choice is {choice!r:.120}. Give auto or none, or with tools, required or a tool.")
    if not tools:
        given.pop("parallel_tool_calls", None)
    return ModelSettings(**given) if given else None
