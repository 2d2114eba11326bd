"""The JSON envelope in which a prompted model streams a tool call or an answer."""

from __future__ import annotations

import json
import re
import zlib
from collections import deque
from collections.abc import Callable

from gearshift.backend import Reply
from gearshift.internal import JsonScanner

_HEAD = re.compile(r'\{\s*(?:"tool"\s*:\s*(?P<tool>"(?:[^"\\]|\\.)*")\s*,\s*"arguments"|"answer")\s*:\s*(?=["{])')
# Whole characters of a JSON string. The first half of a surrogate pair waits until what follows it is known.
_CHARACTERS = re.compile(
    r'(?:[^"\\]|\\[^u]|\\u(?!d[89ab])\w{4}|\\ud[89ab]\w\w(?:\\ud[c-f]\w\w|(?=[^\\]|\\[^u]|\\u(?!d[c-f])\w{4})))*+',
    re.IGNORECASE,
)
_REPEAT_TOKENS, _REPEAT_COMPRESSION = (80, 200), 4.5  # prose and code compress about twofold


class Envelope:
    """A reader that feeds `reply` with what is inside the envelope, as soon as it arrives.

    It calls `on_repetition` when the model is writing the same few words over and over, which small ones do for ever.
    """

    def __init__(self, reply: Reply, on_repetition: Callable[[], None] = lambda: None) -> None:
        self._reply = reply
        self._on_repetition = on_repetition
        self._recent: deque[str] = deque(maxlen=max(_REPEAT_TOKENS))
        self._held = ""
        self._scanner = JsonScanner()
        self._read: Callable[[str], None] = self._head

    def feed(self, delta: str) -> None:
        text, self._held = self._held + delta, ""
        self._read(text)
        self._recent.append(delta)
        if any(self._repeats(count) for count in _REPEAT_TOKENS if count <= len(self._recent)):
            self._on_repetition()

    def _repeats(self, tokens: int) -> bool:
        text = "".join(list(self._recent)[-tokens:]).encode(errors="replace")
        return len(text) > _REPEAT_COMPRESSION * len(zlib.compress(text, wbits=-zlib.MAX_WBITS))

    def _head(self, text: str) -> None:
        head = _HEAD.search(text)
        if head is None:
            self._held = text
            self._reply.add_reasoning(text[-1:])  # a sign of life
            return
        rest = text[head.end() :]
        if head["tool"]:
            self._reply.add_call(name=json.loads(head["tool"]))
            self._read = self._arguments
        elif rest.startswith("{"):
            self._read = self._object
        else:
            self._read, rest = self._string, rest[1:]
        self._read(rest)

    def _arguments(self, text: str) -> None:
        self._reply.add_call(arguments=self._inside(text))

    def _object(self, text: str) -> None:
        self._reply.add_text(self._inside(text))

    def _string(self, text: str) -> None:
        whole = _CHARACTERS.match(text)
        assert whole
        decoded: str = json.loads(f'"{whole.group()}"', strict=False)
        self._reply.add_text(decoded.encode(errors="replace").decode())
        self._held = text[whole.end() :]
        if self._held.startswith('"'):
            self._read = self._tail

    def _inside(self, text: str) -> str:
        end = self._scanner.feed(text)
        if end is not None:
            self._read = self._tail
        return text[:end]

    def _tail(self, text: str) -> None:
        """Only the closing brace is left."""
