"""A scanner for JSON whose text is still arriving."""

import re

_STRUCTURE = re.compile(r'[\\"{}\[\]]')


class JsonScanner:
    """A finder of the end of one JSON object or array, in time linear in its length."""

    __slots__ = ("_depth", "_escaped", "in_string")

    def __init__(self) -> None:
        self._depth = 0
        self.in_string = False
        self._escaped = False

    def feed(self, text: str, start: int = 0) -> int | None:
        """Read `text` from `start`. Returns the position just past the closing bracket, if it is in there."""
        position = start
        if self._escaped and position < len(text):
            self._escaped = False
            position += 1
        while match := _STRUCTURE.search(text, position):
            mark, position = match.group(), match.end()
            if mark == '"':
                self.in_string = not self.in_string
            elif self.in_string:
                if mark == "\\":
                    self._escaped = position == len(text)
                    position += 1
            elif mark in "{[":
                self._depth += 1
            elif mark in "}]":
                self._depth -= 1
                if self._depth == 0:
                    return position
        return None
