"""An ask as numbers. Words are hashed into a few thousand slots, so the ask itself is not kept."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from zlib import crc32

from gearshift.forecast.learning.stored import stored_as
from gearshift.types.messages import Message, text_tokens

SLOTS = 2**14
LENGTH, NUMBERS, LINES, DIFFICULTY, TOOLS, FIRST_WORD = range(6)

_WORD = re.compile(r"[\u2e80-\ud7ff]{1,2}|[^\W\d\u2e80-\ud7ff]+|[^\w\s]")
"""Scripts without spaces are read two characters at a time."""
_ASCII_WORD = re.compile(rb"[a-z_]+|[^\w\s\x1c-\x1f]")
"""The same words in lowercase ASCII, found in half the time."""
_NUMBER = re.compile(r"\d\d*")
_EDGE = 500
_BRIEF_TOKENS = 12


@stored_as("measures words variant")
@dataclass(frozen=True, slots=True)
class Features:
    """An ask as a sparse vector."""

    measures: tuple[tuple[int, float], ...]
    """Slots and their values."""
    words: tuple[int, ...]
    """Slots that share one unit of weight."""
    variant: int = 0
    """A few bits that tell apart asks with the same words, such as two sums."""


def features_of(
    ask: str, history: Sequence[Message], *, difficulty: float | None, kind: str | None, has_tools: bool
) -> Features:
    """A brief reply such as "yes, do it" is judged with the exchange that it answers."""
    if history and text_tokens(ask) <= _BRIEF_TOKENS and not ask.rstrip().endswith(("?", "\uff1f")):
        spoken = [message.text for message in history[-20:] if message.role in ("user", "assistant") and message.text]
        ask = "\n".join([*spoken[-2:], ask])
    text = (ask if len(ask) <= 2 * _EDGE else f"{ask[:_EDGE]} {ask[-_EDGE:]}").lower()
    data = text.encode(errors="replace")
    words = _ASCII_WORD.findall(data) if text.isascii() else map(str.encode, _WORD.findall(data.decode()))
    measures = [
        (LENGTH, min(math.log1p(text_tokens(ask)) - 4, 4.0)),
        (NUMBERS, math.log1p(len(_NUMBER.findall(text))) - 1),
        (LINES, math.log1p(text.count("\n")) / 2),
    ]
    if difficulty is not None:
        measures.append((DIFFICULTY, 2 * difficulty - 1))
    if has_tools:
        measures.append((TOOLS, 1.0))
    if kind:
        measures.append((_slots([f"kind {kind.lower()}".encode(errors="replace")])[0], 1.0))
    return Features(tuple(measures), _slots(words), crc32(data) % 256)


def _slots(words: Iterable[bytes]) -> tuple[int, ...]:
    return tuple(sorted({FIRST_WORD + code % (SLOTS - FIRST_WORD) for code in map(crc32, words)}))
