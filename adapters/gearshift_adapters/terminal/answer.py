"""The answer, on stdout."""

from __future__ import annotations

import os
import sys

from gearshift_adapters.terminal.text import printable


class AnswerWriter:
    """The writer of an answer. A terminal gets the text made safe; a pipe or a file gets it exactly."""

    def __init__(self) -> None:
        self._terminal = sys.stdout.isatty()
        self._written: list[str] = []
        self._mid_line = False

    def write(self, text: str) -> None:
        if text:
            sys.stdout.write(printable(text) if self._terminal else text)
            sys.stdout.flush()
            self._written.append(text)
            self._mid_line = not text.endswith("\n")

    def complete(self, answer: str) -> None:
        """Write whatever of `answer` has not been written yet."""
        written = "".join(self._written)
        if answer.startswith(written):
            self.write(answer[len(written) :])
        elif answer.strip() not in written:
            self.write(f"\n{answer}")

    def end_line(self) -> None:
        """Keep what is printed next off the answer's last line, without adding to a piped answer."""
        if self._mid_line and (self._terminal or sys.stderr.isatty() or _one_log()):
            stream = sys.stdout if self._terminal else sys.stderr
            stream.write("\n")
            stream.flush()
        self._mid_line = False


def _one_log() -> bool:
    try:
        return os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
    except (OSError, ValueError):
        return False
