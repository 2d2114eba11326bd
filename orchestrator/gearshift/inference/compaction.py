"""Compaction: a history shortened to fit a number of tokens, without a model call.

The history is replayed turn by turn, and halved whenever it overflows. What is left out therefore depends only on what
came before, so each request extends the last until the next overflow, in this run or a later one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gearshift.prompts import clip, prompt
from gearshift.types.messages import Message, message_tokens, text_tokens

_DIGEST_TOKENS = 2_000
_LINE_CHARACTERS = 120
_SHORTEST_CLIP = 200


@dataclass(frozen=True, slots=True)
class Compacted:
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


def compact(messages: Sequence[Message], room: int) -> Compacted:
    """`messages` within `room` tokens. The task, which is the user's last message, stays whole even if it is larger."""
    digest_room = min(room // 8, _DIGEST_TOKENS)
    room -= digest_room + message_tokens([_marker([], 0)])
    turns = list(_turns(messages))
    kept: list[_MessageGroup] = []
    total = 0
    for turn in turns:
        kept.append(turn)
        if (total := total + turn.tokens) > room:
            kept = _make_room(kept, room)
            total = sum(each.tokens for each in kept)
    staying = set(kept)
    gone = [turn for turn in turns if turn not in staying]
    lost = [message for turn in gone for message in turn.whole]
    parts = [(turn.number, turn.shown) for turn in kept]
    if gone:
        parts.append((gone[-1].number, [_marker(lost, digest_room)]))
    shown = [message for _, part in sorted(parts, key=lambda part: part[0]) for message in part]
    clipped = sum(a.text != b.text for turn in kept for a, b in zip(turn.whole, turn.shown, strict=True))
    return Compacted(shown, len(lost), clipped)


def _turns(messages: Sequence[Message]) -> Iterator[_MessageGroup]:
    starts = [at for at, message in enumerate(messages) if not at or message.role in ("user", "assistant")]
    for start, end in zip(starts, [*starts[1:], len(messages)], strict=False):
        whole = list(messages[start:end])
        yield _MessageGroup(start, whole, whole, message_tokens(whole))


def _make_room(turns: list[_MessageGroup], room: int) -> list[_MessageGroup]:
    """Drop the oldest turns down to half of `room`. The opening request and the last two turns go only if need be."""
    newest = turns[-1]
    task = next((turn for turn in reversed(turns) if turn.is_users), newest)
    opening = [turn for turn in turns[:1] if not turn.number and turn.is_users and turn.tokens <= room // 4]
    total = sum(turn.tokens for turn in turns)
    gone: set[_MessageGroup] = set()

    def drop(candidates: Sequence[_MessageGroup], target: int) -> None:
        nonlocal total
        for turn in candidates:
            if total > target and turn is not task and turn not in gone:
                gone.add(turn)
                total -= turn.tokens

    drop(turns[len(opening) : -2], room // 2)
    drop([turn for turn in turns[-2:-1] if turn not in opening], room)
    if total > room:
        others = total - newest.tokens
        _clip(newest, room - others)
        total = others + newest.tokens
    drop(turns if task.tokens <= room else turns[:-1], room)  # the newest goes only where that makes the rest fit
    return [turn for turn in turns if turn not in gone]


def _clip(turn: _MessageGroup, room: int) -> None:
    """Take the middle out of a turn's longest texts, but not the user's, until it fits."""
    limit = max(len(message.text) for message in turn.whole)
    while turn.tokens > room and limit > _SHORTEST_CLIP:
        limit = max(limit * 3 // 4, _SHORTEST_CLIP)
        turn.shown = [
            each if each.role == "user" else replace(each, text=clip(each.text, limit)) for each in turn.whole
        ]
        turn.tokens = message_tokens(turn.shown)


def _marker(lost: Sequence[Message], room: int) -> Message:
    """Tells the model of the gap, with as much of its end as `room` holds, so that it repeats no work."""
    lines: list[str] = []
    for line in _latest_first(lost):
        if (room := room - text_tokens(line) - 1) < 0:
            break
        lines.append(line)
    return Message("notice", prompt("compacted", count=len(lost), digest="\n".join(reversed(lines))))


def _latest_first(messages: Sequence[Message]) -> Iterator[str]:
    results: dict[str | None, str] = {}
    for message in reversed(messages):
        if message.role == "tool":
            results[message.call_id] = message.text
        for call in reversed(message.calls):
            yield f"- you called {call.name}({_start(call.arguments)}): {_start(results.get(call.id, ''))}"
        if message.text.strip() and message.role in ("user", "assistant"):
            yield f"- {'the user' if message.role == 'user' else 'you'} said: {_start(message.text)}"


def _start(text: str) -> str:
    return " ".join(text[:_LINE_CHARACTERS].split()) + ("..." if len(text) > _LINE_CHARACTERS else "")
