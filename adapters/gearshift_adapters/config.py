"""Settings from a TOML file."""

from __future__ import annotations

import inspect
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import platformdirs

from gearshift import Budget, ConfigError, Limits, Model, Prior
from gearshift.internal import TIERS, require_choice
from gearshift_adapters.models import presets
from gearshift_adapters.text_files import open_text

if TYPE_CHECKING:
    from gearshift_adapters.mcp import McpServer

__all__ = ["Config"]

T = TypeVar("T")
_TEXTS = ("preset", "policy", "instructions")
_MAY_HOLD_SECRETS = ("api_key", "base_url", "url", "headers", "env")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_MOST_BYTES = 2**20


@dataclass(frozen=True, slots=True)
class Config:
    """A settings file. `Orchestrator(**config.agent)` is its agent, less the tools of `mcp`, which must be opened."""

    agent: Mapping[str, Any] = field(default_factory=dict)
    """The arguments for `Orchestrator` that the file gives."""
    budget: Budget = field(default_factory=Budget)
    """The table `[budget]`, to give each run."""
    mcp: Mapping[str, McpServer] = field(default_factory=dict)
    """The server of each `[mcp.NAME]` table, not yet opened."""
    _limits: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    def _limits_over(self, **defaults: Any) -> Limits:
        """The file's limits, with `defaults` for those that it does not state."""
        return Limits(**{**defaults, **self._limits})

    @classmethod
    def load(cls, path: str | os.PathLike[str] | None = None) -> Config:
        """Read `path`, or else config.toml in the user's config folder, if there is one.

        The working folder is never looked in, since a cloned repository could point keys elsewhere.
        """
        file = platformdirs.user_config_path("gearshift") / "config.toml" if path is None else Path(path).expanduser()
        if path is None and not (file.is_absolute() and os.path.exists(file)):  # noqa: PTH110 - it never raises
            return cls()
        try:
            return cls._of(_read(file))
        except ConfigError as error:
            raise ConfigError(f"{file}: {error}") from None

    @classmethod
    def _of(cls, document: dict[str, Any]) -> Config:
        for key in document:
            require_choice("key", key, [*_TEXTS, *TIERS, "budget", "limits", "mcp"])
        agent = {key: document[key] for key in _TEXTS if key in document}
        for key, value in agent.items():
            if not isinstance(value, str):
                raise ConfigError(f"{key} is {value!r}. Give text in quotes.")
        if "preset" in agent:
            require_choice("preset", agent["preset"], presets.NAMES)
        agent |= {tier: _tier(tier, document[tier]) for tier in TIERS if tier in document}
        if "limits" in document:
            agent["limits"] = _build(Limits, "limits", document["limits"])
        budget = _build(Budget, "budget", document.get("budget", {}))
        return cls(agent, budget, _servers(document.get("mcp", {})), document.get("limits", {}))


def _read(file: Path) -> dict[str, Any]:
    try:
        with open_text(file, newline="") as source:
            text = source.read(_MOST_BYTES + 1)
        if len(text) > _MOST_BYTES:
            raise ConfigError("It is over 1 MiB, which is too large for settings.")
        return tomllib.loads(text)
    except OSError as error:
        raise ConfigError(f"It cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError("It is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"It is not valid TOML: {error}.") from None


def _tier(name: str, value: Any) -> list[Model]:
    models = []
    for entry in value if isinstance(value, list) and value else [value]:
        table = {"id": entry} if isinstance(entry, str) else entry
        if not isinstance(table, dict):
            raise ConfigError(f"{name} is {entry!r}. Give a model id in quotes, a table, or a list of either.")
        if "prior" in table:
            table = table | {"prior": _build(Prior, f"{name}.prior", table["prior"])}
        models.append(_build(Model, name, table))
    return models


def _servers(tables: Any) -> dict[str, McpServer]:
    if not isinstance(tables, dict):
        raise ConfigError("mcp must hold a table for each server, such as [mcp.files].")
    if not tables:
        return {}
    from gearshift_adapters.mcp import McpServer

    return {name: _build(McpServer, f"mcp.{name}", table) for name, table in tables.items()}


def _build(kind: Callable[..., T], where: str, table: Any) -> T:
    """A table's keys are the arguments of `kind`, which judges their values."""
    if not isinstance(table, dict):
        raise ConfigError(f"{where} must be a table, [{where}], not {type(table).__name__}.")
    parameters = inspect.signature(kind).parameters
    try:
        for key in table:
            require_choice("key", key, parameters)
        for name, parameter in parameters.items():
            if parameter.default is parameter.empty and name not in table:
                raise ConfigError(f"It needs the key {name!r}.")
        return kind(**{key: _expand(key, value) if key in _MAY_HOLD_SECRETS else value for key, value in table.items()})
    except (ConfigError, TypeError) as error:
        raise ConfigError(f"In [{where}]: {error}") from None


def _expand(key: str, value: Any) -> Any:
    """Fill in `${NAME}` from the environment, so that secrets need not be in the file."""
    if isinstance(value, dict) and key in ("headers", "env"):
        return {name: _expand(f"{key}.{name}", each) for name, each in value.items()}
    if not isinstance(value, str):
        raise ConfigError(f"{key} must be text in quotes, not {type(value).__name__}.")
    if unset := next((name for name in _VARIABLE.findall(value) if not os.environ.get(name)), None):
        raise ConfigError(f"{key} uses ${{{unset}}}, which is not set. Set it in the environment.")
    return _VARIABLE.sub(lambda match: os.environ[match[1]], value)
