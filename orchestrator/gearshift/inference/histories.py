"""What has been worked out about a long history, kept from one turn to the next so that no turn goes over it all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from gearshift.inference.compaction import Compacted, Compactor
from gearshift.models.call import ModelCall
from gearshift.models.endpoints import Needs
from gearshift.runtime.run import Run
from gearshift.types.messages import Message, message_tokens

_LONG = 16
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
    """`call.needs()`, from the call whose history this one extends, if there was one."""
    if len(call.messages) < _LONG:
        return call.needs(), KnownHistory()
    messages, histories = tuple(call.messages), _known.setdefault(run, {})
    known = next((histories.pop(id(each)) for each in reversed(messages) if id(each) in histories), None)
    if known is None or messages[: len(known.messages)] != known.messages:
        known = KnownHistory()
    new = messages[len(known.messages) :]
    known.messages = messages
    known.tokens += message_tokens(new)
    known.images |= any(each.images for each in new)
    known.documents |= any(each.documents for each in new)
    histories[id(messages[-1])] = known
    rest = replace(call, messages=()).needs()
    return replace(rest, tokens=rest.tokens + known.tokens, images=known.images, documents=known.documents), known
