"""Stop sequences, which hold even where the provider has none."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import anyio

from gearshift.types.backend import Backend, Request
from gearshift.types.reply import Finish, Reply


class StoppingReply(Reply):
    """A reply that ends at the first stop sequence. Text that may be the start of one is held back."""

    def __init__(self, stops: Sequence[str], **options: Any) -> None:
        super().__init__(**options)
        self._stops = stops
        self._held = ""
        self._scope = anyio.CancelScope()

    async def receive(self, backend: Backend, request: Request) -> None:
        with self._scope:
            await backend.stream(request, self)

    def add_text(self, delta: str) -> None:
        if self._scope.cancel_called:
            return
        text, self._held = self._held + delta, ""
        if found := [at for stop in self._stops if (at := text.find(stop)) >= 0]:
            super().add_text(text[: min(found)])
            self.finish("stop")
            self._scope.cancel()
            return
        starts = range(max(0, len(text) - max(map(len, self._stops)) + 1), len(text))
        safe = next((at for at in starts if any(stop.startswith(text[at:]) for stop in self._stops)), len(text))
        self._held = text[safe:]
        super().add_text(text[:safe])

    def add_call(self, **fields: Any) -> None:
        if not self._scope.cancel_called:
            super().add_call(**fields)

    def finish(self, reason: Finish = "stop") -> None:
        if not self._scope.cancel_called:
            super().add_text(self._held)
            self._held = ""
            super().finish(reason)
