"""One model call as a strategy asks for it, and what comes back.

Hooks see both. The fields with an underscore are for the rest of gearshift, and pass through `dataclasses.replace`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from gearshift.models.endpoints import Endpoint, Needs
from gearshift.telemetry.spans import Usage
from gearshift.types.backend import Purpose, ToolSpec
from gearshift.types.context import Context
from gearshift.types.messages import Message, ToolCall, message_tokens, text_tokens
from gearshift.types.model import Lane
from gearshift.types.reply import CallDraft, Finish
from gearshift.types.settings import ModelSettings


class Listener:
    """The receiver of a reply while it streams. This one ignores it."""

    def text(self, delta: str) -> None:
        """More visible text."""

    def call(self, draft: CallDraft) -> None:
        """A tool call's arguments are complete."""

    def said(self) -> str:
        """The text that the user has been given so far."""
        return ""

    def failed(self) -> str:
        """The stream failed. Drop what can be dropped, and return the text that the user has already been given."""
        return ""


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelCall:
    """A call that is about to be made, as a hook sees it. It is not yet bound to a model."""

    tier: str
    """The tier or specialist whose models are tried first."""
    messages: Sequence[Message]
    system: str = ""
    """The instructions."""
    tools: Sequence[ToolSpec] = ()
    schema: Mapping[str, Any] | None = None
    """The JSON schema of the final answer, if it is typed."""
    max_tokens: int | None = None
    settings: ModelSettings | None = None
    purpose: Purpose = "step"
    """What the run wants the reply for."""
    lane: Lane | None = None
    """The lane to ask the tier's own models for, in place of their usual one."""
    sample: int = 0
    """Tells apart the attempts at one step, such as a race's drafts, which may be sent the same."""
    stream: bool = True
    """Whether the reply is passed on as it is written. If not, it is once every hook has returned."""
    context: Context[Any] = field(default=Context(deps=None), repr=False, compare=False)
    """The run's `Context`."""
    _scope: Any = field(default=None, repr=False, compare=False)
    """The step that is calling, if one is. It gives `context` its workspace."""
    _endpoint: Endpoint | None = field(default=None, repr=False, compare=False)
    """For our own hooks: the model that will be tried first."""
    _listener: Listener = field(default=Listener(), repr=False, compare=False)
    _on_tool_call: Callable[[], None] | None = field(default=None, repr=False, compare=False)
    """Called when the model begins to write a tool call."""
    _prefer: Endpoint | None = field(default=None, repr=False, compare=False)
    """Tried before the tier's own, so that a tool loop stays with the model that it began with."""
    _avoid: Sequence[Endpoint] = field(default=(), repr=False, compare=False)
    """Those that have already failed it."""
    _due: float = field(default=math.inf, repr=False, compare=False)
    """When its step must have ended, if that is before the deadline."""
    _backed: bool = field(default=False, repr=False, compare=False)
    """Another route stands behind it, so it sends no request to another tier for being slow."""


def needs_of(call: ModelCall) -> Needs:
    return measure(call.system, call.messages, call.tools)


def measure(system: str, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> Needs:
    history = message_tokens(messages)
    images, documents = any(each.images for each in messages), any(each.documents for each in messages)
    return Needs(preamble_tokens(system, tools) + history, bool(tools), images, documents, history)


def preamble_tokens(system: str, tools: Sequence[ToolSpec]) -> int:
    """The size of what a prompt has besides its messages."""
    tokens = text_tokens(system)
    for spec in tools:
        tokens += text_tokens(spec.description) + 10 + 15 * len(spec.parameters.get("properties", ()))
    return tokens


@dataclass(frozen=True, slots=True)
class Completion:
    """A model's whole reply, as a hook gets it from `next` or makes it up."""

    text: str
    calls: Sequence[CallDraft] = ()
    """Its tool calls. Each has a `name` and `arguments()`."""
    finish: Finish = "stop"
    """Why it ended: "stop", or "length" if it was cut at a token limit."""
    usage: Usage = Usage()  # noqa: RUF009
    opaque: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """What only its author can read, such as signed reasoning."""
    _endpoint: Endpoint | None = field(default=None, repr=False)
    """The model that wrote it."""
    _origin: Literal["model", "steered", "hook", "format"] = field(default="model", repr=False)
    """Whether a hook sent the call to another tier, or gave this reply without a call.

    A `format` reply is a fixed step round the model's own work, so it is no turn and the attempt is still the model's.
    """


def as_message(reply: Completion, calls: tuple[ToolCall, ...] = ()) -> Message:
    model = reply._endpoint.model.id if reply._endpoint else None
    return Message("assistant", reply.text, calls=calls, model=model, opaque=reply.opaque)
