"""The registry of policies and adapters, which imports them only when asked, so that the core needs neither."""

from __future__ import annotations

import pkgutil
from typing import Any

from gearshift._util.validation import unknown
from gearshift.errors import ConfigError

_BUILT_IN = {
    "policy": {
        "adaptive": "gearshift_policies:Adaptive",
        "cascade": "gearshift_policies:Escalating",
        "fixed": "gearshift_policies:Fixed",
    },
    "backend": {
        "direct": "gearshift_adapters.models.direct:DirectBackend",
        "litellm": "gearshift_adapters.models.litellm:LitellmBackend",
        "local": "gearshift_adapters.models.local:LocalBackend",
    },
    "adapter": {
        "backend_name": "gearshift_adapters.models.selection:backend_name",
        "journal": "gearshift_adapters.state.journal:SqliteJournal",
        "learning": "gearshift_adapters.state.learning:LearningStore",
        "presets": "gearshift_adapters.models.presets",
    },
}
_ENTRY_POINTS = {"policy": "gearshift.policies", "backend": "gearshift.backends"}


def find(kind: str, name: str) -> Any:
    """The object behind a built-in name, an entry point's name, or "module:attribute"."""
    target = _BUILT_IN[kind].get(name) or (name if ":" in name else None)
    if target is None:
        from importlib.metadata import entry_points

        plugins = {
            point.name: f"{point.module}:{point.attr or ''}" for point in entry_points(group=_ENTRY_POINTS[kind])
        }
        if (target := plugins.get(name)) is None:
            raise ConfigError(f"{unknown(kind, name, [*_BUILT_IN[kind], *plugins])} Or give 'module:attribute'.")
    return load(kind, name, target)


def load(kind: str, name: str, target: str) -> Any:
    """The object at `target`, which is "module:attribute". `kind` and `name` are for the error."""
    try:
        return pkgutil.resolve_name(target)
    except Exception as error:
        raise ConfigError(f"Cannot load the {kind} {name!r} from {target}: {type(error).__name__}: {error}") from error


def create(kind: str, name: str) -> Any:
    """Like `find`, but a class is instantiated."""
    found = find(kind, name)
    try:
        return found() if isinstance(found, type) else found
    except TypeError as error:
        raise ConfigError(f"Cannot create the {kind} {name!r}: {error}. Pass an instance of it.") from error
