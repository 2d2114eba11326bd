"""What has been worked out about a history, kept from one turn to the next so that no turn goes over it all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from gearshift.inference.compaction import Compacted, Compactor
from gearshift.models.call import ModelCall, preamble_tokens
from gearshift.models.endpoints import Needs
from gearshift.types.messages import Message, message_tokens

_LONG = 4
"""A shorter history is quick to measure again, so it is not kept."""


@dataclass(slots=True)
class KnownHistory:
    """The size of a history, and its compaction for each room that it has had to fit."""

    messages: Sequence[Message] = ()
    tokens: int = 0
    images: bool = False
    documents: bool = False
    compactors: dict[int, Compactor] = field(default_factory=dict)

    def compact(self, messages: Sequence[Message], room: int) -> Compacted:
        if room not in self.compactors:
            self.compactors[room] = Compactor(room)
        return self.compactors[room].compact(messages)


class Histories:
    """The histories of a run's latest calls."""

    def __init__(self) -> None:
        self._known: dict[int, KnownHistory] = {}
        """By the identity of their last messages."""

    def measure(self, call: ModelCall) -> tuple[Needs, KnownHistory]:
        """`needs_of(call)`, from the call whose history this one extends, if there was one."""
        messages = tuple(call.messages)
        known = self._take(messages)
        new = messages[len(known.messages) :]
        known.messages = messages
        known.tokens += message_tokens(new)
        for message in new:
            known.images |= bool(message.images)
            known.documents |= bool(message.documents)
        if len(messages) >= _LONG:
            self._known[id(messages[-1])] = known
        tokens = preamble_tokens(call.system, call.tools) + known.tokens
        return Needs(tokens, bool(call.tools), known.images, known.documents, known.tokens), known

    def _take(self, messages: tuple[Message, ...]) -> KnownHistory:
        for message in reversed(messages):
            if known := self._known.pop(id(message), None):
                return known if messages[: len(known.messages)] == known.messages else KnownHistory()
        return KnownHistory()
