"""Checks on arguments, worded so that the error names the cause and the fix."""

import difflib
import math
from collections.abc import Collection, Iterable

from pydantic import ValidationError

from gearshift.errors import ConfigError


def require_number(name: str, value: object, *, low: float = 0, high: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        span = f"of {low:g} or more" if high == math.inf else f"from {low:g} to {high:g}"
        raise ConfigError(f"{name} is {value!r}. Give a number {span}.")


def require_count(name: str, value: object, *, low: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < low:
        raise ConfigError(f"{name} is {value!r}. Give a whole number of {low} or more.")


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """The sentence for a name that is none of `known`."""
    names = list(known)
    if not names:
        return f"Unknown {kind} {name!r}; none is set up."
    close = difflib.get_close_matches(str(name), names, n=1)
    hint = f"Did you mean {close[0]!r}? " if close else ""
    more = ", ..." if len(names) > 20 else ""
    return f"Unknown {kind} {name!r}. {hint}Use one of: {', '.join(names[:20])}{more}."


def require_choice(kind: str, name: object, known: Iterable[str]) -> None:
    names = list(known)
    if name not in names:
        raise ConfigError(unknown(kind, name, names))


def require_options(given: Iterable[str], known: Collection[str], *named: str) -> None:
    """Refuse a keyword argument that is not `known`. `named` are the function's other parameters, to suggest."""
    for name in given:
        if name not in known:
            raise ConfigError(unknown("option", name, [*named, *known]))


def summarize(error: ValidationError) -> str:
    """Pydantic's findings on one line, for a person or a model to act on."""
    findings = error.errors(include_url=False, include_input=False)[:10]
    return "; ".join(f"{'.'.join(map(str, f['loc']))}: {f['msg']}" if f["loc"] else f["msg"] for f in findings)
