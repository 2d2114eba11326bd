"""The stored form of a trace."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from functools import cache
from os import PathLike, urandom
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from gearshift._util.text import to_jsonable
from gearshift._util.validation import summarize
from gearshift.errors import StorageError
from gearshift.telemetry.spans import CONTAINERS, Span

_FORMAT, _VERSION = "gearshift.trace", 2
"""Version 2 adds nested runs, whose parent may be a tool, check or wait."""
_MOST_BYTES = 2**30
_DEEPEST = 300
_ATTRIBUTES: dict[str, Any] = {"call_id": str, "tier": str, "outcome": str, "needs": list, "planned": int | float}


@cache
def _adapter() -> TypeAdapter[list[Span]]:
    return TypeAdapter(list[Span])


def write_trace(path: str | PathLike[str], run_id: str, spans: list[Span], started_at: float, *, content: bool) -> None:
    rows = _adapter().dump_python(spans, exclude_defaults=True)
    for row, span in zip(rows, spans, strict=True):
        if content and span.content:
            row["content"] = _without_opaque(to_jsonable(span.content))
    document = {"format": _FORMAT, "version": _VERSION, "run_id": run_id, "started_at": started_at, "spans": rows}
    target = Path(path)
    partial = target.parent / f".{urandom(6).hex()}.partial"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_text(json.dumps(document, default=to_jsonable), encoding="ascii")
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot save the trace to {path}: {error.strerror}.") from error


def _without_opaque(content: dict[str, Any]) -> dict[str, Any]:
    """Signed reasoning means something only to its provider."""
    for message in content.get("messages", ()):
        for holder in (message, *message["calls"]):
            holder.pop("opaque", None)
    return content


def read_trace(path: str | PathLike[str]) -> tuple[str, list[Span], float]:
    document = _read_json(Path(path))
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise StorageError(f"{path} is not a gearshift trace. Give a file written by trace.save().")
    version = document.get("version")
    if isinstance(version, int) and version > _VERSION:
        raise StorageError(f"{path} is a newer trace (version {version}) than this release reads. Upgrade gearshift.")
    try:
        spans = _adapter().validate_python(document.get("spans"))
    except ValidationError as error:
        raise StorageError(f"The trace {path} is damaged: {summarize(error)}.") from None
    run_id, started_at = document.get("run_id"), document.get("started_at")
    if version not in range(1, _VERSION + 1) or not isinstance(run_id, str) or not isinstance(started_at, int | float):
        raise StorageError(f"The trace {path} is damaged: its version, run_id or started_at is missing.")
    if fault := _fault(spans):
        raise StorageError(f"The trace {path} is damaged: {fault}.")
    return run_id, spans, started_at


def _read_json(path: Path) -> Any:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise StorageError(f"{path} is over 1 GiB, which is too large to be a trace.")
        data = path.read_bytes()
    except OSError as error:
        raise StorageError(f"Cannot read the trace {path}: {error.strerror}.") from error
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        if not data.strip():
            raise StorageError(f"The trace {path} is empty.") from None
        if _FORMAT.encode() in data[:200].replace(b"\0", b""):
            raise StorageError(f"The trace {path} is truncated or damaged: {error}.") from None
        raise StorageError(f"{path} is not a gearshift trace: it is not JSON.") from None


def _fault(spans: Sequence[Span]) -> str | None:
    """What keeps the spans from being one tree in time, which the analyses rely on."""
    if not spans or spans[0].kind != "run" or spans[0].parent is not None:
        return "it does not begin with the run's own span"
    depths = [0] * len(spans)
    for number, span in enumerate(spans):
        if span.id != number or not 0 <= span.start <= span.end < math.inf:
            return f"span {number} has a wrong id or times"
        if any(not isinstance(span.attributes[key], _ATTRIBUTES[key]) for key in span.attributes.keys() & _ATTRIBUTES):
            return f"span {number} has an attribute of the wrong type"
        if not all(isinstance(need, str) for need in span.attributes.get("needs", ())):
            return f"span {number} needs something that is not a step"
        if number:
            parent = spans[span.parent] if span.parent is not None and 0 <= span.parent < number else None
            holds = parent and (parent.kind in CONTAINERS or span.kind == "run")
            if not (parent and holds) or span.start < parent.start or span.end > parent.end:
                return f"span {number} is not inside its parent"
            depths[number] = depths[parent.id] + 1
    return "its spans nest too deeply" if max(depths) > _DEEPEST else None
