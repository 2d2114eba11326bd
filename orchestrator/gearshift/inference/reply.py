"""Assembles a reply from the deltas that a backend feeds it."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from gearshift.errors import ModelError
from gearshift.inference.backend import Usage
from gearshift.inference.model import Lane
from gearshift.json_scanner import JsonScanner

Finish = Literal["stop", "length", "refused"]


@dataclass(slots=True, eq=False)
class CallDraft:
    """A tool call while it is being written."""

    provider_id: str
    name: str = ""
    fragments: list[str] = field(default_factory=list)
    opaque: dict[str, Any] = field(default_factory=dict)
    scanner: JsonScanner = field(default_factory=JsonScanner)
    closed: bool = False

    def arguments(self) -> dict[str, Any] | None:
        """The arguments, or None when they are not one whole JSON object."""
        try:
            value = json.loads("".join(self.fragments).strip() or "{}", strict=False)
        except (ValueError, RecursionError):
            return None
        return {} if value is None else value if isinstance(value, dict) else None


class Reply:
    """Where a backend writes a model's answer as it streams. Every method returns at once."""

    def __init__(
        self,
        *,
        limit: int = 1_000_000,
        on_text: Callable[[str], None] | None = None,
        on_call: Callable[[CallDraft], None] | None = None,
    ) -> None:
        self._now = asyncio.get_running_loop().time
        self._limit = limit
        self._on_text = on_text
        self._on_call = on_call
        self._parts: list[str] = []
        self._by_index: dict[int | None, CallDraft] = {}
        self.calls: list[CallDraft] = []
        self.size = 0
        self.first_at: float | None = None
        self.last_at: float | None = None
        self.finished: Finish | None = None
        self.usage: Usage | None = None
        """Set by the backend to the provider's latest totals. Left unset, usage is estimated."""
        self.lane: Lane | None = None
        """Set by the backend to the lane that the provider says it served."""
        self.opaque: dict[str, Any] = {}
        """Filled by the backend with what must be replayed to this model, such as signed reasoning."""

    @property
    def text(self) -> str:
        return "".join(self._parts)

    def add_text(self, delta: str) -> None:
        """More of the visible answer."""
        if delta:
            self._progress(len(delta))
            self._parts.append(delta)
            if self._on_text:
                self._on_text(delta)

    def add_reasoning(self, delta: str) -> None:
        """More reasoning. It counts as progress and is never shown."""
        if delta:
            self._progress(len(delta))

    def add_call(
        self,
        *,
        index: int | None = None,
        id: str | None = None,
        name: str | None = None,
        arguments: str | None = None,
        opaque: Mapping[str, Any] | None = None,
    ) -> None:
        """More of a tool call, with whichever fields the provider sent."""
        if not (id or name or arguments or opaque):
            return
        self._progress(len(arguments or "") + len(name or ""))
        call = self._call_for(index, id or "", name or "")
        call.name = call.name or name or ""
        call.opaque.update(opaque or {})
        rest = arguments or ""
        while rest:
            if call.closed:
                rest = rest.lstrip()
                if not rest.startswith("{"):
                    break
                call = self._open(index, id or "", name or call.name)
            end = call.scanner.feed(rest)
            call.fragments.append(rest[:end])
            if end is None:
                break
            rest, call.closed = rest[end:], True
            if self._on_call and call.name:
                self._on_call(call)

    def finish(self, reason: Finish = "stop") -> None:
        """The provider said that the reply is over. A stream that ends without this was cut."""
        self.finished = reason

    def _progress(self, size: int) -> None:
        self.last_at = self._now()
        if self.first_at is None:
            self.first_at = self.last_at
        self.size += size
        if self.size > self._limit:
            raise ModelError(f"the reply passed {self._limit:,} characters (Limits.reply)", fault="too_long")

    def _call_for(self, index: int | None, id: str, name: str) -> CallDraft:
        call = self._by_index.get(index)
        if id and index is None:
            call = next((known for known in reversed(self.calls) if known.provider_id == id), call)
        if call is None or (id and call.provider_id and id != call.provider_id) or (name and call.name not in ("", name)):
            return self._open(index, id, name)
        call.provider_id = call.provider_id or id
        self._by_index[None] = call
        return call

    def _open(self, index: int | None, id: str, name: str) -> CallDraft:
        call = self._by_index[index] = self._by_index[None] = CallDraft(id, name)
        self.calls.append(call)
        return call
