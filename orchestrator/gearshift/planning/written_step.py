"""A step as a planner wrote it. Every key is understood, is plain commentary, or sends the plan back for repair."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from gearshift.errors import PlanError
from gearshift.planning.spellings import respelled
from gearshift.types.plan import ITEM, Step, names_in
from gearshift.types.references import mentions

_FIRST_KEYS = (
    "id",
    "task",
    "tool",
    "args",
    "needs",
    "check",
    "check_args",
    "tools",
    "specialist",
    "difficulty",
    "kind",
)
_KEYS = (*_FIRST_KEYS, "each", "replan", "output")
_SYNONYMS = dict.fromkeys(("depends_on", "dependsOn", "dependencies", "after", "requires"), "needs")
_SYNONYMS |= dict.fromkeys(("arguments", "parameters", "params"), "args")
_SYNONYMS |= dict.fromkeys(("for_each", "foreach", "forEach"), "each") | {"output_schema": "output"}
_COMMENTARY = {"comment", "description", "explanation", "label", "name", "note", "notes", "purpose", "rationale"}
_COMMENTARY |= {"reason", "reasoning", "summary", "thought", "thoughts", "title", "why"}
_USELESS_WITHOUT = {"args": "tool", "check_args": "check", "output": "task", "tools": "task", "specialist": "task"}


def read_step(data: Mapping[str, Any], ids: Collection[str]) -> Step:
    """The step that the planner wrote as `data`. `ids` are those of the steps before it."""
    fields: dict[str, Any] = {}
    step = f"Step {data.get('id')!r}"
    for written, value in data.items():
        key = _SYNONYMS.get(written, written)
        if says_nothing(key, value):
            continue
        if key not in _KEYS:
            raise PlanError(f"{step} has the key {written!r}, which no step can have. Use only {', '.join(_KEYS)}.")
        if fields.setdefault(key, value) != value:
            raise PlanError(f"{step} gives its {key} twice. Use only the key {key!r}.")
    fields = _tidied(fields)
    for key, other in _USELESS_WITHOUT.items():
        if fields.get(key) and other not in fields:
            raise PlanError(f'{step} has "{key}", which goes only with "{other}".')
    if not isinstance(fields.get("output", {}), dict):
        raise PlanError(f'The output of step {fields["id"]!r} must be a JSON schema, such as {{"type": "integer"}}.')
    if fields.get("replan") and not fields.get("needs"):
        raise PlanError(f"{step} must name in its needs the steps whose results you want to see.")
    fields = respelled(fields, ids)
    if fields.get("each") == [] and ITEM not in mentions([fields.get("task"), fields.get("args")]):
        del fields["each"]  # it is a blank that was filled in, and the step is meant to run
    read = Step(**fields)
    if read.tool and not set(names_in(read)).issuperset(name for name in mentions(data.get("task")) if name in ids):
        raise PlanError(f'{step} has a "tool", so no worker would read its "task". Give it only one of them.')
    return read


def read_step_loosely(data: Mapping[str, Any], _ids: Collection[str]) -> Step:
    """The first release's reading, since a run that it journalled has to resume with the steps that it ran."""
    return Step(**_tidied({key: data[key] for key in _FIRST_KEYS if data.get(key) not in (None, "")}))


def says_nothing(key: str, value: Any) -> bool:
    """Whether a key is empty or plain commentary. An empty list of tools or items does say something."""
    is_prose = all(isinstance(each, str) for each in (value if isinstance(value, list) else [value]))
    is_empty = value in (None, "", {}) or (value == [] and key not in ("tools", "each"))
    return is_empty or (is_prose and key in _COMMENTARY)


def _tidied(fields: dict[str, Any]) -> dict[str, Any]:
    fields["id"] = _name(fields.get("id"))
    if isinstance(fields.get("needs"), list):
        fields["needs"] = [_name(need) for need in fields["needs"]]
    if "tool" in fields:
        fields.pop("task", None)  # planners like to describe their tool steps
    if not isinstance(fields.get("tools", []), list) or not isinstance(fields.get("kind", ""), str):
        raise PlanError(f"In step {fields['id']!r}, tools must be a list of names and kind must be a word.")
    return fields


def _name(value: Any) -> Any:
    return str(value) if isinstance(value, int) else value
