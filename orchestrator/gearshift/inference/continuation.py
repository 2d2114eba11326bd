"""A reply that goes on from text which the user has been given, and the proof that it does."""

from __future__ import annotations

import re
from dataclasses import replace

from gearshift.errors import ModelError
from gearshift.models.call import Listener, ModelCall
from gearshift.prompts import prompt
from gearshift.types.messages import Message
from gearshift.types.reply import CallDraft

_TAIL_CHARACTERS = 30
_WORD = re.compile(r"\w+")
_FRESH_START = re.compile(
    r"\W*(?:sure|ok|okay|yes|yeah|sorry|apologies|certainly|alright|hi|hello|hey|oops|actually|continuing"
    r"|of course|here is|here's|my apologies|i apologi[sz]e|let me|as i was)\b",
    re.IGNORECASE,
)


class Continuation(Listener):
    """The listener of such a reply. It passes on the whole text from its start, or raises `ModelError`.

    The model is asked to begin with the last words that were said. A reply is also taken if it repeats more or
    fewer of them, or reads as the rest of an unfinished sentence.
    """

    def __init__(self, call: ModelCall, said: str) -> None:
        self._call = call
        self._said = said
        tail = said.rstrip()[-_TAIL_CHARACTERS:]
        self._tail = (tail.partition(" ")[2] or tail if len(tail) == _TAIL_CHARACTERS else tail).strip()
        recent = said.rstrip()[-10 * _TAIL_CHARACTERS :]
        starts = [word.start() for word in _WORD.finditer(recent)][:-1]  # one word may come twice by chance
        self._repeats = sorted({said.strip(), self._tail, *(recent[at:] for at in starts)}, key=len, reverse=True)
        self._held: str | None = ""

    def request(self) -> ModelCall:
        so_far = Message("assistant", self._said), Message("notice", prompt("continue", tail=self._tail))
        return replace(self._call, messages=[*self._call.messages, *so_far], _listener=self)

    def joined(self, text: str) -> str | None:
        """What was said and what `text` adds to it, or None if `text` does not go on from it."""
        said = self._said
        for repeat in self._repeats:
            if text.lstrip().startswith(repeat):
                rest = text.lstrip().removeprefix(repeat)
                return said + (rest.lstrip() if said[-1].isspace() else rest)
        return said + text if _reads_on(said, text) and not self._may_be_a_repeat(text) else None

    def whole(self, text: str) -> str:
        """The text of the finished reply, with what was said before it."""
        if (joined := self.joined(text)) is None:
            raise ModelError("it did not go on from where its reply was cut off", fault="incomplete")
        return joined

    def text(self, delta: str) -> None:
        if self._held is None:
            self._call._listener.text(delta)
            return
        self._held += delta
        opening = self._held.lstrip()
        is_clear = len(opening) >= _TAIL_CHARACTERS or opening.startswith(tuple(self._repeats))
        if is_clear and not self._may_be_a_repeat(opening, growing=True):
            self.release()

    def release(self) -> None:
        """Pass on what has been held back."""
        if self._held:
            whole, self._held = self.whole(self._held), None
            self._call._listener.text(whole)

    def call(self, draft: CallDraft) -> None:
        self._call._listener.call(draft)

    def said(self) -> str:
        return self._call._listener.said()

    def failed(self) -> str:
        return self._call._listener.failed()

    def _may_be_a_repeat(self, text: str, *, growing: bool = False) -> bool:
        """Whether `text` is a part of a repeat. While it is `growing`, the space after one is waited for too."""
        opening = text.strip() if growing else text.lstrip()
        return bool(opening) and any(each.startswith(opening) for each in self._repeats)


def _reads_on(said: str, text: str) -> bool:
    """Whether `text`, which repeats nothing, can only be the rest of the sentence that `said` breaks off in."""
    opening = text.lstrip()[:_TAIL_CHARACTERS]
    if not opening:
        return True
    first, again = (_WORD.findall(each.lstrip()[:_TAIL_CHARACTERS].casefold())[:2] for each in (said, opening))
    if _FRESH_START.match(opening) or (first and first[0] in again[:1] and (len(first[0]) > 3 or first == again)):
        return False
    if opening[0].islower():
        return said.rstrip()[-1] not in ".!?" and not (said[-1].isdecimal() and text[0].isalpha())
    if opening[0] == ")":
        return said.count("(") > said.count(")")
    return text[0] in ",.;:!?" and not opening.startswith("..") and said[-1] not in ",.;:!? \n"
