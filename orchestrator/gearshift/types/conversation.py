"""What a conversation is given. It is here so that `gearshift.conversation` need not be imported at start-up."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypedDict

from gearshift._util.threads import is_async
from gearshift.errors import ConfigError
from gearshift.types.budget import Budget
from gearshift.types.messages import Message
from gearshift.types.model import Allow
from gearshift.types.per_run import Instructions
from gearshift.types.routes import Route


@dataclass(frozen=True, slots=True)
class PreparedReply:
    """A reply that is given with no model call."""

    text: str | None = None
    """None has a model write it at warm-up."""
    _: KW_ONLY
    payload: Any = field(default=None, repr=False)
    """Anything, such as audio. A function (sync or async) is called with the text at warm-up, to make it."""
    match: Callable[[str], object] | None = None
    """Accepts further utterances. It is asked about each clause, and must accept them all."""

    def __post_init__(self) -> None:
        if self.text is not None and not (isinstance(self.text, str) and self.text.strip()):
            raise ConfigError(f"A prepared reply is {self.text!r:.80}. Give text, or None to have it written.")
        if self.match is not None and (not callable(self.match) or is_async(self.match)):
            raise ConfigError("match must be a plain function, not an async one, that takes text and returns a bool.")


class ConversationOptions(TypedDict, total=False):
    """The options of `Orchestrator.conversation`."""

    budget: Budget | None
    deps: Any
    replies: Mapping[Any, str | PreparedReply | None] | None
    history: Sequence[Message] | str | bytes | None
    route: Route | str | None
    allow: Allow | None
    instructions: Instructions | None
    tools: Iterable[Callable[..., Any]] | None
    usd: float | None
    acknowledgement: str | None
    filler: str | Sequence[str] | None
    filler_seconds: float | None
    thinking: Budget | bool
