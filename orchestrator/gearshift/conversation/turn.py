"""One turn as the application sees it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Self

from gearshift._util.task_set import join
from gearshift.conversation.response import Response
from gearshift.errors import GearshiftError
from gearshift.events import Event
from gearshift.types.conversation import PreparedReply
from gearshift.types.result import Result


class ConversationTurn:
    """One turn. Use with `async with`, iterate for events, then read `result`. Leaving early interrupts it."""

    def __init__(self, begin: Callable[[], Awaitable[Response]], end: Callable[[Response], None]) -> None:
        self._begin = begin
        self._end = end
        self._used = False
        self._begun: Response | None = None

    @property
    def result(self) -> Result[str]:
        """The turn's result, which is ready once the events have ended or the block has been left."""
        if self._response.result is None:
            raise GearshiftError("The turn has no result yet. Read its events to the end first.")
        return self._response.result

    @property
    def text(self) -> str:
        """What the user has heard of it, the acknowledgement and fillers included."""
        return self._response.speech.text[: self._response.speech.heard]

    @property
    def first_text(self) -> float | None:
        """Seconds from entering the turn to its first text; None until there is any."""
        return self._response.first_text

    @property
    def prepared(self) -> PreparedReply | None:
        """The prepared reply that answers it, with its payload. It is known as soon as the block is entered."""
        return self._response.prepared

    @property
    def acknowledged(self) -> bool:
        """Whether its first text was the acknowledgement."""
        return self._response.acknowledged

    @property
    def interrupted(self) -> bool:
        """Whether it was stopped before the user had heard all of it."""
        return self._response.interrupted

    async def __aenter__(self) -> Self:
        if self._used:
            raise GearshiftError("This turn has been used. Call chat.say again for another.")
        self._used = True
        self._begun = await self._begin()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._response.stop()
        await join(self._response.task)
        self._finish()
        if kind is None:
            self._response.speech.events.raise_error()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        try:
            return await self._response.speech.read()
        except Exception:  # the end of the events, or what ended them
            self._finish()
            raise

    @property
    def _response(self) -> Response:
        if self._begun is None:
            raise GearshiftError("Enter the turn first: `async with chat.say(text) as turn:`.")
        return self._begun

    def _finish(self) -> None:
        self._response.amend_result()
        self._end(self._response)
