"""Finds the tools, checks and specialists that a step names, before it runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from gearshift._util.validation import require_choice
from gearshift.errors import ConfigError, PlanError, ToolError
from gearshift.types.checks import Check
from gearshift.types.output import output_type
from gearshift.types.plan import Step
from gearshift.types.references import mentions
from gearshift.types.tool import Tool, Toolset, toolset

if TYPE_CHECKING:
    from gearshift.runtime.config import Setup


def vet(step: Step, setup: Setup) -> None:
    """Raise `PlanError` if the step cannot run. Arguments that hold references are judged once those are filled in."""
    try:
        output_type(step.output)
        tools_of(step.tools or (), setup)
        if step.route is not None:
            setup.route(step.route)
        if step.specialist is not None:
            require_choice("specialist", step.specialist, setup.specialists)
        if (check := check_of(step, setup)) and not any(mentions(step.check_args)):
            check.given(step.check_args)
        for tool in tools_of([step.tool], setup).values() if step.tool is not None else ():
            if not any(mentions(step.args)):
                tool.signature.validate(step.args)
    except (ConfigError, ToolError) as error:
        raise PlanError(f"Step {step.id!r}: {error}") from None


def tools_of(entries: Iterable[str | Callable[..., Any]], setup: Setup) -> Toolset:
    return toolset(_tool(entry, setup) for entry in entries)


def _tool(entry: str | Callable[..., Any], setup: Setup) -> Tool[..., Any] | Callable[..., Any]:
    if callable(entry):
        return entry
    require_choice("tool", entry, setup.tools)
    return setup.tools[entry]


def check_of(step: Step, setup: Setup) -> Check | None:
    if step.check is None:
        return None
    if callable(step.check):
        return Check.of(step.check)
    require_choice("check", step.check, setup.checks)
    return setup.checks[step.check]
