"""A scripted backend, for testing agents without a provider."""

from __future__ import annotations

import json
import re
from bisect import bisect
from collections import deque
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import accumulate
from typing import Any, Literal, Self

import anyio

from gearshift._util.text import as_text
from gearshift._util.threads import settle
from gearshift.types.backend import Backend, Profile, Request
from gearshift.types.model import Model
from gearshift.types.reply import Reply

__all__ = ["Call", "ScriptedBackend", "Turn"]


class Call:
    """A scripted tool call: `Call("weather", city="Oslo")`."""

    def __init__(self, name: str, /, **arguments: Any) -> None:
        self.name = name
        self.arguments = arguments


@dataclass(frozen=True, slots=True)
class Turn:
    """A scripted reply in full. Its words and calls are spread evenly between `first_token` and `seconds`."""

    text: Any = ""
    """Text, or a value to be sent as JSON."""
    _: KW_ONLY
    calls: Sequence[Call] = ()
    first_token: float = 0.0
    """The seconds before its first word or call."""
    seconds: float | None = None
    """When the reply ends; by default, at its first token."""
    finish: Literal["stop", "length", "refused"] | None = "stop"
    """Why the model stops. None cuts the stream."""
    error: Exception | None = None
    """Raised after the text and calls."""


class ScriptedBackend(Backend):
    """A backend that gives its replies in order, and fails the test on a call that it has no reply for.

    A reply is text, a `Call` or a list of them, a `Turn`, an exception to raise, any other value to send as JSON, or
    a function of the `Request` (sync or async) that returns one of those. `then` answers every call after the last
    reply. Used in a `with` block, it also fails the test if replies are left over. A late reply is waited for,
    unless `hedged` lets a second request take the next one, as it would from a provider.
    """

    def __init__(self, *replies: Any, then: Any = None, hedged: bool = False) -> None:
        self.requests: list[Request] = []
        """Every request that it has been sent, in order."""
        self._replies = deque(replies)
        self._then = then
        self._hedged = hedged

    def model(self, id: str = "scripted", **options: Any) -> Model:
        """A `Model` served by this backend. `options` are those of `Model`."""
        return Model(id, backend=self, **options)

    def describe(self, model: Model) -> Profile:
        """The profile of a scripted model, which reads documents and is hedged only if the backend was told so."""
        return Profile(hedged=self._hedged, documents=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None and self._replies:
            raise AssertionError(f"{len(self._replies)} scripted replies were not used; next is {self._replies[0]!r}")

    async def stream(self, request: Request, reply: Reply) -> None:
        """Keep the request, and write the next scripted reply at its scripted pace."""
        self.requests.append(request)
        if not self._replies and self._then is None:
            raise AssertionError(f"No scripted reply for call {len(self.requests)}: {request.messages[-1].text!r}")
        entry = self._replies.popleft() if self._replies else self._then
        turn = _as_turn(await settle(entry(request)) if callable(entry) else entry)

        pieces: list[str | Call] = [*re.findall(r"\s*\S+\s*|\s+", as_text(turn.text)), *turn.calls]
        kept = list(accumulate(len(piece) if isinstance(piece, str) else 0 for piece in pieces))
        if request.max_tokens and (room := bisect(kept, 4 * request.max_tokens)) < len(pieces):
            seconds = turn.first_token + max(0.0, (turn.seconds or 0.0) - turn.first_token) * room / len(pieces)
            turn, pieces = replace(turn, seconds=seconds, finish="length"), pieces[:room]
        start = anyio.current_time() + turn.first_token
        writing = max(0.0, (turn.seconds or 0.0) - turn.first_token)
        await anyio.sleep_until(start)
        for number, piece in enumerate(pieces):
            if writing and number:
                await anyio.sleep_until(start + writing * number / len(pieces))
            if isinstance(piece, Call):
                reply.add_call(index=number, name=piece.name, arguments=json.dumps(piece.arguments))
            else:
                reply.add_text(piece)
        if writing:
            await anyio.sleep_until(start + writing)
        if turn.error:
            raise turn.error
        if turn.finish:
            reply.finish(turn.finish)


def _as_turn(entry: Any) -> Turn:
    if isinstance(entry, Turn):
        return entry
    if isinstance(entry, Exception):
        return Turn(error=entry)
    if isinstance(entry, Call):
        return Turn(calls=[entry])
    if isinstance(entry, list | tuple) and entry and all(isinstance(each, Call) for each in entry):
        return Turn(calls=entry)
    return Turn(entry)
