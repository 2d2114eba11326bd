"""A reply that is started on a partial transcript, before the user has finished speaking."""

from __future__ import annotations

import asyncio

from gearshift.conversation.prepared import normalize
from gearshift.conversation.response import Response
from gearshift.runtime.request import RunRequest

_SECONDS = 10
"""How long a reply waits to be wanted, before what it has read counts as stale."""
_LONGEST = 10_000


class EarlyStart:
    """The words that the user seems to be saying, and the reply that has been started on them."""

    def __init__(self) -> None:
        self.words: str | None = None
        self._response: Response | None = None
        self._expiry: asyncio.TimerHandle | None = None

    def hear(self, text: str) -> None:
        self.words = text if len(text) <= _LONGEST and normalize(text) else None

    def hold(self, response: Response) -> None:
        self._response = response
        self._expiry = asyncio.get_running_loop().call_later(_SECONDS, self.drop)

    def fits(self, request: RunRequest) -> bool:
        """Whether the reply answers the same words, with nothing having happened since."""
        early, task = self._response, request.task
        if not early or early.spent or task.role != "user" or task.attachments or len(task.text) > _LONGEST:
            return False
        return normalize(early.request.task.text) == normalize(task.text) and early.request.history == request.history

    def take(self, request: RunRequest) -> Response | None:
        """The reply if it fits. Otherwise it is dropped."""
        response = None
        if self.fits(request):
            response, self._response = self._response, None
        self.drop()
        return response

    def drop(self) -> None:
        if self._response:
            self._response.stop()
        if self._expiry:
            self._expiry.cancel()
        self._response = self._expiry = None
