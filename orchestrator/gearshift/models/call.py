"""One model call as a strategy asks for it, and what comes back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gearshift.models.endpoints import Endpoint, Needs
from gearshift.types.backend import Purpose, ToolSpec
from gearshift.types.messages import Message, message_tokens, text_tokens
from gearshift.types.model import Lane
from gearshift.types.reply import CallDraft, Reply


class Listener:
    """Hears a reply as it streams. This one ignores it."""

    def text(self, delta: str) -> None:
        """More visible text."""

    def calling(self) -> None:
        """A tool call has begun."""

    def call(self, draft: CallDraft) -> None:
        """A tool call's arguments are complete."""

    def failed(self) -> str:
        """The stream failed. Drop what can be dropped, and return the text that the user has already been given."""
        return ""


@dataclass(slots=True, kw_only=True)
class ModelCall:
    """A request that is not yet bound to a model. `tier` names the models to try first."""

    tier: str
    messages: Sequence[Message]
    system: str = ""
    tools: Sequence[ToolSpec] = ()
    schema: Mapping[str, Any] | None = None
    max_tokens: int | None = None
    purpose: Purpose = "step"
    lane: Lane | None = None
    """The lane to ask the tier's own models for, in place of their usual one."""
    listener: Listener = Listener()  # noqa: RUF009
    prefer: Endpoint | None = None
    """Tried before the tier's own, so that a tool loop stays with the model that it began with."""
    avoid: Sequence[Endpoint] = ()
    """Those that have already failed it."""

    def needs(self) -> Needs:
        return measure(self.system, self.messages, self.tools)


def measure(system: str, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> Needs:
    schemas = sum(
        text_tokens(spec.description) + 10 + 15 * len(spec.parameters.get("properties", ())) for spec in tools
    )
    tokens = text_tokens(system) + message_tokens(messages) + schemas
    return Needs(tokens, bool(tools), any(message.images for message in messages))


@dataclass(slots=True)
class Completion:
    """A whole reply, and who wrote it."""

    endpoint: Endpoint
    reply: Reply
    text: str
    output_tokens: int
