"""What an orchestrator was given, checked once and shared by all its runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gearshift._util.validation import require_choice
from gearshift.errors import ConfigError
from gearshift.forecast.stats import ModelStats
from gearshift.runtime.hooks import Hooks
from gearshift.runtime.policy import LoadedPolicy
from gearshift.telemetry.export import Exporters
from gearshift.types.budget import Limits
from gearshift.types.checks import Check
from gearshift.types.journal import Journal
from gearshift.types.model import TIERS
from gearshift.types.per_run import TextFunction
from gearshift.types.routes import Route, as_route, lookaheads
from gearshift.types.specialist import Specialist
from gearshift.types.tool import Toolset, toolset
from gearshift.types.workspace import Forkable


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentConfig:
    """An orchestrator's settings, and what it has learned. A run with tools or instructions of its own has a copy."""

    tools: Toolset
    """The workspace's tools too."""
    instructions: str
    instructions_function: TextFunction | None = None
    specialists: Mapping[str, Specialist]
    specialist_tools: Mapping[str, Toolset]
    checks: Mapping[str, Check]
    guard: Check | None
    handoffs: Toolset
    """By a specialist's name, the tool that passes the conversation to it."""
    workspace: Forkable | None
    policy: LoadedPolicy
    limits: Limits
    approve: Callable[..., Any] | None
    mask_errors: bool
    hooks: Hooks
    exporters: Exporters
    stats: ModelStats
    state: Path | None = None
    journal: Journal | None = None
    """Keeps the runs that are given a `run_id`."""

    def __post_init__(self) -> None:
        for tools in (self.tools, *self.specialist_tools.values()) if self.handoffs else ():
            toolset([*tools.values(), *self.handoffs.values()])  # which refuses a name that is taken

    def with_tools(self, added: Toolset) -> AgentConfig:
        return replace(self, tools=toolset([*self.tools.values(), *added.values()])) if added else self

    def same_agent(self, other: AgentConfig) -> bool:
        return self.stats is other.stats

    def masked(self, error: BaseException) -> str:
        """What may be told of an error in the user's code: its type and, unless errors are masked, its text."""
        return type(error).__name__ if self.mask_errors else f"{type(error).__name__}: {error}"

    def route(self, route: Route | str) -> Route:
        """The route in full, once every name in it is known to exist."""
        route = as_route(route)
        for name in (*route.tiers(), *lookaheads(route)):
            if name not in TIERS and name not in self.specialists:
                require_choice("tier", name, [*TIERS, *self.specialists])
        return route


def specialist_toolsets(specialists: Mapping[str, Specialist]) -> dict[str, Toolset]:
    """The tools of those specialists that have their own."""
    for name, specialist in specialists.items():
        if not isinstance(specialist, Specialist):
            raise ConfigError(f"specialists[{name!r}] must be a Specialist, such as Specialist('Reviews SQL').")
        if name in (*TIERS, "ensemble"):
            raise ConfigError(f"A specialist cannot be named {name!r}, which names a route. Rename it.")
    return {name: toolset(each.tools) for name, each in specialists.items() if each.tools is not None}
