"""A reply, assembled from the deltas that a backend feeds it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from gearshift._util.clock import loop_clock
from gearshift._util.json_scanner import JsonScanner
from gearshift._util.model_json import decode
from gearshift.errors import ModelError
from gearshift.telemetry.spans import Usage
from gearshift.types.model import Lane

Finish = Literal["stop", "length", "refused"]


def _mend(text: str) -> str:
    """`text` with the halves of each surrogate pair joined, and any half left over replaced."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


@dataclass(slots=True, eq=False)
class CallDraft:
    """A tool call while it is being written."""

    provider_id: str
    name: str = ""
    fragments: list[str] = field(default_factory=list)
    opaque: dict[str, Any] = field(default_factory=dict)
    scanner: JsonScanner = field(default_factory=JsonScanner)
    position: int = 0
    """How many calls of the reply began before it."""
    closed: bool = False
    cut: bool = False
    """The token limit fell inside it, so even empty arguments are not what the model meant."""

    def arguments(self) -> dict[str, Any] | None:
        """The arguments, or None when they are not one whole JSON object."""
        if self.cut:
            return None
        try:
            value = decode(_mend("".join(self.fragments)).strip() or "{}")
            if isinstance(value, str):  # encoded twice
                value = decode(value.strip() or "{}")
        except ValueError:
            return None
        return {} if value is None else value if isinstance(value, dict) else None


class Reply:
    """Where a backend writes a model's answer as it streams. Every method returns at once.

    gearshift makes one for each request. Its arguments, and the attributes that no backend sets, are gearshift's.
    """

    def __init__(
        self,
        *,
        limit: int = 1_000_000,
        on_start: Callable[[], bool] | None = None,
        on_text: Callable[[str], None] | None = None,
        on_calling: Callable[[], None] | None = None,
        on_call: Callable[[CallDraft], None] | None = None,
    ) -> None:
        self._now = loop_clock()
        self._limit = limit
        self._on_start = on_start
        self._on_text = on_text
        self._on_calling = on_calling
        self._on_call = on_call
        self._parts: list[str] = []
        self._half_pair = ""
        self._by_index: dict[int | None, CallDraft] = {}
        self._by_id: dict[str, CallDraft] = {}
        self._may_repeat: dict[CallDraft, CallDraft] = {}
        self.calls: list[CallDraft] = []
        self.size = 0
        """Characters so far, reasoning and tool calls included."""
        self.first_at: float | None = None
        """When the first content came, on the event loop's clock; `last_at` is the same for the latest."""
        self.last_at: float | None = None
        self.finished: Finish | None = None
        """The reason that `finish` was given, once it has been called."""
        self.usage: Usage | None = None
        """Set by the backend to the provider's latest totals. Left unset, usage is estimated."""
        self.lane: Lane | None = None
        """Set by the backend to the lane that the provider says it served."""
        self.opaque: dict[str, Any] = {}
        """Filled by the backend with what must be replayed to this model, such as signed reasoning."""
        self.refusal = ""
        """Set by the backend to the model's reason for declining, where it gives one."""
        self.notices: dict[str, str] = {}
        """Filled by the backend with what the user should hear of, by the `kind` of its `Notice`."""
        self.listener_error: Exception | None = None
        """What a callback raised. It passes through the backend, which may mistake it for the provider's fault."""

    @property
    def text(self) -> str:
        """The visible answer so far."""
        return "".join(self._parts)

    def add_text(self, delta: str) -> None:
        """More of the visible answer."""
        if delta:
            self._progress(len(delta))
            if self._half_pair or not delta.isascii():
                delta = self._whole_characters(delta)
            self._parts.append(delta)
            if delta and self._on_text:
                try:
                    self._on_text(delta)
                except Exception as error:
                    self.listener_error = error
                    raise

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
        id, name, rest = id or "", name or "", arguments or ""
        call = self._call_for(index, id, name, rest)
        self._progress(len(rest) or 1)
        if opaque:
            call.opaque.update(opaque)
        if name and name != call.name:
            self._progress(len(name))
            unnamed = not call.name
            call.name = name if name.startswith(call.name) else call.name + name
            if unnamed and call.closed:
                self._complete(call)
        while rest:
            if call.closed:
                rest = rest.lstrip()
                if not rest.startswith("{"):
                    break
                earlier, call = call, self._open(index, id, call.name)
                if id:
                    self._may_repeat[call] = earlier
                call.opaque.update(opaque or {})
            end = call.scanner.feed(rest)
            call.fragments.append(rest[:end])
            if end is None:
                break
            rest, call.closed = rest[end:], True
            self._complete(call)

    def finish(self, reason: Finish = "stop") -> None:
        """The provider said that the reply is over. A stream that ends without this was cut."""
        self.finished = reason
        if reason == "length" and self.calls and not self.calls[-1].closed:
            self.calls[-1].cut = True

    def _detach(self) -> None:
        """Drop the callbacks. They lead back here, and the cycle would keep a whole run for the garbage collector."""
        self._on_start = self._on_text = self._on_calling = self._on_call = None

    def _progress(self, size: int) -> None:
        self.last_at = self._now()
        if self.first_at is None:
            self.first_at = self.last_at
            if self._on_start and not self._on_start():  # another reply to the same call is being heard
                self._detach()
        self.size += size
        if self.size > self._limit:
            raise ModelError(f"the reply passed {self._limit:,} characters (Limits.reply)", fault="too_long")

    def _whole_characters(self, delta: str) -> str:
        """A server that counts in UTF-16 may end a delta halfway through a character."""
        delta, self._half_pair = self._half_pair + delta, ""
        if "\ud800" <= delta[-1] <= "\udbff":
            delta, self._half_pair = delta[:-1], delta[-1]
        return _mend(delta)

    def _call_for(self, index: int | None, id: str, name: str, arguments: str) -> CallDraft:
        """The call that a delta belongs to. Servers leave out, reuse and renumber both indexes and ids."""
        placed, known = self._by_index.get(index), self._by_id.get(id)
        if placed and not (id or name) and placed is self._by_index[None]:  # the usual delta: more of the latest call
            return placed
        if placed and index is not None and placed.provider_id == id:
            known = placed
        call = known or placed or self._by_index.get(None)
        if call is None:
            return self._open(index, id, name)
        new_id = bool(id and call.provider_id) and id != call.provider_id
        new_index = placed is None
        midway = bool(call.fragments) and not call.closed
        if name and call.name and name != call.name:  # another call, unless the name itself comes in pieces
            belongs = bool(call.provider_id) and not (new_id or new_index or call.fragments)
        elif name:
            belongs = not new_id and (not new_index or (call is known and midway and bool(arguments)))
        else:
            belongs = not (new_id or new_index) or (bool(arguments) and not call.closed and bool(call.name))
        if not belongs:
            return self._open(index, id, name)
        call.provider_id = call.provider_id or id
        self._note(call, index)
        return call

    def _open(self, index: int | None, id: str, name: str) -> CallDraft:
        self._progress(len(name))
        if self._on_calling:
            self._on_calling()
        call = CallDraft(id, name, position=len(self.calls))
        self.calls.append(call)
        self._note(call, index)
        return call

    def _note(self, call: CallDraft, index: int | None) -> None:
        self._by_index[index] = self._by_index[None] = call
        if call.provider_id:
            self._by_id[call.provider_id] = call

    def _complete(self, call: CallDraft) -> None:
        earlier = self._may_repeat.pop(call, None)
        if earlier and earlier.arguments() == call.arguments():  # the same id and arguments: the server said it twice
            self.calls.remove(call)
            earlier.opaque.update(call.opaque)
        elif call.name and self._on_call:
            try:
                self._on_call(call)
            except Exception as error:
                self.listener_error = error
                raise
