"""What the readers of every protocol's stream have in common."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gearshift.backend import Reply
from gearshift.internal import Finish, Lane
from gearshift_adapters.models.chat_request import STARTS_THINKING
from gearshift_adapters.models.failures import failure
from gearshift_adapters.models.history import Json
from gearshift_adapters.models.target import ProviderTarget
from gearshift_adapters.models.think_tags import ThinkFilter

_LANES: Mapping[str, Lane] = {"priority": "priority", "fast": "priority", "flex": "flex"}


class StreamReader:
    """A reader of one reply's decoded events, then `end`. It raises `ModelError` for an error that they report."""

    def __init__(self, reply: Reply, target: ProviderTarget) -> None:
        self._reply = reply
        self._target = target
        self._text = ThinkFilter(reply, starts_thinking=bool(target.model.params.get(STARTS_THINKING)))
        self.finish: Finish | None = None

    def read(self, event: Json) -> bool | None:
        """Returns true if no event is to follow this one."""
        raise NotImplementedError

    def read_whole(self, body: Json) -> None:
        """Read the reply of a server that does not stream."""
        raise NotImplementedError

    def read_done(self) -> None:
        """The server sent `[DONE]`."""

    def end(self) -> None:
        """The stream is over."""
        if self.finish is None:
            raise failure(self._target, "incomplete", "was cut off", "the stream ended before the reply did")
        self._reply.finish("refused" if self._reply.refusal else self.finish)
        self._text.end()

    def _read_lane(self, served: str) -> None:
        self._reply.lane = _LANES.get(served, "standard")

    def _read_refusal(self, delta: str) -> None:
        self._reply.add_reasoning(delta)
        self._reply.refusal += delta


def token_count(value: Any) -> int:
    return int(value) if value and isinstance(value, int | float) and 0 < value < 1e12 else 0
