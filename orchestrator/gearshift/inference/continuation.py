"""A reply that goes on from text which the user has been given, and the proof that it does."""

from __future__ import annotations

from dataclasses import replace

from gearshift.errors import ModelError
from gearshift.models.call import Listener, ModelCall
from gearshift.prompts import prompt
from gearshift.types.messages import Message
from gearshift.types.reply import CallDraft

_TAIL_CHARACTERS = 30


class Continuation(Listener):
    """The listener of such a reply. It passes on the whole text from its start, or raises `ModelError`.

    The model is asked to begin with the last words that were said. A reply is also taken if it repeats all of them, or
    begins as no new answer would: in lower case, or with a mark that ends something.
    """

    def __init__(self, call: ModelCall, said: str) -> None:
        self._call = call
        self._said = said
        tail = said.rstrip()[-_TAIL_CHARACTERS:]
        self._tail = (tail.partition(" ")[2] or tail if len(tail) == _TAIL_CHARACTERS else tail).strip()
        self._held: str | None = ""

    def request(self) -> ModelCall:
        so_far = Message("assistant", self._said), Message("notice", prompt("continue", tail=self._tail))
        return replace(self._call, messages=[*self._call.messages, *so_far], listener=self)

    def joined(self, text: str) -> str | None:
        """What was said and what `text` adds to it, or None if `text` does not go on from it."""
        said = self._said
        for repeat in (said.strip(), self._tail):
            if text.lstrip().startswith(repeat):
                rest = text.lstrip().removeprefix(repeat)
                return said + (rest.lstrip() if said[-1].isspace() else rest)
        opening = text.lstrip()[:1]
        goes_on = not opening or opening.islower() or opening in ",.;:!?)"
        return said + text if goes_on and not self._may_be_a_repeat(text) else None

    def whole(self, text: str) -> str:
        """The text of the finished reply, with what was said before it."""
        if (joined := self.joined(text)) is None:
            raise ModelError("it did not go on from where its reply was cut off", fault="incomplete")
        return joined

    def text(self, delta: str) -> None:
        if self._held is None:
            self._call.listener.text(delta)
            return
        self._held += delta
        if self._held.strip() and not self._may_be_a_repeat(self._held, growing=True):
            self.release()

    def release(self) -> None:
        """Pass on what has been held back."""
        if self._held:
            whole, self._held = self.whole(self._held), None
            self._call.listener.text(whole)

    def call(self, draft: CallDraft) -> None:
        self._call.listener.call(draft)

    def said(self) -> str:
        return self._call.listener.said()

    def failed(self) -> str:
        return self._call.listener.failed()

    def _may_be_a_repeat(self, text: str, *, growing: bool = False) -> bool:
        """Whether `text` is a part of a repeat. While it is `growing`, the space after one is waited for too."""
        opening = text.strip() if growing else text.lstrip()
        return bool(opening) and any(each.startswith(opening) for each in (self._said.strip(), self._tail))
