"""Figures in words, from values that may be missing or of any type."""

from __future__ import annotations

from collections.abc import Iterable

from gearshift.internal import Span
from gearshift_adapters.terminal.text import one_line

_LARGEST = 1e15
_NAME = 120


def number(value: object) -> float | None:
    """`value`, if it could be a time, a price or a chance."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return float(value) if 0 <= value < _LARGEST else None


def label(value: object, limit: int = _NAME) -> str:
    """`value` as one safe line, if it is text."""
    return one_line(value, limit) if isinstance(value, str) else ""


def outcome(span: Span) -> str:
    """How a span ended, in a word or two."""
    attributes = span.attributes
    if attributes.get("timed_out"):
        return "timed out"
    if attributes.get("passed") is False:
        return "failed"
    if span.kind == "run" and span.status == "cancelled":
        return "cancelled"
    if span.kind == "draft" and attributes.get("chosen") and attributes.get("outcome") == "proposed":
        return "ok"
    return label(attributes.get("outcome"), 20).replace("_", " ") or span.status


def went_badly(ending: str) -> bool:
    """Whether an `outcome` is one to show in red. A hand-off to a specialist is meant to happen."""
    return ending not in ("ok", "handed off")


def seconds(value: object) -> str:
    if (amount := number(value)) is None:
        return "-"
    if amount == 0:
        return "0 s"
    if amount < 0.9995:
        return "<1 ms" if amount < 0.001 else f"{amount * 1000:.0f} ms"
    return f"{amount:,.{2 if amount < 9.995 else 1 if amount < 999.95 else 0}f} s"


def dollars(value: object) -> str:
    if (amount := number(value)) is None:
        return "unknown"
    return "$0" if amount == 0 else f"${amount:,.{6 if amount < 0.001 else 4 if amount < 1 else 2}f}"


def percent(part: float | None, whole: float = 1) -> str:
    share = None if part is None or not whole else number(part / whole)
    if share is None:
        return "-"
    return "<1%" if 1e-9 < share < 0.005 else ">99%" if 0.995 < share < 1 - 1e-9 else f"{share:.0%}"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def total_usd(amounts: Iterable[float | None]) -> float | None:
    """None if any of them is unknown."""
    known = [number(amount) for amount in amounts]
    return None if None in known else sum(filter(None, known))
