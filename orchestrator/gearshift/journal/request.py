"""A run's request in the journal: as much of it as is data, so that `resume` needs only the code again."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, fields, replace
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from gearshift.errors import ConfigError, StorageError
from gearshift.journal.keys import digest, outline
from gearshift.journal.log import FORMAT, HEADER, JournalLog
from gearshift.runtime.config import AgentConfig
from gearshift.runtime.request import Resumption, RunRequest
from gearshift.types.budget import Budget
from gearshift.types.messages import Message
from gearshift.types.output import TEXT
from gearshift.types.plan import Plan, Step
from gearshift.types.routes import Route, as_route
from gearshift.types.tool import Tool

INSTRUCTIONS = "instructions"
"""The key of the fact that holds what the run's own function of `Context` returned."""
GUARDED = "guarded"
"""The key of the fact that the task has passed its guards."""
_TITLE_CHARACTERS = 200


class _IsCode(Exception):
    """Part of an option is a function or a type, which no journal can hold."""


def keep_request(log: JournalLog, request: RunRequest, config: AgentConfig) -> None:
    """Write the header of a new run. An older one must have the same task, and takes the other options anew."""
    task, deps = _fingerprint(request), request.deps_digest
    if log.header:
        _require_same_task(log, request, task)
    if log.result is not None:
        return
    header = {"format": FORMAT, "task": request.task.text[:_TITLE_CHARACTERS], "fingerprint": task}
    header["request"] = _request_data(request, config)
    if not log.header:
        log.write(HEADER, header | {"deps": deps} if deps else header)
    elif _options(header) != _options(log.header):
        log.mark(HEADER, log.header | header)


def _options(header: dict[str, Any]) -> str:
    return json.dumps({name: each for name, each in header.get("request", {}).items() if name != "messages"})


def _require_same_task(log: JournalLog, request: RunRequest, task: str) -> None:
    deps = request.deps_digest
    with log.reading():
        if log.header["fingerprint"] != task:
            raise ConfigError(
                f"Run {request.run_id!r} was started with a different task, history, plan or output type. "
                "Repeat that call to resume it, or give another run_id."
            )
        if deps and log.header.get("deps", deps) != deps:
            raise ConfigError(
                f"Run {request.run_id!r} was started with different deps or instructions. Give the same ones to resume "
                "it, or give this map a run_id of its own."
            )


def _fingerprint(request: RunRequest) -> str:
    messages = [
        [each.role, each.text, list(map(asdict, each.attachments)), [call.arguments for call in each.calls]]
        for each in (*request.history, request.task)
    ]
    plan = list(map(outline, request.plan.steps)) if isinstance(request.plan, Plan) else None
    return digest([messages, request.output.schema, plan])


def _request_data(request: RunRequest, config: AgentConfig) -> dict[str, Any]:
    """The request as JSON data. `"code"` names the options that it had and that must be passed again."""
    had = {"output": request.output is not TEXT, "check": request.check, "tools": request.tools, "allow": request.allow}
    code = [name for name, value in (had | {"guard": request.guard}).items() if value]
    data = {"messages": _adapter(list[Message]).dump_python([*request.history, request.task]), "code": code}
    writers: dict[str, Callable[[], Any]] = {
        "budget": lambda: asdict(request.budget),
        "route": lambda: _route_data(request.route),
        "plan": lambda: _plan_data(request.plan, config.with_tools(request.tools)),
        "instructions": lambda: _plain(request.instructions),
    }
    for name, write in writers.items():
        try:
            data[name] = write()
        except _IsCode:
            code.append(name)
    return data


def restored_request(log: JournalLog | None, resumption: Resumption, config: AgentConfig) -> RunRequest:
    """The request that the run was started with, and the options that have now been given in place of its own."""
    run_id, given = resumption.run_id, {name: each for name, each in resumption.options.items() if each is not None}
    if log is None:
        raise StorageError(f"The journal was busy until the deadline, so run {run_id!r} was not resumed. Try again.")
    if not log.header:
        raise ConfigError(f"There is no run {run_id!r} in the journal. Check the run_id and the state folder.")
    if (data := log.header.get("request")) is None:
        raise ConfigError(f"The release that started run {run_id!r} did not keep its task. Repeat the call to `run`.")
    with log.reading():
        *history, task = _adapter(list[Message]).validate_python(data["messages"])
        options: Any = {"history": history, "budget": Budget(**data["budget"])}
        if "route" in data:
            options["route"] = _adapter(Route | None).validate_python(data["route"])
        if "plan" in data:
            options["plan"] = Plan(list(map(_step, plan))) if isinstance(plan := data["plan"], list) else plan
        if (instructions := data.get("instructions", log.facts.get(INSTRUCTIONS, log.result and ""))) is not None:
            options["instructions"] = instructions
        options |= given | {"run_id": run_id, "journal": resumption.journal}
        passed = {name for name, value in options.items() if value not in ([], ())}
        passed |= {"guard"} if log.result or GUARDED in log.facts else set()
        missing = [
            name for name in data["code"] if name not in passed and (name != "output" or resumption.output is str)
        ]
    if missing:
        raise ConfigError(
            f"Run {run_id!r} was started with {' and '.join(f'{name}=' for name in missing)}, which a journal cannot "
            f"hold. Pass {'them' if len(missing) > 1 else 'it'} to resume too."
        )
    request = RunRequest.of(config, "the journal's", resumption.output, options)
    return replace(request, task=task, approvals=resumption.approvals)


def _plan_data(plan: Plan | bool | str, config: AgentConfig) -> Any:
    if not isinstance(plan, Plan):
        return plan
    tools, checks = config.tools, {name: check.function for name, check in config.checks.items()}
    steps = []
    for step in plan.steps:
        named = {
            "tool": _name(step.tool, tools),
            "tools": None if step.tools is None else [_name(each, tools) for each in step.tools],
            "check": _name(step.check, checks),
            "route": _route_data(step.route),
            "needs": list(step.needs),
            "args": dict(step.args),
            "check_args": dict(step.check_args),
        }
        steps.append(_plain({field.name: getattr(step, field.name) for field in fields(step)} | named))
    return steps


def _step(data: dict[str, Any]) -> Step:
    return Step(**data | {"route": _adapter(Route | None).validate_python(data["route"])})


def _name(entry: Any, known: Mapping[str, Any]) -> str | None:
    """The name under which the orchestrator or the run has a tool or check."""
    if not callable(entry):
        return None if entry is None else str(entry)
    for name, each in known.items():
        bare = isinstance(each, Tool) and not each.approval and getattr(entry, "__name__", None) == name
        if each == entry or (bare and each.function == entry):
            return name
    raise _IsCode


def _route_data(route: Route | str | None) -> Any:
    if route is None:
        return None
    if _has_key(route := as_route(route)):
        raise _IsCode
    return _adapter(Route).dump_python(route, mode="json")


def _has_key(route: Route) -> bool:
    return getattr(route, "key", None) is not None or any(map(_has_key, getattr(route, "routes", ())))


def _plain(value: Any) -> Any:
    """The value, if JSON gives it back as it is."""
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: _plain(each) for key, each in value.items()}
    if value is None or type(value) in (str, int, float, bool):
        return value
    raise _IsCode


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
