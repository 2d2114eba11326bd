"""A run's arguments as data. Code does not travel: it is named by the client, and registered on the worker."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any, Literal, get_origin

from pydantic import TypeAdapter, ValidationError

from gearshift import Budget, ConfigError, Message, Plan, Race, Route, Step
from gearshift.internal import (
    RunOptions,
    TaskInput,
    as_route,
    history_of,
    require_budget,
    require_options,
    summarize,
    task_message,
    to_jsonable,
)
from gearshift_adapters.temporal.payloads import REQUEST_BYTES, pack, unpack

_OPTIONS = ("budget", "check", "plan", "route", "history", "deps", "allow", "run_id")
_LONGEST_TASK = 2 * 10**8
_STEP_MARKS = ("id", "task", "tool", "args", "needs", "each", "replan")


def name_of(thing: Any) -> str:
    """What a type or function is called, whichever module it was imported from: `Invoice`, `list[Invoice]`."""
    if isinstance(thing, str):
        return thing
    if get_origin(thing) is None and (name := getattr(thing, "name", None) or getattr(thing, "__name__", None)):
        return str(name if isinstance(name, str) else thing.__name__)
    return re.sub(r"(?:[A-Za-z_]\w*\.|<locals>\.)+", "", repr(thing))


@dataclass(frozen=True, kw_only=True)
class RemoteRequest:
    """A run's arguments, with names in place of code. The field names are the stored format."""

    task: Message
    output: str
    budget: Budget | None
    check: str | None
    plan: list[dict[str, Any]] | bool | Literal["auto"]
    route: Route | None
    history: tuple[Message, ...]
    deps: str | None
    allow: str | None
    flex: bool | None = None
    """Set for the tasks of a map."""

    @classmethod
    def of(cls, task: TaskInput, output: Any, options: Mapping[str, Any]) -> RemoteRequest:
        if own := options.keys() & {"instructions", "tools"}:
            raise ConfigError(
                f"{min(own)} stay on the worker. Give them to its orchestrator. "
                "For one run's instructions, put a system message in history."
            )
        require_options(options, _OPTIONS, "output")
        budget, plan, deps = options.get("budget"), options.get("plan", "auto"), options.get("deps")
        require_budget(budget)
        if not isinstance(plan, Plan | bool) and plan != "auto":
            raise ConfigError(f"plan is {plan!r}. Give 'auto', True, False or a Plan.")
        if deps is not None and not isinstance(deps, str):
            raise ConfigError(
                "deps stay on the worker. Register them there as Worker(deps={name: ...}), and name them."
            )
        return cls(
            task=task_message(task, _LONGEST_TASK),
            output=name_of(str if output is None else output),
            budget=budget,
            check=_function_name("check", options.get("check")),
            plan=[_step_as_data(step) for step in plan.steps] if isinstance(plan, Plan) else plan,
            route=_route(options.get("route")),
            history=history_of(options.get("history") or ()),
            deps=deps,
            allow=_function_name("allow", options.get("allow")),
        )

    def packed(self) -> str:
        try:
            packed = pack(json.dumps(_adapter(RemoteRequest).dump_python(self, mode="json")))
        except ValueError as error:
            raise ConfigError(f"The run's arguments cannot be sent as JSON: {error}") from None
        if len(packed) > REQUEST_BYTES:
            raise ConfigError(
                f"The task and its history are {len(packed) / 1e6:.1f} MB compressed, and Temporal takes "
                f"{REQUEST_BYTES / 1e6:.1f} MB. Give images by URL, and let a tool fetch documents and long text."
            )
        return packed

    @classmethod
    def unpacked(cls, packed: str) -> RemoteRequest:
        try:
            request: RemoteRequest = _adapter(RemoteRequest).validate_python(json.loads(unpack(packed)))
        except ValidationError as error:
            raise ConfigError(f"The worker cannot read the request: {summarize(error)}.") from None
        return request

    def fingerprint(self) -> str:
        """Tells one task from another under the same run_id. A budget or route may change between calls."""
        said = [(each.role, each.text, [part.url for part in each.attachments]) for each in (*self.history, self.task)]
        steps = self.plan if isinstance(self.plan, list) else []
        plan = [[to_jsonable(step[name]) for name in _STEP_MARKS if name in step] for step in steps]
        return hashlib.sha256(json.dumps([said, self.output, plan], sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True, kw_only=True)
class NamedObjects:
    """What a worker holds for requests to name."""

    outputs: Mapping[str, Any] = field(default_factory=dict)
    checks: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    deps: Mapping[str, Any] = field(default_factory=dict)
    allow: Mapping[str, Callable[..., bool]] = field(default_factory=dict)

    def arguments(self, request: RemoteRequest) -> tuple[TaskInput, Any, RunOptions]:
        """The task, output type and options to give the orchestrator."""
        plan = request.plan
        options: RunOptions = {
            "budget": request.budget,
            "check": self._find("checks", request.check),
            "plan": Plan([self._step(data) for data in plan]) if isinstance(plan, list) else plan,
            "route": request.route,
            "history": request.history,
            "deps": self._find("deps", request.deps),
            "allow": self._find("allow", request.allow),
        }
        return [request.task.text, *request.task.attachments], self._find("outputs", request.output), options

    def _step(self, data: dict[str, Any]) -> Step:
        step = Step(**data)
        return replace(
            step,
            output=step.output if isinstance(step.output, Mapping) else self._find("outputs", step.output),
            check=self.checks.get(data["check"], step.check),  # or it is one of the orchestrator's own
            route=_adapter(Route | None).validate_python(step.route),
        )

    def _find(self, kind: str, name: str | None) -> Any:
        known = getattr(self, kind)
        if name is not None and name not in known:
            raise ConfigError(
                f"The worker has no {name!r} in its {kind}. Register it there, as Worker(agent, {kind}=...). "
                f"It has: {', '.join(known) or 'none'}."
            )
        return None if name is None else known[name]


def by_name(kind: str, given: Mapping[str, Any] | Iterable[Any]) -> dict[str, Any]:
    """A mapping as it is, or a list's items under their own names."""
    if isinstance(given, Mapping):
        return dict(given)
    if not isinstance(given, list | tuple):
        raise ConfigError(f"{kind} must be a list, or a mapping from names, not a {type(given).__name__}.")
    named: dict[str, Any] = {}
    for thing in given:
        name = name_of(thing)
        if name == "<lambda>" or named.setdefault(name, thing) != thing:
            raise ConfigError(f"{name!r} does not tell one of the {kind} from another. Give {kind}={{name: ...}}.")
    return named


def _function_name(kind: str, function: Any) -> str | None:
    if function is None or isinstance(function, str):
        return function
    name = getattr(function, "__name__", "")
    if not callable(function) or not name.isidentifier():
        raise ConfigError(f"The {kind} has no name to send. Register it on the worker, and give its name.")
    return str(name)


def _route(route: Route | str | None) -> Route | None:
    if route is None:
        return None
    route = as_route(route)
    if isinstance(route, Race) and route.key is not None:
        raise ConfigError("A Race's key is code, which cannot be sent. Choose that route in the worker's policy.")
    for part in getattr(route, "routes", ()):
        _route(part)
    return route


def _step_as_data(step: Step) -> dict[str, Any]:
    """A step that is no fan-out or replan reads as it did in the first release."""
    left_out = () if step.replan or step.each is not None else ("each", "replan")
    return {each.name: getattr(step, each.name) for each in fields(step) if each.name not in left_out} | {
        "args": dict(step.args),
        "check_args": dict(step.check_args),
        "tool": step.tool and name_of(step.tool),
        "tools": step.tools and [name_of(tool) for tool in step.tools],
        "output": dict(step.output) if isinstance(step.output, Mapping) else step.output and name_of(step.output),
        "check": _function_name("check", step.check),
        "route": _adapter(Route | None).dump_python(_route(step.route), mode="json"),
    }


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
