"""A single turn: a run of one step, which ends at the model's first answer or tool calls."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, TypedDict, cast

from gearshift._util.validation import require_count, require_options
from gearshift.engine.execution import Execution
from gearshift.errors import ConfigError
from gearshift.events import Event, TextDelta
from gearshift.forecast.stats import wall_clock
from gearshift.planning.solve import Answer, Solver
from gearshift.planning.steps import PreparedStep, best_answer, whole_task
from gearshift.runtime.config import AgentConfig
from gearshift.runtime.request import RunOptions, RunRequest, history_of
from gearshift.runtime.step import Attempt
from gearshift.runtime.turn import RETURNED_AT, TurnTerms
from gearshift.strategies.context import RunContext
from gearshift.telemetry.caller_tools import after_tools
from gearshift.types.budget import Budget
from gearshift.types.checks import CheckFunction
from gearshift.types.declared_tools import declared_tool
from gearshift.types.json_schema import schema_output
from gearshift.types.messages import Message
from gearshift.types.model import Allow
from gearshift.types.output import TEXT
from gearshift.types.per_run import Instructions
from gearshift.types.result import Result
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
    """The task is the last thing that the user said."""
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


class TurnExecution(Execution):
    """The execution of a single turn. Its trace begins with the tools that the caller has run since the last one."""

    def __init__(self, ctx: RunContext, terms: TurnTerms) -> None:
        super().__init__(ctx)
        self._solver: _TurnSolver = _TurnSolver(ctx, terms)
        self._terms = terms
        self._began = wall_clock()

    def result(self) -> Result[Any]:
        result, terms, request = super().result(), self._terms, self._run.request
        best, last, whole = self._solver.best(), terms.last_calls, result.trace.spans[0]
        whole.attributes.pop("reason", None)  # it goes to the log, and may quote the caller's messages
        if self._withheld:
            return result
        if best and (best.accepted or best.cut) and not self._solver.has_said_other_than(best):
            *before, reply = best.messages
            result.messages = [*before, _stamped(reply)]
            whole.attributes["finish"] = "length" if best.cut else "tool_calls" if reply.calls else "stop"
            whole.status = "ok" if best.cut else whole.status
        else:
            result.messages = [*request.history, request.task, *terms.progress]
        if last and (since := last.opaque.get(RETURNED_AT)) is not None and since < self._began:
            result.trace = after_tools(result.trace, [(call.id, call.name) for call in last.calls], self._began - since)
        return result


def _stamped(reply: Message) -> Message:
    return replace(reply, opaque={**reply.opaque, RETURNED_AT: wall_clock()}) if reply.calls else reply


class _TurnSolver(Solver):
    """A solver whose one step is a single turn. Tool calls and a cut reply count as its answer."""

    def __init__(self, ctx: RunContext, terms: TurnTerms) -> None:
        super().__init__(ctx)
        self._terms = terms

    async def solve(self) -> None:
        run, ctx = self._run, whole_task(self._ctx).ctx
        ctx.messages, ctx.tools = (*ctx.messages, *self._terms.progress), {}  # there is none for it to run
        await self._as_one_step(PreparedStep(ctx))
        state, attempt = ctx.state, ctx.state.answer
        assert attempt
        if attempt.cut:
            self.status = state.result.status = "limit"
            self.reason = state.result.reason = "The reply was cut off at its token limit."
            state.result.model = attempt.messages[-1].model
        if attempt.cut or (attempt.accepted and attempt.messages[-1].calls):
            if not attempt.spoken and (words := self._words(attempt)):
                run.emit(TextDelta("\n\n" * run.spoke + words))
            attempt.spoken = True
        if run.too_late_after(attempt.error):
            self.status = "deadline"
        self._raise_if_unserved()

    def best(self) -> Attempt | None:
        if self.whole is None:
            return None
        return last if (last := self.whole.answer) and last.cut else best_answer(self._run, self.whole)

    def has_said_other_than(self, attempt: Attempt) -> bool:
        """Whether the caller has been given the start of another reply, which never ended."""
        return self.status != "ok" and self._run.spoke and not attempt.spoken

    def answer(self) -> Answer | None:
        if self.whole is None or (best := self.best()) is None:
            return None
        return Answer(best.value if best.valid and not best.messages[-1].calls else self._words(best), self.whole)

    def _words(self, attempt: Attempt) -> str | None:
        """The output of a reply that holds no whole answer."""
        return (attempt.messages[-1].text or None) if self._run.request.output is TEXT else None
