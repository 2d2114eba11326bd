"""Optional dependencies."""

from importlib.util import find_spec

from gearshift import ConfigError


def require_extra(extra: str, *modules: str) -> None:
    """Say what to install unless every one of `modules` is there. Nothing is imported."""
    if missing := next((name for name in modules if find_spec(name) is None), None):
        raise ConfigError(
            f"This needs gearshift's {extra!r} extra ({missing} is not installed). "
            f"Install it from your copy of the project: pip install '/path/to/gearshift[{extra}]'"
        )
