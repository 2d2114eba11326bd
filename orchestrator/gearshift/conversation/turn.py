"""One turn as the application sees it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Self

from gearshift.conversation.response import Talk
from gearshift.conversation.task_set import join
from gearshift.errors import GearshiftError
from gearshift.events import Event
from gearshift.types.conversation import PreparedReply
from gearshift.types.result import Result


class Turn:
    """Use with `async with`, iterate for events, then read `result`. Leaving the block early interrupts the reply."""

    def __init__(self, begin: Callable[[], Awaitable[Talk]], end: Callable[[Talk], None]) -> None:
        self._begin = begin
        self._end = end
        self._used = False
        self._begun: Talk | None = None

    @property
    def result(self) -> Result[str]:
        """Ready once the events have ended, or the block has been left."""
        if self._talk.result is None:
            raise GearshiftError("The turn has no result yet. Read its events to the end first.")
        return self._talk.result

    @property
    def text(self) -> str:
        """What the user has heard of it, the acknowledgement included."""
        return self._talk.speech.text[: self._talk.speech.heard]

    @property
    def first_text(self) -> float | None:
        """Seconds from entering the turn to its first text; None until there is any."""
        return self._talk.first_text

    @property
    def prepared(self) -> PreparedReply | None:
        """The prepared reply that answers it, with its payload. It is known as soon as the block is entered."""
        return self._talk.prepared

    @property
    def acknowledged(self) -> bool:
        """Whether its first text was the acknowledgement."""
        return bool(self._talk.acknowledged)

    @property
    def interrupted(self) -> bool:
        return self._talk.interrupted

    async def __aenter__(self) -> Self:
        if self._used:
            raise GearshiftError("This turn has been used. Call chat.say again for another.")
        self._used = True
        self._begun = await self._begin()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._talk.stop()
        await join(self._talk.task)
        self._finish(quietly=kind is not None)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        try:
            return await self._talk.speech.read()
        except StopAsyncIteration:
            pass
        self._finish(quietly=False)
        raise StopAsyncIteration

    @property
    def _talk(self) -> Talk:
        if self._begun is None:
            raise GearshiftError("Enter the turn first: `async with chat.say(text) as turn:`.")
        return self._begun

    def _finish(self, *, quietly: bool) -> None:
        talk = self._talk
        talk.amend_result()
        self._end(talk)
        error, talk.error = talk.error, None
        if error and not quietly:
            raise error
