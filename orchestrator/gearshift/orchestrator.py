"""`Orchestrator`: the agent that users make, and every way to start a run."""

from __future__ import annotations

from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, overload

from gearshift._util import registry
from gearshift.bulk.results import Results
from gearshift.engine.agent_tool import agent_tool
from gearshift.engine.blocking import block_on
from gearshift.engine.engine import Engine
from gearshift.engine.stream import RunStream
from gearshift.engine.turn_request import Messages, TurnOptions, turn_request
from gearshift.errors import ConfigError
from gearshift.forecast.stats import ModelStats
from gearshift.models.pool import ModelPool
from gearshift.planning.steps import whole_task
from gearshift.prompts import paragraphs
from gearshift.routing.context import Position
from gearshift.routing.router import decide
from gearshift.runtime.config import AgentConfig, specialist_toolsets
from gearshift.runtime.handoffs import handoff_tools
from gearshift.runtime.hooks import Hooks
from gearshift.runtime.policy import LoadedPolicy
from gearshift.runtime.request import ResumeOptions, Resumption, RunOptions, RunRequest, TaskInput
from gearshift.telemetry.export import Exporter, Exporters
from gearshift.types.approval import ApprovalRequest, Approvals
from gearshift.types.budget import Limits
from gearshift.types.checks import Check, CheckFunction, guard_of
from gearshift.types.conversation import ConversationOptions
from gearshift.types.model import Tier
from gearshift.types.per_run import Instructions, instructions_of
from gearshift.types.policy import Decision, Policy, PolicyFunction
from gearshift.types.result import Result
from gearshift.types.specialist import Specialist
from gearshift.types.task import Task
from gearshift.types.tool import Tool, toolset
from gearshift.types.workspace import Forkable

if TYPE_CHECKING:
    from gearshift.bulk.runner import MapOptions
    from gearshift.conversation.chat import Conversation

T = TypeVar("T")
_Tasks = Iterable[TaskInput | Task] | AsyncIterable[TaskInput | Task]


class Orchestrator:
    """An agent that plans tasks, routes each step to the models that suit it, and runs tools, for many runs at once.

    `async with agent:` warms it up and closes it. Without that, the first run warms up before its clock starts.

    Args:
        fast: The quick model: an id, a `Model`, or a list in order of preference. A missing tier borrows the nearest.
        standard: The model that is trusted with hard work, in the same forms.
        planner: The model that writes plans, in the same forms.
        preset: Fills the tiers that are not given: a provider's name, "local", "local-tiny" or "auto".
        tools: Functions that the models may call.
        instructions: The system prompt, or a function of `Context` that gives it when a run starts.
        specialists: Models set up for one kind of work, by name.
        checks: Checks that the planner may attach to steps, by name.
        guard: Judges each task beside its first call, returning a bool or a `Verdict`. Nothing escapes a refusal.
        workspace: Files to work on. Runs edit forks of it, and change it only when they end ok.
        policy: Chooses routes: a `Policy`, a function, a registered name or "module:attribute".
        limits: Bounds on turns, steps, tries and sizes.
        approve: Allows, refuses or pauses at each call of a tool marked `approval=True`.
        exporters: Functions that are given each run's `Trace` when it ends, in a background thread.
        hooks: Objects whose `model_call(call, next)` and `tool_call(call, next)` wrap each call, the first outermost.
        mask_errors: Tell models only the type of what a tool, check or approver raised. A `ToolError` keeps its text.
        state: A folder for what is learned and journalled. Without it nothing is written to disk.
    """

    def __init__(
        self,
        *,
        fast: Tier | None = None,
        standard: Tier | None = None,
        planner: Tier | None = None,
        preset: str | None = None,
        tools: Iterable[Callable[..., Any]] = (),
        instructions: Instructions = "",
        specialists: Mapping[str, Specialist] | None = None,
        checks: Mapping[str, CheckFunction] | None = None,
        guard: CheckFunction | None = None,
        workspace: Forkable | None = None,
        policy: Policy | PolicyFunction | str = "adaptive",
        limits: Limits | None = None,
        approve: Callable[[ApprovalRequest], Any] | None = None,
        state: str | PathLike[str] | None = None,
        exporters: Iterable[Exporter] = (),
        hooks: Iterable[object] = (),
        mask_errors: bool = False,
    ) -> None:
        for name, value, kind in (
            ("specialists", specialists, Mapping),
            ("checks", checks, Mapping),
            ("limits", limits, Limits),
        ):
            if value is not None and not isinstance(value, kind):
                raise ConfigError(f"{name} must be a {kind.__name__}, not a {type(value).__name__}.")
        if workspace is not None and not hasattr(workspace, "fork"):
            raise ConfigError("workspace must be a workspace, such as gearshift_adapters.coding.Workspace(folder).")
        if state is not None and not (isinstance(state, str | PathLike) and state):
            raise ConfigError(f"state is {state!r}. Give the path of a folder, or leave it out.")
        specialists, instructions = dict(specialists or {}), instructions_of(instructions)
        text, function = (instructions, None) if isinstance(instructions, str) else ("", instructions)
        config = AgentConfig(
            tools=toolset([*toolset(tools).values(), *(workspace.tools if workspace is not None else ())]),
            instructions=paragraphs(text, getattr(workspace, "instructions", None)),
            instructions_function=function,
            specialists=specialists,
            specialist_tools=specialist_toolsets(specialists),
            checks={name: Check.of(function, name) for name, function in (checks or {}).items()},
            guard=guard_of(guard),
            handoffs=handoff_tools(specialists),
            workspace=workspace,
            policy=LoadedPolicy(policy),
            limits=limits or Limits(),
            approve=approve,
            mask_errors=mask_errors,
            hooks=Hooks.of(hooks).around(Hooks.of(getattr(workspace, "hooks", ()))),
            exporters=Exporters(exporters),
            stats=ModelStats(None if state is None else registry.find("adapter", "learning")(state)),
            state=None if state is None else Path(state).expanduser().absolute(),
            journal=None if state is None else registry.find("adapter", "journal")(state),
        )
        tiers = {"fast": fast, "standard": standard, "planner": planner}
        pool = ModelPool(tiers, preset, {name: each.model for name, each in specialists.items()})
        self._engine = Engine(config, pool)

    async def __aenter__(self) -> Self:
        await self._engine.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._engine.aclose()

    @overload
    async def run(self, task: TaskInput, **options: Unpack[RunOptions]) -> Result[str]: ...
    @overload
    async def run(self, task: TaskInput, *, output: type[T], **options: Unpack[RunOptions]) -> Result[T]: ...
    @overload
    async def run(self, task: TaskInput, *, output: Any, **options: Unpack[RunOptions]) -> Result[Any]: ...
    async def run(self, task: TaskInput, *, output: Any = str, **options: Unpack[RunOptions]) -> Result[Any]:
        """Do a task, and return the most reliable answer that its budget allows.

        Args:
            task: Text, or a list of text, `Image`s and `Document`s.
            output: The answer's type: any that pydantic validates.
            budget: The deadline, money and accepted risk.
            check: Judges the final answer, returning a bool or a `Verdict`.
            guard: Judges the task, as the orchestrator's own guard does. Both must pass.
            plan: "auto" plans when that is worth it; or True, False, or a `Plan` of your own.
            route: Pins the route of every model step.
            history: An earlier `result.messages`.
            deps: Anything, for tools, checks and policies to use.
            instructions: Added to the orchestrator's for this run: text, or a function of `Context`.
            tools: Added to the orchestrator's for this run.
            allow: Says which models this run may call.
            run_id: Names the run in logs, traces and feedback. With `state`, the same call then resumes it.
            journal: Keeps this run in place of the journal in `state`. None keeps no journal.
            parent: In a thread of your own: the `Context` of the run that this one is part of.

        Raises:
            GearshiftError: An argument is wrong, or no model could serve the run; then `.result` holds what was done.
        """
        return await self._engine.run(RunRequest.of(self._engine.config, task, output, options))

    @overload
    def run_sync(self, task: TaskInput, **options: Unpack[RunOptions]) -> Result[str]: ...
    @overload
    def run_sync(self, task: TaskInput, *, output: type[T], **options: Unpack[RunOptions]) -> Result[T]: ...
    @overload
    def run_sync(self, task: TaskInput, *, output: Any, **options: Unpack[RunOptions]) -> Result[Any]: ...
    def run_sync(self, task: TaskInput, *, output: Any = str, **options: Unpack[RunOptions]) -> Result[Any]:
        """`run` for synchronous code. It works in notebooks too."""
        request = RunRequest.of(self._engine.config, task, output, options)
        return block_on(lambda: self._engine.run(request), request.parent)

    @overload
    def stream(self, task: TaskInput, **options: Unpack[RunOptions]) -> RunStream[str]: ...
    @overload
    def stream(self, task: TaskInput, *, output: type[T], **options: Unpack[RunOptions]) -> RunStream[T]: ...
    @overload
    def stream(self, task: TaskInput, *, output: Any, **options: Unpack[RunOptions]) -> RunStream[Any]: ...
    def stream(self, task: TaskInput, *, output: Any = str, **options: Unpack[RunOptions]) -> RunStream[Any]:
        """`run` with its events: `async with agent.stream(task) as run: async for event in run: ...`."""
        request = RunRequest.of(self._engine.config, task, output, options)
        return RunStream(self._engine, request)

    @overload
    async def resume(
        self, run_id: str, approvals: Approvals | None = None, **options: Unpack[ResumeOptions]
    ) -> Result[str]: ...
    @overload
    async def resume(
        self, run_id: str, approvals: Approvals | None = None, *, output: type[T], **options: Unpack[ResumeOptions]
    ) -> Result[T]: ...
    @overload
    async def resume(
        self, run_id: str, approvals: Approvals | None = None, *, output: Any, **options: Unpack[ResumeOptions]
    ) -> Result[Any]: ...
    async def resume(
        self, run_id: str, approvals: Approvals | None = None, *, output: Any = str, **options: Unpack[ResumeOptions]
    ) -> Result[Any]:
        """Go on with a run that paused or was cut off, in this process or another.

        The journal has its task, history, plan, route, budget and instructions; the last four may be given anew.
        `deps`, `output`, `check`, `tools` and `allow` are code, and are passed as they were to `run`.

        Args:
            run_id: The id that the run was started with.
            approvals: By `call_id`: True to allow a waiting call, or a reason to refuse it. The others wait on.
            output: The answer's type.

        Raises:
            ConfigError: There is no such run or call, the run is in progress, or code that it had is left out.
        """
        return await self._engine.run(Resumption.of(self._engine.config, run_id, approvals, output, options))

    @overload
    def resume_sync(
        self, run_id: str, approvals: Approvals | None = None, **options: Unpack[ResumeOptions]
    ) -> Result[str]: ...
    @overload
    def resume_sync(
        self, run_id: str, approvals: Approvals | None = None, *, output: type[T], **options: Unpack[ResumeOptions]
    ) -> Result[T]: ...
    @overload
    def resume_sync(
        self, run_id: str, approvals: Approvals | None = None, *, output: Any, **options: Unpack[ResumeOptions]
    ) -> Result[Any]: ...
    def resume_sync(
        self, run_id: str, approvals: Approvals | None = None, *, output: Any = str, **options: Unpack[ResumeOptions]
    ) -> Result[Any]:
        """`resume` for synchronous code."""
        resumption = Resumption.of(self._engine.config, run_id, approvals, output, options)
        return block_on(lambda: self._engine.run(resumption), resumption.parent)

    @overload
    def resume_stream(
        self, run_id: str, approvals: Approvals | None = None, **options: Unpack[ResumeOptions]
    ) -> RunStream[str]: ...
    @overload
    def resume_stream(
        self, run_id: str, approvals: Approvals | None = None, *, output: type[T], **options: Unpack[ResumeOptions]
    ) -> RunStream[T]: ...
    @overload
    def resume_stream(
        self, run_id: str, approvals: Approvals | None = None, *, output: Any, **options: Unpack[ResumeOptions]
    ) -> RunStream[Any]: ...
    def resume_stream(
        self, run_id: str, approvals: Approvals | None = None, *, output: Any = str, **options: Unpack[ResumeOptions]
    ) -> RunStream[Any]:
        """`resume` with its events, which begin again from the run's start."""
        return RunStream(self._engine, Resumption.of(self._engine.config, run_id, approvals, output, options))

    @overload
    async def complete(self, messages: Messages, **options: Unpack[TurnOptions]) -> Result[str]: ...
    @overload
    async def complete(self, messages: Messages, *, output: type[T], **options: Unpack[TurnOptions]) -> Result[T]: ...
    @overload
    async def complete(self, messages: Messages, *, output: Any, **options: Unpack[TurnOptions]) -> Result[Any]: ...
    async def complete(self, messages: Messages, *, output: Any = str, **options: Unpack[TurnOptions]) -> Result[Any]:
        """Route one turn of a loop that you run. Its answer is in `output`, or its tool calls in `calls`, unrun.

        `budget`, `guard`, `route`, `deps`, `instructions`, `allow` and `run_id` are as in `run`. Nothing is journalled.
        `max_tokens`, `stop`, `parallel_tool_calls` and the sampling options are those of OpenAI's chat API.

        Args:
            messages: `Message`s or OpenAI's dicts. To go on, give `result.messages` and a tool message for each call.
            output: The answer's type, or the JSON schema of an object.
            tools: Functions or OpenAI's declarations, in place of the orchestrator's tools.
            tool_choice: "auto", "none", "required", or the name of the tool that must be called.
            check: Judges the answer or, in a turn that calls tools, the list of `ToolCall`s.
            on_event: Is given each event as it happens, such as a `TextDelta`.
        """
        request = turn_request(self._engine.config, messages, output, options)
        return await self._engine.run(request, options.get("on_event"))

    def conversation(self, **options: Unpack[ConversationOptions]) -> Conversation:
        """A live dialogue: `async with agent.conversation() as chat`, then `chat.say(text)` for each turn.

        Args:
            budget: Each turn's. Its `first_token` is half a second unless stated.
            deps: Anything, for tools and policies to use.
            replies: Answers that need no model: from an utterance, or a tuple of them, to text or a `PreparedReply`.
            history: An earlier `chat.save()`, or a list of messages.
            route: Pins the route of every turn, but not of background work.
            allow: Says which models the conversation may call.
            instructions: Added to the orchestrator's for this conversation: text, or a function of `Context`.
            tools: Added to the orchestrator's for this conversation.
            usd: The most that the whole conversation may spend.
            acknowledgement: Said when a turn begins with a slow tool call. None says nothing.
            filler: Said after each long silence in a turn. The texts of a list are said in rotation.
            filler_seconds: The length of that silence; 2.5 by default.
            thinking: The budget of each piece of background work, or False to hand none over.
        """
        from gearshift.conversation.chat import Conversation

        return Conversation(self._engine, options)

    async def explain(self, task: TaskInput, *, output: Any = str, **options: Unpack[RunOptions]) -> Decision:
        """The route that the task would take as one step, and why. No model is called."""
        request = RunRequest.of(self._engine.config, task, output, options)
        preview = await self._engine.preview(request)
        await preview.run.read_instructions()
        await preview.models.read_keys()
        decision, *_ = await decide(whole_task(preview).ctx, Position())
        return decision

    @overload
    def map(self, tasks: _Tasks, **options: Unpack[MapOptions]) -> Results[str]: ...
    @overload
    def map(self, tasks: _Tasks, *, output: type[T], **options: Unpack[MapOptions]) -> Results[T]: ...
    @overload
    def map(self, tasks: _Tasks, *, output: Any, **options: Unpack[MapOptions]) -> Results[Any]: ...
    def map(
        self,
        tasks: _Tasks,
        *,
        output: Any = str,
        usd: float | None = None,
        job_usd: float | None = None,
        retry_failed: bool = False,
        concurrency: int | None = None,
        flex: bool = True,
        **options: Unpack[RunOptions],
    ) -> Results[Any]:
        """Do many tasks: `async with agent.map(tasks) as results: async for result in results: ...`.

        Tasks are read only as the models have room, and give way to interactive runs. Results come as they finish,
        each with its `task_id`; a task that fails gives a result too. The options of `run` apply to each task, and
        `run_id` is put before each task's id. An outage pauses the job, and a refused key stops it with a `ModelError`.

        Args:
            tasks: Tasks as `run` takes them, or `Task`s.
            output: Each answer's type.
            usd: The most that this pass over the tasks may spend. Those left over end as "limit".
            job_usd: The most that all passes with this `run_id` may spend, whether they end or are killed.
            retry_failed: Start afresh the tasks that the journal holds as failed.
            concurrency: The most tasks at once. By default, enough to keep the models busy.
            flex: Whether to use a model's slower, cheaper lane when the deadline allows.
        """
        from gearshift.bulk.runner import LocalRunner

        runner = LocalRunner(
            self._engine,
            output,
            options,
            usd=usd,
            job_usd=job_usd,
            retry_failed=retry_failed,
            concurrency=concurrency,
            flex=flex,
        )
        return Results(tasks, runner, options.get("run_id"))

    def as_tool(
        self, name: str, description: str, *, output: Any = str, **options: Unpack[RunOptions]
    ) -> Tool[..., Any]:
        """This agent as a tool of another's, with the one parameter `task`. The options of `run` apply to each call.

        Its runs get the caller's `deps`, and belong to the caller's budget, trace and journal. If one pauses, so does
        the caller.
        """
        return agent_tool(self._engine, name, description, output, options)

    def feedback(self, run_id: str, *, correct: bool) -> None:
        """Teach the router whether the answer that a run returned was right. Only the first word on a run counts."""
        self._engine.feedback(run_id, correct=correct)
