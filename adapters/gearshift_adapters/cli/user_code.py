"""The user's own code, which options name as `module:name`."""

from __future__ import annotations

import sys
from pathlib import Path
from types import ModuleType
from typing import Any


def import_from_here() -> None:
    """Let imports find the working folder: last, so that no file in it stands in for an installed module."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)


def load(option: str, name: str | None, form: str = "module:name") -> Any:
    """The object that an option names, or None if the option was not given."""
    import pkgutil

    from gearshift import ConfigError

    if name is None:
        return None
    import_from_here()
    try:
        if (found := pkgutil.resolve_name(name)) is None or isinstance(found, ModuleType):
            raise ValueError(f"it is {'a module' if found else None}")
        return found
    except Exception as error:
        raise ConfigError(f"Cannot load {option} {name!r}: {type(error).__name__}: {error}. Give {form}.") from error
