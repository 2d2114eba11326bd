"""What a client drops from a reply with tool calls, kept so that it can be put back when the reply is sent again."""

from __future__ import annotations

import pickle
from collections import OrderedDict
from dataclasses import replace

from gearshift import Message
from gearshift.internal import RETURNED_AT

_MOST_REPLIES = 10_000
_MOST_BYTES = 64 * 2**20


class ReplyMemory:
    """The models and signed reasoning of recent replies. Only the client that was given a call's id knows it.

    Each is pickled, which takes a fraction of the room of its dicts. No pickle leaves or enters the process.
    """

    def __init__(self) -> None:
        self._replies: OrderedDict[str, bytes] = OrderedDict()
        self._size = 0

    def keep(self, reply: Message) -> None:
        id, calls = reply.calls[0].id, {call.id: dict(call.opaque) for call in reply.calls}
        written = pickle.dumps((reply.model, dict(reply.opaque), calls))
        packed = bytes(memoryview(written))  # a copy, since pickle's own is cut from a larger buffer and leaves a hole
        self._size += len(packed) - len(self._replies.get(id, b""))
        self._replies[id] = packed
        while len(self._replies) > _MOST_REPLIES or self._size > _MOST_BYTES:
            self._size -= len(self._replies.popitem(last=False)[1])

    def restore(self, message: Message) -> Message:
        """The message as its model wrote it, unless it is forgotten or the client has changed its calls."""
        if not message.calls or (packed := self._replies.get(message.calls[0].id)) is None:
            return message
        self._replies.move_to_end(message.calls[0].id)
        model, opaque, known = pickle.loads(packed)
        if [call.id for call in message.calls] != list(known):
            return message
        calls = tuple(replace(call, opaque=known[call.id]) for call in message.calls)
        message = replace(message, calls=calls, model=model, opaque=opaque)
        if RETURNED_AT in opaque:  # a request that is sent again has spent no more time in tools
            self.keep(replace(message, opaque={name: each for name, each in opaque.items() if name != RETURNED_AT}))
        return message
