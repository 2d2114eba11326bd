"""What a client drops from a reply with tool calls, kept so that it can be put back when the reply is sent again."""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import replace
from typing import Any, NamedTuple

from gearshift import Message
from gearshift.internal import RETURNED_AT

_MOST_REPLIES = 10_000
_MOST_CHARACTERS = 64 * 2**20


class _Dropped(NamedTuple):
    model: str | None
    opaque: dict[str, Any]
    calls: dict[str, Any]
    """Each call's own `opaque`, by its id."""
    size: int


class ReplyMemory:
    """The models and signed reasoning of recent replies. Only the client that was given a call's id knows it."""

    def __init__(self) -> None:
        self._replies: OrderedDict[str, _Dropped] = OrderedDict()
        self._size = 0

    def keep(self, reply: Message) -> None:
        calls = {call.id: call.opaque for call in reply.calls}
        size = len(repr((reply.opaque, calls)))
        self._replies[reply.calls[0].id] = _Dropped(reply.model, dict(reply.opaque), calls, size)
        self._size += size
        while len(self._replies) > _MOST_REPLIES or self._size > _MOST_CHARACTERS:
            self._size -= self._replies.popitem(last=False)[1].size

    def restore(self, message: Message) -> Message:
        """The message as its model wrote it, unless it is forgotten or the client has changed its calls."""
        if not message.calls or (known := self._replies.get(message.calls[0].id)) is None:
            return message
        self._replies.move_to_end(message.calls[0].id)
        if [call.id for call in message.calls] != list(known.calls):
            return message
        opaque = dict(known.opaque)
        known.opaque.pop(RETURNED_AT, None)  # a request that is sent again has spent no more time in tools
        calls = tuple(replace(call, opaque=known.calls[call.id]) for call in message.calls)
        return replace(message, calls=calls, model=known.model, opaque=opaque)
