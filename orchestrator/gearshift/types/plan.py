"""Plans: graphs of model steps and tool steps."""

from __future__ import annotations

import graphlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gearshift._util.validation import require_number, unknown
from gearshift.errors import ConfigError, PlanError
from gearshift.types.references import is_reference, mentions
from gearshift.types.routes import Route

ITEM = "item"
"""What a fan-out calls the item at hand."""
_WORK = ("tool", "args", "each", "output", "check", "check_args", "route", "tools", "specialist")


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    """One step of a plan: a `task` for a model, a `tool` and `args`, which calls no model, or a call to `replan`.

    `${id}` and `${id.field}` in `task`, `args` or `check_args` stand for another step's output, and imply `needs`.
    """

    id: str
    task: str | None = None
    tool: str | Callable[..., Any] | None = None
    """A tool's name, or the tool."""
    args: Mapping[str, Any] = field(default_factory=dict)
    needs: Sequence[str] = ()
    """The ids of steps that must end first, besides those that it refers to."""
    output: Any = None
    """The type of a model step's output, or a JSON schema; text by default."""
    check: str | Callable[..., Any] | None = None
    """A check, or the name of one of the orchestrator's `checks`."""
    check_args: Mapping[str, Any] = field(default_factory=dict)
    """The arguments that `check` takes after the answer."""
    route: Route | str | None = None
    """A route to take, in place of the policy's choice."""
    tools: Sequence[str | Callable[..., Any]] | None = None
    """The only tools that this step may use, or their names."""
    specialist: str | None = None
    difficulty: float | None = None
    """A hint for the router, from 0 to 1."""
    kind: str | None = None
    """A hint for the router: one word for the sort of work."""
    each: str | Sequence[Any] | None = None
    """A reference to a list, or a list. The step runs once for each `${item}`, and its output is a list."""
    replan: bool = False
    """The planner is shown the outputs of `needs`, and adds the steps that follow. `task` is then a note for it."""

    def __post_init__(self) -> None:
        if not isinstance(self.id, str) or not self.id.strip() or not set(self.id).isdisjoint(".{}[]"):
            raise PlanError(f"{self.id!r} cannot be a step's id. Give a short name without dots or brackets.")
        if not isinstance(self.replan, bool):
            raise PlanError(f"The replan of step {self.id!r} must be true or false.")
        if self.replan and (extra := [name for name in _WORK if getattr(self, name) not in (None, {})]):
            raise PlanError(f"Step {self.id!r} asks the planner to go on, so it can have no {extra[0]}.")
        if not self.replan and (self.task is None) == (self.tool is None):
            raise PlanError(f"Step {self.id!r} must have either a task or a tool, and not both.")
        if self.task is not None and not (isinstance(self.task, str) and self.task.strip()):
            raise PlanError(f"The task of step {self.id!r} is empty or is not text. Say what it should do.")
        if not isinstance(self.args, Mapping) or not isinstance(self.check_args, Mapping):
            raise PlanError(f"The args and check_args of step {self.id!r} must map names to values.")
        needs = [self.needs] if isinstance(self.needs, str) else self.needs
        if not isinstance(needs, Collection) or not all(isinstance(need, str) for need in needs):
            raise PlanError(f"The needs of step {self.id!r} must be a list of step ids.")
        object.__setattr__(self, "needs", tuple(needs))
        if self.difficulty is not None:
            try:
                require_number(f"The difficulty of step {self.id!r}", self.difficulty, high=1)
            except ConfigError as error:
                raise PlanError(str(error)) from None
        if self.each is not None:
            self._require_items()

    def _require_items(self) -> None:
        if not (isinstance(self.each, list | tuple) or is_reference(self.each)):
            raise PlanError(f'The each of step {self.id!r} must be a list, or one reference such as "${{search}}".')
        if self.tool is not None and ITEM not in mentions(self.args):
            raise PlanError(f"Step {self.id!r} would make the same call for each item. Use ${{item}} in its args.")


def names_in(step: Step) -> list[str]:
    """What a step needs or mentions. A mention that is no step's id, such as ${HOME}, is only text."""
    mentioned = (
        name for name in mentions([step.task, step.args, step.check_args]) if name != ITEM or step.each is None
    )
    return list(dict.fromkeys([*step.needs, *mentions(step.each), *mentioned]))


def tool_name(step: Step) -> Any:
    """The name of a step's tool, or the tool itself if it has none. It is part of stored journal keys."""
    return getattr(step.tool, "name", None) or getattr(step.tool, "__name__", step.tool)


def require_new_id(step: Step, taken: Collection[str]) -> None:
    if step.id in taken:
        raise PlanError(f"Two steps have the id {step.id!r}. Give each its own.")


def dependencies(steps: Sequence[Step], finished: Collection[str] = ()) -> dict[str, list[str]]:
    """The steps that each step needs, with every step after those. Raises `PlanError` if they cannot run."""
    ids = dict.fromkeys(finished)
    seen: set[str] = set()
    for step in steps:
        require_new_id(step, seen)
        seen.add(step.id)
        ids[step.id] = None
    for step in steps:
        for need in (*step.needs, *(mentions(step.each) if isinstance(step.each, str) else ())):
            if need not in ids:
                raise PlanError(f"Step {step.id!r} needs a step that does not exist. {unknown('step', need, ids)}")
    return in_order({step.id: [name for name in names_in(step) if name in ids] for step in steps})


def in_order(graph: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """The graph with every step after those that it needs. Raises `PlanError` at a cycle."""
    try:
        return {name: graph[name] for name in graphlib.TopologicalSorter(graph).static_order() if name in graph}
    except graphlib.CycleError as error:
        cycle = " needs ".join(reversed(error.args[1]))
        raise PlanError(f"The plan has a cycle: {cycle}. Remove one of those needs.") from None


@dataclass(frozen=True, slots=True)
class Plan:
    """A graph of steps. If just one is needed by no other, its output is the answer; else one more step writes it."""

    steps: Sequence[Step]

    def __post_init__(self) -> None:
        steps = tuple(self.steps) if isinstance(self.steps, Iterable) else ()
        if not steps or not all(isinstance(step, Step) for step in steps):
            raise PlanError("A plan needs a list of one or more Steps.")
        object.__setattr__(self, "steps", steps)
        dependencies(steps)
