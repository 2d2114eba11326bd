"""What the planner is told: how to write a plan, what it has to work with, and how the last plan went."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

from gearshift.inference.call import Call
from gearshift.messages import Message
from gearshift.output import as_text
from gearshift.prompts import clip, paragraphs, prompt
from gearshift.run import Run
from gearshift.setup import Setup
from gearshift.strategies.job import StepState, recount

_OUTPUT_CHARACTERS = 1_500


def planner_call(run: Run) -> Call:
    """The example is an earlier turn, because small models copy one that stands in the system prompt."""
    ask = run.ask
    talk = [Message(m.role, m.text) for m in ask.history if m.role in ("user", "assistant") and m.text]
    messages = [
        Message("user", prompt("plan_task", task=prompt("plan_example_task"))),
        Message("assistant", prompt("plan_example")),
        *talk,
        Message("user", prompt("plan_task", task=ask.task.text), ask.task.images),
    ]
    return Call(tier="planner", system=_system(run.setup), messages=messages, schema=_schema(run.setup), purpose="plan")


def progress(run: Run) -> Message:
    steps = "\n".join(map(_report, run.steps.values()))
    return Message("notice", prompt("plan_revise", progress=paragraphs(steps, recount(run.effects))))


def _report(state: StepState) -> str:
    result = state.result
    if result.status != "ok":
        return f"- Step {result.id} did not finish: {clip(result.reason or result.status, _OUTPUT_CHARACTERS)}"
    finished = f"- Step {result.id} finished: {clip(as_text(result.output), _OUTPUT_CHARACTERS)}"
    if state.rejection is None:
        return finished
    return f"{finished}\n  The final check refused that answer: {clip(state.rejection, _OUTPUT_CHARACTERS)}"


def _system(setup: Setup) -> str:
    tools = [_entry(name, tool.spec.description, tool.spec.parameters) for name, tool in setup.tools.items()]
    checks = [_entry(name, each.signature.description, each.signature.schema) for name, each in setup.checks.items()]
    specialists = [f"- {name}: {each.description}" for name, each in setup.specialists.items()]
    return paragraphs(
        prompt("plan", limit=setup.limits.steps),
        _section("tools", tools),
        _section("checks", checks),
        _section("specialists", specialists),
        setup.instructions and f"The workers' instructions:\n{setup.instructions}",
    )


def _section(name: str, lines: list[str]) -> str | None:
    return prompt(f"plan_{name}", **{name: "\n".join(lines)}) if lines else None


def _entry(name: str, description: str, schema: Mapping[str, Any]) -> str:
    shapes = {key: each["type"] if each.keys() == {"type"} else each for key, each in schema["properties"].items()}
    definitions = f" where $defs is {json.dumps(schema['$defs'])}" if "$defs" in schema else ""
    return f"- {name} {json.dumps(shapes, ensure_ascii=False)}{definitions}: {description}".removesuffix(": ")


def _schema(setup: Setup) -> dict[str, Any]:
    text = {"type": "string"}
    needs = {"type": "array", "items": text}
    optional: dict[str, Any] = {}
    if setup.checks:
        optional |= {"check": _one_of(setup.checks), "check_args": {"type": "object"}}
    if setup.specialists:
        optional["specialist"] = _one_of(setup.specialists)
    optional |= {"difficulty": {"type": "number", "minimum": 0, "maximum": 1}, "kind": text}
    shapes = [_object({"id": text, "task": text, "needs": needs}, optional)]
    if setup.tools:
        shapes.append(
            _object({"id": text, "tool": _one_of(setup.tools), "args": {"type": "object"}, "needs": needs}, {})
        )
    return _object({"steps": {"type": "array", "items": {"anyOf": shapes}}}, {})


def _one_of(names: Iterable[str]) -> dict[str, Any]:
    return {"type": "string", "enum": list(names)}


def _object(required: dict[str, Any], optional: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": required | optional,
        "required": list(required),
        "additionalProperties": False,
    }
