"""The seam between gearshift and whatever serves a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

from gearshift.telemetry.spans import Usage
from gearshift.types.messages import Message
from gearshift.types.model import Lane, Model, Prior
from gearshift.types.settings import ModelSettings

if TYPE_CHECKING:
    from gearshift.types.reply import Reply

Purpose = Literal["plan", "step", "draft", "distill", "refine", "select", "probe", "lookahead"]
DISPENSABLE: tuple[Purpose, ...] = ("probe", "lookahead")
"""The calls that a run can do without: they are made once, to one model, and are not journalled."""


@dataclass(frozen=True, slots=True, weakref_slot=True)
class ToolSpec:
    """A tool as a model sees it. `parameters` is a JSON schema."""

    name: str
    description: str
    parameters: Mapping[str, Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """One request to one model, as a backend is given it."""

    model: Model
    messages: Sequence[Message]
    system: str = ""
    """The instructions."""
    tools: Sequence[ToolSpec] = ()
    schema: Mapping[str, Any] | None = None
    """The JSON schema of the final answer. The prompt states it too, so a backend enforces it only where it can."""
    max_tokens: int | None = None
    lane: Lane = "standard"
    """The provider's service tier to ask for."""
    purpose: Purpose = "step"
    """What the run wants the reply for."""
    step_id: str | None = None
    settings: ModelSettings | None = None
    api_key: str | None = field(default=None, repr=False)
    """The run's own key, where `model.api_key` is a function. A backend keeps it no longer than the call."""

    @property
    def params(self) -> Mapping[str, Any]:
        """The model's `params` with this call's `settings` over them, which is what a backend sends."""
        return {**self.model.params, **self.settings.as_params()} if self.settings else self.model.params


@dataclass(frozen=True, slots=True)
class Price:
    """US dollars per million tokens. Cache reads and writes cost as much as other input unless stated."""

    input: float
    output: float
    cached: float | None = None
    cache_written: float | None = None
    above: tuple[int, Price] | None = None
    """A number of input tokens, and the price of the whole call when it has more."""

    def of(self, usage: Usage) -> float:
        """The US dollars that a call with this usage costs."""
        if self.above and usage.input > self.above[0]:
            return self.above[1].of(usage)
        fresh = max(0, usage.input - usage.cached - usage.cache_written)
        read = self.input if self.cached is None else self.cached
        write = self.input if self.cache_written is None else self.cache_written
        return (
            fresh * self.input + usage.cached * read + usage.cache_written * write + usage.output * self.output
        ) / 1e6


@dataclass(frozen=True, slots=True, kw_only=True)
class Profile:
    """What a backend knows of a model. Whatever the user set on the `Model` wins over it."""

    prices: Mapping[Lane, Price] = field(default_factory=dict)
    window: int | None = None
    """Tokens of context."""
    max_output: int | None = None
    """The most tokens that one reply can have."""
    tools: bool = True
    """Whether it can call tools."""
    images: bool = True
    """Whether it takes images."""
    documents: bool = False
    """Whether it reads the PDFs in `Message.documents`."""
    prior: Prior | None = None
    concurrency: int | None = None
    """Calls in flight at once."""
    host: str | None = None
    """Models with the same host share one processor, so their calls share one queue of `concurrency` places."""
    hedged: bool = True
    """Whether a request that is late may be joined or replaced by another before it has failed."""
    reserves_output: bool = False
    """Whether a request's token limit counts against the provider's tokens a minute, used or not."""


class Backend(Protocol):
    """The protocol of whatever serves models. Only `stream` is required; inherit from this class to get the others."""

    async def stream(self, request: Request, reply: Reply) -> None:
        """Send one request, once, and feed `reply` as the answer arrives, ending with `reply.finish`.

        Raise `ModelError` on failure, and close the connection when cancelled. Retries are the caller's job.
        """

    def describe(self, model: Model) -> Profile:
        """Facts about `model`, found without the network and without a key."""
        return Profile()

    async def warm(self, model: Model) -> None:
        """Get ready to serve `model` on the running event loop, or raise `ConfigError`. Nothing is paid for.

        It is called again to keep connections open, so a repeat should be cheap.
        """
        return

    async def aclose(self) -> None:
        """Release connections and processes. A later `warm` opens them again."""
        return
