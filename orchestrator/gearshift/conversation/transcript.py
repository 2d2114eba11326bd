"""A conversation's history: what the user heard, and every call that was made."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from gearshift.inference.compaction import compact
from gearshift.prompts import clip, prompt
from gearshift.types.messages import Message, ToolCall, message_tokens, without_tool_turns

_MOST_TOKENS = 64_000
_MOST_PDF_TOKENS = 300_000
_RESULT_CHARACTERS = 2_000


class Transcript:
    """A history whose last turn stays open, since the user may yet interrupt its playback. News waits behind it."""

    def __init__(self, messages: Iterable[Message]) -> None:
        self._settled = list(messages)
        self._tokens = message_tokens(self._settled)
        self._last: Callable[[], list[Message]] = list
        self._news: list[Message] = []

    def messages(self) -> list[Message]:
        return [*self._settled, *self._last(), *self._news]

    def note(self, text: str) -> None:
        self._news.append(Message("notice", text))

    def open(self, turn: Callable[[], list[Message]]) -> None:
        """Begin a turn whose messages `turn` gives. The one before must have been settled."""
        self._last = turn

    def settle(self) -> None:
        """Close the last turn, which can change no more. Past a bound, the oldest are summed up."""
        latest = [*self._last(), *self._news]
        self._settled += latest
        self._tokens += message_tokens(latest)
        self._last, self._news = list, []
        if self._tokens > _MOST_TOKENS and self._tokens > _MOST_TOKENS + (extra := self._room_for_pdfs()):
            self._settled = compact(self._settled, _MOST_TOKENS * 3 // 4 + extra).messages
            self._tokens = message_tokens(self._settled)

    def _room_for_pdfs(self) -> int:
        """The tokens to allow for documents: twice their size, since compaction spares them only in half its room."""
        return 2 * min(message_tokens(each for each in self._settled if each.documents), _MOST_PDF_TOKENS)


def as_heard(messages: Iterable[Message], spoken: str, heard: int) -> list[Message]:
    """A turn's messages, with the model's words cut to the first `heard` characters of `spoken`."""
    kept, at = [], 0
    for message in messages:
        if message.role == "assistant" and (words := message.text.strip()):
            start = spoken.find(words, at)
            said = ""
            if start >= 0 and not spoken[at:start].strip():
                at = start + len(words)
                said = spoken[start : min(at, heard)]
            if said != words:
                message = replace(message, text=said, opaque=message.opaque if message.calls else {})
        if message.role != "assistant" or message.text or message.calls:
            kept.append(message)
    if unfinished := spoken[at:heard].lstrip():
        kept.append(Message("assistant", unfinished))
    return kept


def restored(messages: Sequence[Message]) -> list[Message]:
    """A history from elsewhere. Nobody is left to report on a call that was still running when it was saved."""
    running = prompt("effect_running", call="")
    ended = prompt("effect_ended", call="", ending="\0", output="").partition("\0")[0]
    reports: Counter[str] = Counter()
    told = []
    for message in reversed(messages):
        if message.role == "notice" and ended in message.text:
            reports[message.text.partition(ended)[0]] += 1
        elif message.role == "notice" and message.text.endswith(running):
            call = message.text.removesuffix(running).strip()
            if reports[call]:
                reports[call] -= 1
            else:
                message = replace(message, text=prompt("effect_lost", call=call))
        told.append(message)
    return told[::-1]


def last_heard(messages: Sequence[Message]) -> str:
    return next((each.text for each in reversed(messages) if each.role == "assistant" and each.text), "")


def retold(messages: Iterable[Message], *, without: Collection[str]) -> list[Message]:
    """The history for a model that has other tools: calls become notices, and those of `without` are left out."""
    calls: dict[str, ToolCall] = {}
    told = []
    for message in messages:
        calls |= {call.id: call for call in message.calls if call.name not in without}
        told += without_tool_turns([message])
        if call := calls.get(message.call_id or ""):
            text = f"{call.name}({call.arguments}): {clip(message.text, _RESULT_CHARACTERS)}"
            told.append(Message("notice", text).attach(message.attachments))
    return told
