"""An orchestrator as a tool of another's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gearshift._util.validation import require_options
from gearshift.engine.engine import Engine
from gearshift.errors import ConfigError, GearshiftError, ModelError, ToolError
from gearshift.prompts import paragraphs
from gearshift.runtime.nesting import current_caller
from gearshift.runtime.request import RunOptions, RunRequest
from gearshift.runtime.step import effects_notice
from gearshift.runtime.tool_call import CallPaused, Resumable, ToolExecution
from gearshift.types.model import Allow, Model
from gearshift.types.result import Result
from gearshift.types.tool import Tool, tool

_OPTIONS = [name for name in RunOptions.__annotations__ if name not in ("run_id", "journal", "parent")]


def agent_tool(engine: Engine, name: str, description: str, output: Any, options: RunOptions) -> Tool[..., Any]:
    """The tool behind `Orchestrator.as_tool`. It is read-only if the agent can have no effects."""
    if not (isinstance(name, str) and isinstance(description, str) and description.strip()):
        raise ConfigError("as_tool takes a name, and a description that tells the model when to use this agent.")
    require_options(options, _OPTIONS, "output")
    sample = RunRequest.of(engine.config, "any task", output, options)
    function = _AgentCall(engine, output, {**options, "tools": list(sample.tools.values())})
    return tool(function, name=name, description=description, read_only=sample.only_reads(engine.config))


class _AgentCall(Resumable):
    """The function of the tool: one run for each call."""

    def __init__(self, engine: Engine, output: Any, options: RunOptions) -> None:
        self._engine = engine
        self._output = output
        self._options = options

    async def __call__(self, task: str) -> Any:
        """Do a task.

        Args:
            task: The whole task, with every detail that it needs. The agent sees nothing else.
        """
        try:
            request = RunRequest.of(self._engine.config, task, self._output, self._options)
        except ConfigError as error:
            raise ToolError(str(error)) from None
        call = caller.call if (caller := current_caller.get()) else None
        try:
            result = await self._engine.run(self._within(call, request) if call else request)
        except GearshiftError as error:
            if call and call.resumable and not isinstance(error, ModelError):
                call.undecided = error  # told to the model, it would end the call for good, and lose its approvals
            if error.result and any(each.status != "not_started" for each in error.result.effects):
                raise _failure(error.result, f"raised {type(error).__name__}.") from error
            raise
        if call and result.pending:
            waiting = [
                replace(each, call_id=f"{call.id}/{each.call_id}", step_id=call.step.step_id) for each in result.pending
            ]
            raise CallPaused(waiting, begun=effects_notice(result.effects) is not None)
        if result.status != "ok":
            raise _failure(result, f"ended as {result.status}: {result.reason}")
        return result.output

    def _within(self, call: ToolExecution, request: RunRequest) -> RunRequest:
        """The request as part of `call`, with the caller's `deps` and `allow` and, if it has effects, its journal."""
        run, outer = call.step.run, call.step.run.request
        journal, approvals = run.checkpoints.nested(call) if call.resumable else (None, {})
        return replace(
            request,
            run_id=f"{outer.run_id}/{call.id}",
            deps=self._options.get("deps", outer.deps),
            allow=_both(request.allow, outer.allow),
            journal=journal,
            approvals=approvals,
        )


def _both(one: Allow | None, other: Allow | None) -> Callable[[Model], bool] | None:
    return (lambda model: one(model) and other(model)) if one and other else one or other


def _failure(result: Result[Any], how: str) -> ToolError:
    """The error for the calling model, which lists what has been done so that it is not done again."""
    uncertain = any(each.status == "unknown" and not each.discarded for each in result.effects)
    return ToolError(paragraphs(f"The agent {how}", effects_notice(result.effects)), uncertain=uncertain)
