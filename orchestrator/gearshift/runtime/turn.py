"""What sets a single turn apart from a whole run, and what one turn of a caller's tool loop leaves for the next."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gearshift.models.endpoints import Endpoint
from gearshift.types.messages import Message
from gearshift.types.settings import ModelSettings
from gearshift.types.tool import Toolset

AUTHOR, RETURNED_AT = "endpoint", "returned_at"
"""Entries in the `opaque` of a reply whose calls were handed back: its endpoint's name, and the Unix time."""


@dataclass(frozen=True, slots=True)
class TurnTerms:
    """The arguments of `Orchestrator.complete` that a run does not have."""

    progress: Sequence[Message]
    """The messages since the user last spoke."""
    tools: Toolset
    settings: ModelSettings | None
    max_tokens: int | None

    @property
    def last_calls(self) -> Message | None:
        """The reply whose tool calls this turn goes on from, if it does."""
        last = next((each for each in reversed(self.progress) if each.role == "assistant"), None)
        return last if last and last.calls else None

    def author(self, endpoints: Iterable[Endpoint]) -> Endpoint | None:
        """Which of these wrote that reply."""
        if (last := self.last_calls) is None:
            return None
        name = last.opaque.get(AUTHOR)
        return next((each for each in endpoints if (each.name == name if name else each.model.id == last.model)), None)
