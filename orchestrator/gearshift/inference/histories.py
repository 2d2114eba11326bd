"""What has been worked out about a history, kept from one turn to the next so that no turn goes over it all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from gearshift.inference.compaction import Compacted, Compactor
from gearshift.models.call import ModelCall, needs_of, preamble_tokens
from gearshift.models.endpoints import Needs
from gearshift.runtime.run import Run
from gearshift.types.messages import Message, message_tokens

_LONG = 4
"""A shorter history is quicker to measure again than to look up."""
_known: WeakKeyDictionary[Run, dict[int, KnownHistory]] = WeakKeyDictionary()
"""For each run, the histories of its latest calls, by the identity of their last messages."""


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


def measured(run: Run, call: ModelCall) -> tuple[Needs, KnownHistory]:
    """`needs_of(call)`, from the call whose history this one extends, if there was one."""
    if len(call.messages) < _LONG:
        return needs_of(call), KnownHistory()
    messages, histories = tuple(call.messages), _known.setdefault(run, {})
    known = next((histories.pop(id(each)) for each in reversed(messages) if id(each) in histories), None)
    if known is None or messages[: len(known.messages)] != known.messages:
        known = KnownHistory()
    new = messages[len(known.messages) :]
    known.messages = messages
    known.tokens += message_tokens(new)
    for message in new:
        known.images |= bool(message.images)
        known.documents |= bool(message.documents)
    histories[id(messages[-1])] = known
    tokens = preamble_tokens(call.system, call.tools) + known.tokens
    return Needs(tokens, bool(call.tools), known.images, known.documents, known.tokens), known
