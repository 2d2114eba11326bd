"""The lengths of the replies that a job's calls have had, by which its next calls reserve."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable

_REMEMBERED = 50


class ReplySizes:
    """The latest replies' output tokens, for each kind of call."""

    def __init__(self) -> None:
        self._latest: dict[Hashable, deque[int]] = {}

    def add(self, kind: Hashable, tokens: int) -> None:
        self._latest.setdefault(kind, deque(maxlen=_REMEMBERED)).append(tokens)

    def enough(self, kind: Hashable) -> float | None:
        """A limit that few replies will reach, or None before the first. Short ones end first, so few say little."""
        latest = self._latest.get(kind)
        return (2 + 8 / len(latest)) * max(latest) if latest else None
