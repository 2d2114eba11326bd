"""Reasoning that a model writes between `<think>` tags, which is kept out of its answer."""

from __future__ import annotations

from collections.abc import Callable

from gearshift.backend import Reply

_OPEN, _CLOSE = "<think>", "</think>"


class ThinkFilter:
    """A filter on a reply's text. Only a tag that opens the text counts, so an answer may quote one.

    `add` is rebound as the state changes, and ends as the reply's own method: the answer itself pays nothing.
    """

    def __init__(self, reply: Reply, *, starts_thinking: bool = False) -> None:
        self._reply = reply
        self._held = ""
        self._untagged: list[str] | None = [] if starts_thinking else None
        self.add: Callable[[str], None] = self._opening

    def end(self) -> None:
        """Release what was held back in case it was reasoning."""
        if self.add == self._opening:
            self._reply.add_text(self._held if self._held.strip() else "")
        elif self.add == self._thinking and self._untagged and self._reply.finished == "stop":
            self._reply.add_text("".join(self._untagged))
        self.add = self._reply.add_text

    def _opening(self, delta: str) -> None:
        text = self._held + delta
        start = text.lstrip()
        if len(start) < len(_OPEN) and _OPEN.startswith(start) and len(text) < 1_000:
            self._held = text
            return
        self._held = ""
        if start.startswith(_OPEN):
            self._untagged, text = None, start.removeprefix(_OPEN)
            self.add = self._thinking
        else:
            self.add = self._reply.add_text if self._untagged is None else self._thinking
        self.add(text)

    def _thinking(self, delta: str) -> None:
        text = self._held + delta
        _, closed, answer = text.partition(_CLOSE)
        self._reply.add_reasoning(delta[: len(delta) - len(answer)])
        if closed:
            self.add = self._gap
            self.add(answer)
            return
        self._held = text[-len(_CLOSE) :]
        if self._untagged is not None:
            self._untagged.append(delta)

    def _gap(self, delta: str) -> None:
        if answer := delta.lstrip():
            self.add = self._reply.add_text
            self.add(answer)
        else:
            self._reply.add_reasoning(delta)
