"""The arguments of one run, checked before anything is spent."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import urandom
from typing import Any, Literal, TypedDict

from gearshift._util.threads import is_async
from gearshift._util.validation import unknown
from gearshift.errors import ConfigError
from gearshift.models.spending import SpendTracker
from gearshift.runtime.config import AgentConfig
from gearshift.runtime.host import Host
from gearshift.runtime.vetting import vet
from gearshift.types.budget import Budget
from gearshift.types.checks import Check, CheckFunction
from gearshift.types.journal import Journal
from gearshift.types.messages import Image, Message
from gearshift.types.model import Allow
from gearshift.types.output import OutputType, output_type
from gearshift.types.plan import Plan
from gearshift.types.routes import Route

TaskInput = str | Sequence[str | Image]
_NO_BUDGET = Budget()
_NO_HOST = Host()


FLEX_SECONDS = 1_200
"""The time that a run must have left to take the flex lane, whose queue may last 15 minutes."""


@dataclass(frozen=True, slots=True)
class BulkTerms:
    spend: SpendTracker
    """The whole map's."""
    flex: bool
    started: Callable[[], None] = lambda: None
    """Called when the run's clock starts."""


class RunOptions(TypedDict, total=False):
    """The options of `Orchestrator.run` and its siblings, apart from `output`."""

    budget: Budget | None
    check: CheckFunction | None
    plan: Plan | bool | Literal["auto"]
    route: Route | str | None
    history: Sequence[Message] | None
    deps: Any
    allow: Allow | None
    run_id: str | None
    journal: Journal | None


@dataclass(frozen=True, slots=True, kw_only=True)
class RunRequest:
    task: Message
    output: OutputType
    budget: Budget
    check: Check | None
    plan: Plan | bool | Literal["auto"]
    route: Route | None
    history: tuple[Message, ...]
    deps: Any
    allow: Allow | None
    run_id: str
    host: Host = _NO_HOST
    journal: Journal | None = None
    bulk: BulkTerms | None = None

    @classmethod
    def of(cls, config: AgentConfig, task: TaskInput, output: Any, options: RunOptions) -> RunRequest:
        if stray := options.keys() - RunOptions.__annotations__.keys():
            raise ConfigError(unknown("option", stray.pop(), ["output", *RunOptions.__annotations__]))
        budget, check, route = options.get("budget"), options.get("check"), options.get("route")
        plan, allow, run_id = options.get("plan", "auto"), options.get("allow"), options.get("run_id")
        if budget is not None and not isinstance(budget, Budget):
            raise ConfigError(f"budget is {budget!r}. Give a Budget, such as Budget(seconds=10).")
        if isinstance(plan, Plan):
            for step in plan.steps:
                vet(step, config)
        elif not isinstance(plan, bool) and plan != "auto":
            raise ConfigError(f"plan is {plan!r}. Give 'auto', True, False or a Plan.")
        if allow is not None and (not callable(allow) or is_async(allow)):
            raise ConfigError(
                "allow must be a plain function, not an async one, that takes a Model and returns a bool."
            )
        if run_id is not None and not (isinstance(run_id, str) and run_id):
            raise ConfigError(f"run_id is {run_id!r}. Give some text, or leave it out.")
        journal = options.get("journal", config.journal if run_id else None)
        if journal is not None and not all(hasattr(journal, name) for name in ("open", "append", "close")):
            raise ConfigError(f"journal is {journal!r}. Give a Journal, which has open, append and close.")
        if journal is not None and run_id is None:
            raise ConfigError("A journal keeps a run under its id. Give a run_id too.")
        return cls(
            task=task_message(task, config.limits.task),
            output=output_type(output),
            budget=budget or _NO_BUDGET,
            check=None if check is None else Check.of(check).given({}),
            plan=plan,
            route=None if route is None else config.route(route),
            history=history_of(options.get("history") or ()),
            deps=options.get("deps"),
            allow=allow,
            run_id=run_id or urandom(8).hex(),
            journal=journal,
        )


def task_message(task: TaskInput, limit: int) -> Message:
    parts = task if isinstance(task, list | tuple) else [task]
    for part in parts:
        if not isinstance(part, str | Image):
            raise ConfigError(f"The task holds a {type(part).__name__}. Give text, or a list of text and Images.")
    text = "\n\n".join(part for part in parts if isinstance(part, str))
    images = tuple(part for part in parts if isinstance(part, Image))
    if len(text) > limit:
        raise ConfigError(f"The task is over {limit:,} characters. Shorten it, or raise Limits.task.")
    if not text.strip() and not images:
        raise ConfigError("The task is empty. Say what should be done.")
    return Message("user", text, images)


def history_of(history: Sequence[Message]) -> tuple[Message, ...]:
    if not isinstance(history, list | tuple) or not all(isinstance(message, Message) for message in history):
        raise ConfigError("history must be a list of Messages, such as an earlier result.messages.")
    return tuple(history)
