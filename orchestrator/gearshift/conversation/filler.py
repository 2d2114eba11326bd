"""Words for a long silence in a turn."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from gearshift._util.validation import require_number
from gearshift.errors import ConfigError

_SECONDS = 2.5
_SHORTEST_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class Filler:
    """A conversation's phrases, which are said in rotation, and the silence that calls for one."""

    phrases: Iterator[str]
    seconds: float

    @classmethod
    def of(cls, given: str | Sequence[str] | None, seconds: float | None) -> Filler | None:
        if given is None:
            if seconds is not None:
                raise ConfigError("filler_seconds needs words to say. Give filler too.")
            return None
        phrases = list(given) if isinstance(given, list | tuple) else [given]
        if not (phrases and all(isinstance(each, str) and each.strip() for each in phrases)):
            raise ConfigError(f"filler is {given!r:.80}. Give text, a list of texts, or None to say nothing.")
        seconds = _SECONDS if seconds is None else seconds
        require_number("filler_seconds", seconds, low=_SHORTEST_SECONDS)
        return cls(itertools.cycle(map(str, phrases)), seconds)


class SilenceTimer:
    """The timer of one turn's silences. It stands still from a model's first word until that model calls a tool."""

    def __init__(self, seconds: float, speak: Callable[[], None]) -> None:
        self._seconds = seconds
        self._speak = speak
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None

    def start(self, since: float | None = None) -> None:
        """Begin to time a silence, unless one is being timed already."""
        if self._timer is None:
            self._timer = self._loop.call_at((self._loop.time() if since is None else since) + self._seconds, self._due)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _due(self) -> None:
        self._timer = None
        self._speak()
        self.start()
