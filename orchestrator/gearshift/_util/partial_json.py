"""JSON that is still being written, read as data."""

from __future__ import annotations

import re
from typing import Any

from pydantic_core import from_json

from gearshift._util.json_scanner import JsonScanner

_OPENER = re.compile(r"[{\[]")
_NUMBER = "0123456789.eE+-"
_GROWTH = 1 + 1 / 32
"""How much longer the text must be before it is read again, so that all readings together take linear time."""


class PartialJson:
    """The latest object or array in a growing text, which may hold prose too."""

    def __init__(self) -> None:
        self._scanner: JsonScanner | None = None
        self._parts: list[str] = []
        self._size = 0
        self._due = 0.0

    def add(self, text: str) -> bool:
        """Returns whether it is time to `read`."""
        position = 0
        while position < len(text):
            if self._scanner is None:
                if (opener := _OPENER.search(text, position)) is None:
                    break
                self._scanner, self._parts, self._size, self._due = JsonScanner(), [], 0, 0.0
                position = opener.start()
            if (end := self._scanner.feed(text, position)) is None:
                end = len(text)
            else:
                self._scanner, self._due = None, 0.0
            self._parts.append(text[position:end])
            self._size += end - position
            position = end
        return self._size > self._due

    def read(self) -> Any:
        """The data so far, or None if it is not JSON. A number is left out until it is whole: 12 may become 1200."""
        text = "".join(self._parts)
        self._parts, self._due = [text], self._size * _GROWTH
        if self._scanner and not self._scanner.in_string and not text.endswith(("true", "false")):
            text = text.rstrip(_NUMBER)
        try:
            return from_json(text, allow_partial="trailing-strings")
        except ValueError:
            return None
