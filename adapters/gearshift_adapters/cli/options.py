"""The options that commands share. A command takes a group by naming it as a parameter's type."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from gearshift_adapters.cli.exits import until_exit
from gearshift_adapters.cli.user_code import import_from_here, load

if TYPE_CHECKING:
    from gearshift import Budget, Model, Orchestrator, Trace
    from gearshift.internal import RunOptions
    from gearshift_adapters.config import Config
    from gearshift_adapters.temporal import Client

Json = Annotated[bool, Option("--json", help="Print JSON on stdout instead of text.")]
State = Annotated[
    Path | None,
    Option(metavar="DIR", help="Holds what the router has learned, and recent traces. By default, your state folder."),
]

Pausing = Annotated[
    bool, Option("--pause", help="At a call that needs approval, wait for `gearshift resume` instead of refusing it.")
]
Temporal = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Send the work to the workers of this Temporal server: host:port[/queue]."),
]


def state_folder(given: Path | None) -> Path:
    import platformdirs

    return platformdirs.user_state_path("gearshift") if given is None else given.expanduser()


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """Which models work."""

    preset: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Fills the tiers not named: a provider, local, local-tiny or auto. With no model named it is auto: "
            "the first provider with a key in the environment, else local.",
        ),
    ] = None
    fast: Annotated[str | None, Option(metavar="MODEL", help="The fast model: provider/name or a .gguf file.")] = None
    standard: Annotated[str | None, Option(metavar="MODEL", help="The standard model.")] = None
    planner: Annotated[str | None, Option(metavar="MODEL", help="The model that writes plans.")] = None
    base_url: Annotated[
        str | None,
        Option(
            metavar="URL",
            help="An OpenAI-compatible server for the named models. Its key, if any, is read from GEARSHIFT_API_KEY.",
        ),
    ] = None

    config: Annotated[
        Path | None, Option(metavar="FILE", help="Settings in TOML. By default, config.toml in your config folder.")
    ] = None

    @cached_property
    def settings(self) -> Config:
        from gearshift_adapters.config import Config

        return Config.load(self.config)

    def models(self) -> dict[str, Any]:
        """The tiers and preset, as `Orchestrator` takes them. A preset or a server replaces all those of the file."""
        from gearshift import ConfigError

        named = {"fast": self.fast, "standard": self.standard, "planner": self.planner}
        tiers = {tier: self._model(name) for tier, name in named.items() if name is not None}
        if self.base_url is not None and not tiers:
            raise ConfigError("--base-url needs a model to ask for. Name one with --standard, --fast or --planner.")
        if self.preset is None and self.base_url is None:
            tiers = {key: value for key, value in self.settings.agent.items() if key in (*named, "preset")} | tiers
        return {"preset": "auto" if self.preset is None and not tiers else self.preset, **tiers}

    def _model(self, name: str) -> Model:
        from gearshift import Model
        from gearshift_adapters.models.providers import PROVIDERS

        if self.base_url is None:
            return Model(name)
        provider, slash, _ = name.partition("/")
        if name.strip() and not (slash and provider in PROVIDERS):
            name = f"openai/{name}"
        return Model(name, base_url=self.base_url, api_key=os.environ.get("GEARSHIFT_API_KEY") or None)


@dataclass(frozen=True, kw_only=True)
class RoutingOptions(ModelOptions):
    """Which models work, by what policy, and within what budget."""

    seconds: Annotated[float | None, Option(metavar="N", help="The deadline.")] = None
    risk: Annotated[float | None, Option(metavar="P", help="The accepted chance of being wrong or late: 0 to 1.")] = (
        None
    )
    usd: Annotated[float | None, Option(metavar="N", help="The most to spend, in US dollars.")] = None
    policy: Annotated[
        str | None,
        Option(metavar="NAME", help="Chooses routes: adaptive, another policy's name, or module:attribute here."),
    ] = None
    state: State = None

    def build(
        self, traces: Callable[[Path], Callable[[Trace], None]] | None = None, **keywords: Any
    ) -> tuple[Orchestrator, Budget]:
        """The orchestrator and budget that the options describe. `keywords` go to `Orchestrator`, and win.

        `traces` makes the exporter that keeps traces in the state folder.
        """
        from gearshift import Orchestrator
        from gearshift_adapters.reports.files import RecentTraces

        budget = self._budget()
        if ":" in (self.policy or ""):
            import_from_here()
        state = state_folder(self.state)
        chosen = {key: value for key, value in self.settings.agent.items() if key in ("policy", "limits")}
        if self.policy is not None:
            chosen["policy"] = self.policy
        chosen["tools"] = self._tools()
        told = (self.settings.agent.get("instructions"), keywords.pop("instructions", None))
        chosen["instructions"] = "\n\n".join(filter(None, told))
        if self.state or _can_write(state):  # a read-only home folder is no reason to refuse a task
            chosen |= {"state": state, "exporters": [(traces or RecentTraces)(state)]}
        return Orchestrator(**{**self.models(), **chosen, **keywords}), budget

    def _budget(self) -> Budget:
        from gearshift import ConfigError

        budget = self.settings.budget
        given: dict[str, Any] = {"seconds": self.seconds, "risk": self.risk, "usd": self.usd}
        try:
            return replace(budget, **{name: value for name, value in given.items() if value is not None})
        except ConfigError as error:
            raise ConfigError(str(error).replace("Budget.", "--")) from None

    def _tools(self) -> list[Any]:
        return []


@dataclass(frozen=True, kw_only=True)
class AgentOptions(RoutingOptions):
    """Those options, and the tools that the models may use."""

    tools: Annotated[
        str | None, Option(metavar="MODULE:NAME", help="A tool, or a list of tools, from a module in this folder.")
    ] = None

    def remote(self, address: str) -> tuple[Client, Budget]:
        """As `build`, for work that is sent through Temporal."""
        from gearshift import ConfigError
        from gearshift_adapters.temporal import Client

        for name in (*(each.name for each in fields(ModelOptions) if each.name != "config"), "policy", "tools"):
            if getattr(self, name) != getattr(AgentOptions, name):
                raise ConfigError(
                    f"With --temporal the worker's agent decides --{name.replace('_', '-')}. Leave it out."
                )
        return Client(address), self._budget()

    def _tools(self) -> list[Any]:
        found = load("--tools", self.tools) if self.tools else []
        tools = list(found) if isinstance(found, list | tuple) else [found]
        for server in self.settings.mcp.values():
            tools += until_exit.enter_context(server).tools
        return tools


Planning = Annotated[
    bool | None, Option("--plan/--no-plan", help="Always or never plan. By default, plan when it is worth it.")
]
PinnedRoute = Annotated[
    str | None, Option(metavar="NAME", help="Pin every step to fast, standard, planner or ensemble.")
]


@dataclass(frozen=True, kw_only=True)
class TaskOptions:
    """One task, and how to go about it."""

    task: Annotated[str, Argument(metavar="TASK", help="What to do, or - to read it from stdin.")]
    plan: Planning = None
    route: PinnedRoute = None

    def read(self) -> str:
        """The task's text. It may wait for stdin, so call it before the event loop starts."""
        from gearshift import ConfigError, Limits

        try:
            text = _read_stdin(Limits().task + 1) if self.task == "-" else self.task
            text.encode()
        except UnicodeError:
            raise ConfigError("The task is not UTF-8 text. Convert it to UTF-8.") from None
        return text

    def run_options(self, budget: Budget) -> RunOptions:
        return {"budget": budget, "plan": "auto" if self.plan is None else self.plan, "route": self.route}


def tell(text: str) -> None:
    """Say something on stderr."""
    from gearshift_adapters.terminal.console import cell, console

    console().print(cell(text), soft_wrap=True)


def _can_write(folder: Path) -> bool:
    """Make the folder, or say that nothing will be kept."""
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return True
    tell(f"Cannot write to {folder}, so this run is not kept or learned from. See --state.")
    return False


def _read_stdin(characters: int) -> str:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict")
    return sys.stdin.read(characters) if sys.stdin else ""
