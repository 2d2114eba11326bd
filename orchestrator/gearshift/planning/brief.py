"""What the planner is told: how to write a plan, and what it has to work with."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

from gearshift.models.call import ModelCall
from gearshift.planning.returns import returns
from gearshift.prompts import paragraphs, prompt
from gearshift.runtime.config import AgentConfig
from gearshift.runtime.run import Run
from gearshift.types.messages import Message, without_tool_turns

_REFERENCE = {"type": "string", "pattern": r"^[$][{][^{}\x22]+[}]$"}


def planner_call(run: Run) -> ModelCall:
    """The call that asks the planner for a run's first plan."""
    request, config = run.request, run.config
    talk = without_tool_turns(request.history, dialogue_only=True)
    checks = [_entry(name, each.signature.description, each.signature.schema) for name, each in config.checks.items()]
    messages = [
        *_example(checked=bool(checks)),
        *talk,
        Message("user", _request(request.task.text, checks)).attach(request.task.attachments),
    ]
    return ModelCall(tier="planner", system=_system(config), messages=messages, schema=_schema(config), purpose="plan")


def _example(*, checked: bool) -> list[Message]:
    """An example as an earlier turn, because small models copy one that stands in the system prompt."""
    name = "plan_checked_example" if checked else "plan_example"
    checks = [prompt("plan_checked_example_check")] if checked else []
    return [Message("user", _request(prompt(f"{name}_task"), checks)), Message("assistant", prompt(name))]


def _request(task: str, checks: list[str]) -> str:
    """The task and the checks on offer. They stand together, so that the example's check is not taken as offered."""
    return paragraphs(_section("checks", checks), prompt("plan_task", task=task))


def _system(config: AgentConfig) -> str:
    tools = [
        _entry(name, tool.spec.description, tool.spec.parameters, returns(tool.function))
        for name, tool in config.tools.items()
    ]
    specialists = [f"- {name}: {each.description}" for name, each in config.specialists.items()]
    return paragraphs(
        prompt("plan", limit=config.limits.steps),
        _section("tools", tools),
        _section("specialists", specialists),
        config.instructions and f"The workers' instructions:\n{config.instructions}",
    )


def _section(name: str, lines: list[str]) -> str | None:
    return prompt(f"plan_{name}", **{name: "\n".join(lines)}) if lines else None


def _entry(name: str, description: str, schema: Mapping[str, Any], result: str | None = None) -> str:
    shapes = {key: each["type"] if each.keys() == {"type"} else each for key, each in schema["properties"].items()}
    definitions = f" where $defs is {json.dumps(schema['$defs'])}" if "$defs" in schema else ""
    returned = f" returns {result}" if result else ""
    return f"- {name} {json.dumps(shapes, ensure_ascii=False)}{definitions}{returned}: {description}".removesuffix(": ")


def _schema(config: AgentConfig) -> dict[str, Any]:
    text = {"type": "string"}
    needs = {"type": "array", "items": text}
    each = {"each": {"anyOf": [_REFERENCE, {"type": "array", "items": text}]}}
    optional: dict[str, Any] = {**each, "output": {"type": "object"}}
    if config.specialists:
        optional["specialist"] = _one_of(config.specialists)
    optional |= {"difficulty": {"type": "number", "minimum": 0, "maximum": 1}, "kind": text}
    checks = [
        {"check": _one_of([name]), "check_args": _arguments(check.signature.schema)}
        for name, check in config.checks.items()
    ]
    shapes = [_object({"id": text, "task": text, **check, "needs": needs}, optional) for check in [*checks, {}]]
    if config.tools:
        shapes.append(
            _object({"id": text, "tool": _one_of(config.tools), "args": {"type": "object"}, "needs": needs}, each)
        )
    shapes.append(_object({"id": text, "replan": {"type": "boolean", "enum": [True]}, "needs": needs}, {}))
    return _object({"steps": {"type": "array", "items": {"anyOf": shapes}}}, {})


def _arguments(schema: Mapping[str, Any]) -> dict[str, Any]:
    """A check's parameters, any of which may be given as a reference to another step's result."""
    if "$defs" in schema:  # its pointers would not resolve inside the plan's schema
        return {"type": "object"}
    properties = {name: {"anyOf": [each, _REFERENCE]} for name, each in schema["properties"].items()}
    return {**schema, "properties": properties}


def _one_of(names: Iterable[str]) -> dict[str, Any]:
    return {"type": "string", "enum": list(names)}


def _object(required: dict[str, Any], optional: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": required | optional,
        "required": list(required),
        "additionalProperties": False,
    }
