"""The check, before a step runs, that the tools, checks and specialists that it names exist."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from gearshift._util.validation import require_choice
from gearshift.errors import ConfigError, PlanError, ToolError
from gearshift.runtime.config import AgentConfig
from gearshift.types.checks import Check
from gearshift.types.output import OutputType, output_type
from gearshift.types.plan import Step
from gearshift.types.references import mentions
from gearshift.types.tool import Tool, Toolset, toolset


def vet(step: Step, config: AgentConfig) -> None:
    """Raise `PlanError` if the step cannot run. Arguments that hold references are judged once those are filled in."""
    try:
        output_of(step)
        tools_of(step.tools or (), config)
        if step.route is not None:
            config.route(step.route)
        if step.specialist is not None:
            require_choice("specialist", step.specialist, config.specialists)
        if (check := check_of(step, config)) and not any(mentions(step.check_args)):
            check.given(step.check_args)
        for tool in tools_of([step.tool], config).values() if step.tool is not None else ():
            if not any(mentions(step.args)):
                tool.signature.validate(step.args)
    except (ConfigError, ToolError) as error:
        raise PlanError(f"Step {step.id!r}: {error}") from None


def output_of(step: Step) -> OutputType:
    if not isinstance(step.output, Mapping):
        return output_type(step.output)
    from gearshift.types.step_schema import step_output  # jsonschema is slow to import

    return step_output(step.output)


def tools_of(entries: Iterable[str | Callable[..., Any]], config: AgentConfig) -> Toolset:
    return toolset(_tool(entry, config) for entry in entries)


def _tool(entry: str | Callable[..., Any], config: AgentConfig) -> Tool[..., Any] | Callable[..., Any]:
    if callable(entry):
        return entry
    require_choice("tool", entry, config.tools)
    return config.tools[entry]


def check_of(step: Step, config: AgentConfig) -> Check | None:
    if step.check is None:
        return None
    if callable(step.check):
        return Check.of(step.check)
    require_choice("check", step.check, config.checks)
    return config.checks[step.check]
