"""Compaction: a history shortened to fit a number of tokens, without a model call.

The history is replayed turn by turn, and halved whenever it overflows. What is left out therefore depends only on what
came before, so each request extends the last until the next overflow, in this run or a later one.
"""

from __future__ import annotations

from bisect import insort
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain
from operator import attrgetter

from gearshift.prompts import clip, prompt
from gearshift.types.messages import Message, is_note, message_tokens, text_tokens, without_attachments

_DIGEST_TOKENS = 2_000
_LINE_CHARACTERS = 120
_SHORTEST_CLIP = 200
_MOST_NAMED = 10
_OPENERS = ("user", "assistant")


@dataclass(frozen=True, slots=True)
class Compacted:
    """A history as it is to be sent, and what it lost."""

    messages: list[Message]
    left_out: int
    """How many messages are gone."""
    clipped: int
    """How many of the rest lost their middle."""


@dataclass(slots=True, eq=False)
class _MessageGroup:
    """A user's or a model's message with the results and notices after it. It stays or goes whole."""

    number: int
    whole: list[Message]
    shown: list[Message]
    tokens: int

    @property
    def is_users(self) -> bool:
        return self.whole[0].role == "user"


class Compactor:
    """The compaction of one history as it grows. Each call does work only for what is new and what is kept."""

    def __init__(self, room: int) -> None:
        self._digest_room = min(room // 8, _DIGEST_TOKENS)
        self._room = room - self._digest_room - message_tokens([_marker(0, (), 0)])
        self._restart(())

    def _restart(self, messages: Sequence[Message]) -> None:
        self._seen: tuple[Message, ...] = ()
        self._system = [each for each in messages if each.role == "system"]
        self._kept: list[_MessageGroup] = []
        self._gone: list[_MessageGroup] = []
        self._lost: deque[str] = deque(maxlen=_MOST_NAMED)
        """The names of the latest PDFs to go."""
        self._count = self._tokens = self._left_out = 0
        self._marker: Message | None = None
        self._notes: deque[tuple[_MessageGroup, Message]] = deque()
        self._note_tokens = 0

    def compact(self, messages: Sequence[Message]) -> Compacted:
        """The task, which is the user's last message, and system messages stay whole even if they do not fit.

        The latest notes stay too, in up to a quarter of the room.
        """
        whole, done = tuple(messages), len(self._seen)
        new = whole[done:]
        continues = done and whole[:done] == self._seen and all(each.role in _OPENERS for each in new[:1])
        if not continues or any(each.role == "system" for each in new):
            self._restart(whole)
            new = tuple(each for each in whole if each.role != "system")
        self._seen = whole
        room = self._room - message_tokens(self._system)
        for turn in _turns(new, self._count):
            self._kept.append(turn)
            self._tokens += turn.tokens
            self._keep_notes(turn, room // 4)
            if self._tokens > room - self._note_tokens:
                self._overflow(room - self._note_tokens)
        self._count += len(new)
        return self._result()

    def _keep_notes(self, turn: _MessageGroup, room: int) -> None:
        for note in filter(is_note, turn.whole):
            if (tokens := message_tokens([note])) <= room:
                self._notes.append((turn, note))
                self._note_tokens += tokens
        while self._notes and self._note_tokens > room:
            self._note_tokens -= message_tokens([self._notes.popleft()[1]])

    def _overflow(self, room: int) -> None:
        before, self._kept = self._kept, _make_room(self._kept, room)
        for turn in sorted(set(before).difference(self._kept), key=attrgetter("number")):
            self._lost += (document.name for message in turn.whole for document in message.documents)
            insort(self._gone, turn, key=attrgetter("number"))
            self._left_out += len(turn.whole)
            self._marker = None
        self._tokens = sum(each.tokens for each in self._kept)

    def _result(self) -> Compacted:
        parts = [(turn.number, turn.shown) for turn in self._kept]
        if self._gone:
            latest_first = (message for turn in reversed(self._gone) for message in reversed(turn.whole))
            lost = (f"- you can no longer see {name}" for name in reversed(self._lost))
            self._marker = self._marker or _marker(self._left_out, chain(lost, _lines(latest_first)), self._digest_room)
            parts.append((self._gone[-1].number, [self._marker]))
            kept = set(self._kept)
            parts += [(turn.number, [note]) for turn, note in self._notes if turn not in kept]
        shown = [message for _, part in sorted(parts, key=lambda part: part[0]) for message in part]
        clipped = sum(a.text != b.text for turn in self._kept for a, b in zip(turn.whole, turn.shown, strict=True))
        return Compacted([*self._system, *shown], self._left_out, clipped)


def compact(messages: Sequence[Message], room: int) -> Compacted:
    """`messages` within `room` tokens."""
    return Compactor(room).compact(messages)


def _turns(messages: Sequence[Message], offset: int) -> Iterator[_MessageGroup]:
    starts = [at for at, message in enumerate(messages) if not at or message.role in _OPENERS]
    for start, end in zip(starts, [*starts[1:], len(messages)], strict=False):
        whole = list(messages[start:end])
        yield _MessageGroup(offset + start, whole, whole, message_tokens(whole))


def _make_room(turns: list[_MessageGroup], room: int) -> list[_MessageGroup]:
    """Drop the oldest turns down to half of `room`.

    The opening request, the last two turns and the latest that the user attached something to go only if need be.
    """
    newest = turns[-1]
    task = next((turn for turn in reversed(turns) if turn.is_users), newest)
    opening = _opening(turns, room // 4)
    attached = [turn for turn in reversed(turns[len(opening) : -2]) if turn.is_users and turn.whole[0].attachments]
    sizes = accumulate(turn.tokens for turn in attached)
    spared = {turn for turn, tokens in zip(attached, sizes, strict=True) if tokens <= room // 2}
    total = sum(turn.tokens for turn in turns)
    gone: set[_MessageGroup] = set()

    def drop(candidates: Sequence[_MessageGroup], target: int) -> None:
        nonlocal total
        for turn in candidates:
            if total > target and turn is not task and turn not in gone:
                gone.add(turn)
                total -= turn.tokens

    drop([turn for turn in turns[len(opening) : -2] if turn not in spared], room // 2)
    drop([turn for turn in turns[-2:-1] if turn not in opening], room)
    if total > room:
        others = total - newest.tokens
        _clip(newest, newest.whole, room - others)
        if newest.tokens > room - (0 if newest is task else task.tokens):
            _clip(newest, list(map(_without_returned, newest.whole)), room - others)
        total = others + newest.tokens
    drop(turns if task.tokens <= room else turns[:-1], room)  # the newest goes only where that makes the rest fit
    return [turn for turn in turns if turn not in gone]


def _without_returned(message: Message) -> Message:
    """A message without the attachments that a tool returned, which cannot be shortened."""
    return message if message.role == "user" else without_attachments(message, prompt("attachments_too_long"))


def _opening(turns: list[_MessageGroup], room: int) -> list[_MessageGroup]:
    """The opening request, with any greeting and its cue before it, if they are all still there and fit."""
    number = 0
    for count, turn in enumerate(turns[:3], 1):
        if turn.number != number or (room := room - turn.tokens) < 0:
            break
        if turn.is_users:
            return turns[:count]
        number += len(turn.whole)
    return []


def _clip(turn: _MessageGroup, messages: list[Message], room: int) -> None:
    """Show a turn as `messages`, less the middle of their longest texts, but not the user's, until it fits."""
    turn.shown, turn.tokens = messages, message_tokens(messages)
    limit = max(len(message.text) for message in messages)
    while turn.tokens > room and limit > _SHORTEST_CLIP:
        limit = max(limit * 3 // 4, _SHORTEST_CLIP)
        turn.shown = [each if each.role == "user" else replace(each, text=clip(each.text, limit)) for each in messages]
        turn.tokens = message_tokens(turn.shown)


def _marker(count: int, latest_first: Iterable[str], room: int) -> Message:
    """Tells the model of the gap, with as much of its end as `room` holds, so that it repeats no work."""
    lines: list[str] = []
    for line in latest_first:
        if (room := room - text_tokens(line) - 1) < 0:
            break
        lines.append(line)
    return Message("notice", prompt("compacted", count=count, digest="\n".join(reversed(lines))))


def _lines(latest_first: Iterable[Message]) -> Iterator[str]:
    results: dict[str | None, str] = {}
    for message in latest_first:
        if message.role == "tool":
            results[message.call_id] = message.text
        for call in reversed(message.calls):
            yield f"- you called {call.name}({_start(call.arguments)}): {_start(results.get(call.id, ''))}"
        if message.text.strip() and message.role in ("user", "assistant"):
            yield f"- {'the user' if message.role == 'user' else 'you'} said: {_start(message.text)}"


def _start(text: str) -> str:
    return " ".join(text[:_LINE_CHARACTERS].split()) + ("..." if len(text) > _LINE_CHARACTERS else "")
