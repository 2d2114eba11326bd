"""The arguments of one run, checked before anything is spent."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import urandom
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from gearshift._util.threads import is_async
from gearshift._util.validation import require_options, unknown
from gearshift.errors import ConfigError
from gearshift.models.spending import SpendTracker
from gearshift.runtime.config import AgentConfig
from gearshift.runtime.hooks import Hooks
from gearshift.runtime.turn import TurnTerms
from gearshift.runtime.vetting import vet
from gearshift.types.approval import Approvals, approvals_of
from gearshift.types.budget import Budget, require_budget
from gearshift.types.checks import Check, CheckFunction, guard_of
from gearshift.types.context import Context
from gearshift.types.document import Document
from gearshift.types.journal import Journal
from gearshift.types.messages import ROLES, Attachment, Message
from gearshift.types.model import Allow
from gearshift.types.output import OutputType, output_type
from gearshift.types.per_run import Instructions, instructions_of
from gearshift.types.plan import Plan
from gearshift.types.routes import Route
from gearshift.types.tool import Toolset, toolset

if TYPE_CHECKING:
    from gearshift.runtime.run import Run

TaskInput = str | Sequence[str | Attachment]
_NO_BUDGET = Budget()


@dataclass(frozen=True, slots=True)
class BulkTerms:
    """What sets a run of a map apart from an interactive one."""

    flex: bool


class RunOptions(TypedDict, total=False):
    """The options of `Orchestrator.run` and its siblings, apart from `output`."""

    budget: Budget | None
    check: CheckFunction | None
    guard: CheckFunction | None
    plan: Plan | bool | Literal["auto"]
    route: Route | str | None
    history: Sequence[Message] | None
    deps: Any
    instructions: Instructions | None
    tools: Iterable[Callable[..., Any]] | None
    allow: Allow | None
    run_id: str | None
    journal: Journal | None
    parent: Context[Any] | None


class ResumeOptions(TypedDict, total=False):
    """The options of `Orchestrator.resume` and its siblings, apart from `approvals` and `output`."""

    deps: Any
    check: CheckFunction | None
    guard: CheckFunction | None
    tools: Iterable[Callable[..., Any]] | None
    allow: Allow | None
    budget: Budget | None
    plan: Plan | bool | Literal["auto"]
    route: Route | str | None
    instructions: Instructions | None
    journal: Journal | None
    parent: Context[Any] | None


@dataclass(frozen=True, slots=True)
class Resumption:
    """A request to go on with a run. The rest of its `RunRequest` is in the journal."""

    run_id: str
    journal: Journal
    approvals: Approvals
    output: Any
    options: ResumeOptions
    budget: Budget
    """Bounds the wait for the journal, which holds the run's own."""
    parent: Context[Any] | None

    @classmethod
    def of(
        cls, config: AgentConfig, run_id: str, approvals: Approvals | None, output: Any, options: ResumeOptions
    ) -> Resumption:
        require_options(options, ResumeOptions.__annotations__, "approvals", "output")
        options = {**options, "tools": list(toolset(options.get("tools") or ()).values())}
        trial: Any = {**options, "run_id": run_id or ""}
        request = RunRequest.of(config, "any task", output, trial)
        if request.journal is None:
            raise ConfigError("There is no journal to resume from. Give the orchestrator the run's state folder.")
        return cls(run_id, request.journal, approvals_of(approvals), output, options, request.budget, request.parent)


@dataclass(frozen=True, slots=True, kw_only=True)
class RunRequest:
    """What one run is asked to do. The fields after `journal` are for `resume`, conversations and maps to set."""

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
    instructions: Instructions = ""
    tools: Toolset = field(default_factory=dict)
    """These and the instructions are added to the orchestrator's own."""
    guard: Check | None = None
    parent: Context[Any] | None = None
    journal: Journal | None = None
    approvals: Approvals = field(default_factory=dict)
    """Answers for the calls that it paused at."""
    bulk: BulkTerms | None = None
    turn: TurnTerms | None = None
    """Set when it is a single turn, whose tool calls go back to the caller."""
    spend: SpendTracker | None = None
    """The money of the whole map or conversation."""
    deps_digest: str | None = None
    """Set where `deps` are part of what tells this run from another with the same id."""
    hooks: Hooks | None = None
    on_start: Callable[[Run], None] | None = None
    provisional: bool = False
    """The run may not be wanted. Until `Run.confirm` it only reads and writes text, and its clock stands still."""
    guidance: str = ""
    """Our own words for the system prompt, which follow everybody's instructions."""
    uses_tools: bool = True
    builtin_tools: Toolset = field(default_factory=dict)
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """Added to the run's span."""

    @classmethod
    def of(cls, config: AgentConfig, task: TaskInput, output: Any, options: RunOptions) -> RunRequest:
        require_options(options, RunOptions.__annotations__, "output")
        budget, check, route = options.get("budget"), options.get("check"), options.get("route")
        plan, allow, run_id = options.get("plan", "auto"), options.get("allow"), options.get("run_id")
        require_budget(budget)
        tools = toolset(options.get("tools") or ())
        config = config.with_tools(tools)
        if isinstance(plan, Plan):
            for step in plan.steps:
                vet(step, config)
        elif not isinstance(plan, bool) and plan != "auto":
            raise ConfigError(f"plan is {plan!r}. Give 'auto', True, False or a Plan.")
        if allow is not None and (not callable(allow) or is_async(allow)):
            raise ConfigError(
                "allow must be a plain function, not an async one, that takes a Model and returns a bool."
            )
        if (parent := options.get("parent")) is not None and not isinstance(parent, Context):
            raise ConfigError(f"parent is a {type(parent).__name__}. Give the Context of a tool, check or guard.")
        name = run_id_of(run_id)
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
            run_id=name,
            instructions=instructions_of(options.get("instructions")),
            tools=tools,
            guard=guard_of(options.get("guard")),
            parent=parent,
            journal=journal,
        )

    def only_reads(self, config: AgentConfig) -> bool:
        """Whether the run can neither have an effect nor ask for an approval. A `Plan` may bring tools of its own."""
        toolsets = config.tools, self.tools, *config.specialist_tools.values()
        harmless = all(each.read_only and not each.approval for tools in toolsets for each in tools.values())
        return harmless and not isinstance(self.plan, Plan)


def run_id_of(given: str | None) -> str:
    if given is not None and not (isinstance(given, str) and given):
        raise ConfigError(f"run_id is {given!r}. Give some text, or leave it out.")
    return given or urandom(8).hex()


def task_message(task: TaskInput, limit: int) -> Message:
    parts = task if isinstance(task, list | tuple) else [task]
    for part in parts:
        if not isinstance(part, str | Attachment):
            raise ConfigError(f"The task holds a {type(part).__name__}. Give text, Images and Documents.")
    parts = [part.text or part if isinstance(part, Document) else part for part in parts]
    text = "\n\n".join(part for part in parts if isinstance(part, str))
    attached = [part for part in parts if isinstance(part, Attachment)]
    if len(text) > limit:
        raise ConfigError(f"The task is over {limit:,} characters. Shorten it, or raise Limits.task.")
    if not text.strip() and not attached:
        raise ConfigError("The task is empty. Say what should be done.")
    return Message("user", text).attach(attached)


def history_of(history: Sequence[Message]) -> tuple[Message, ...]:
    if not isinstance(history, list | tuple) or not all(isinstance(message, Message) for message in history):
        raise ConfigError("history must be a list of Messages, such as an earlier result.messages.")
    for message in history:
        if message.role not in ROLES:
            raise ConfigError(f"In history: {unknown('role', message.role, ROLES)}")
        if not isinstance(message.text, str):
            raise ConfigError(f"In history: a message's text is a {type(message.text).__name__}. Give a string.")
    return tuple(replace(each, documents=()).attach(each.documents) if each.documents else each for each in history)
