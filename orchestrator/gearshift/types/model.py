"""How a user names a model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal, get_args

from gearshift._util.validation import require_choice, require_count, require_number
from gearshift.errors import ConfigError
from gearshift.types.per_run import KeyFunction, require_text_function

if TYPE_CHECKING:
    from gearshift.types.backend import Backend

Lane = Literal["priority", "standard", "flex"]
Ability = Literal["tools", "images", "documents"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Prior:
    """What to believe about a model before any call to it has been seen."""

    first_token: float | None = None
    """Typical seconds to the first token."""
    tokens_per_second: float | None = None
    error_rate: float | None = None
    """The share of its answers that are wrong."""

    def __post_init__(self) -> None:
        if self.first_token is not None:
            require_number("Prior.first_token", self.first_token, high=1e6)
        if self.tokens_per_second is not None:
            require_number("Prior.tokens_per_second", self.tokens_per_second, low=1e-3, high=1e9)
        if self.error_rate is not None:
            require_number("Prior.error_rate", self.error_rate, high=1)


@dataclass(frozen=True, slots=True)
class Model:
    """A model and how to reach it. `id` is litellm-style: `provider/name`."""

    id: str
    _: KW_ONLY
    base_url: str | None = field(default=None, repr=False)  # it may hold a password
    """The server to send requests to, in place of the provider's own."""
    api_key: str | KeyFunction | None = field(default=None, hash=False, repr=False)
    """A key, or a function of `Context` that gives each run its own. The limits below then count for each key."""
    backend: str | Backend = field(default="auto", hash=False)
    """A `Backend`, or the name of one: "direct", "litellm", "local" or a plug-in's. "auto" chooses by `id`."""
    lane: Lane | Literal["auto"] = "standard"
    """The provider's service tier. With "auto" the policy chooses one for each step."""
    price: tuple[float, float] | None = None
    """US dollars per million tokens, in and out."""
    window: int | None = None
    """Tokens of context."""
    concurrency: int | None = None
    """Calls in flight at once."""
    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    """Input and output together."""
    params: Mapping[str, Any] = field(default_factory=dict, hash=False, repr=False)
    """Sent to the provider as given: reasoning effort, token limits and the like."""
    prior: Prior | None = None
    abilities: Mapping[Ability, bool] = field(default_factory=dict, hash=False)
    """What it can take, such as `{"images": True}`. Those that are left out come from the price table."""
    transport: Literal["http", "websocket"] = "http"
    """With `"websocket"`, a tool loop on the Responses API keeps one connection and sends only what is new."""

    def __post_init__(self) -> None:
        if not isinstance(self.id, str) or not self.id.strip():
            raise ConfigError(f"The model id is {self.id!r}. Give one such as 'anthropic/claude-sonnet-5-5'.")
        if self.base_url is not None and not str(self.base_url).startswith(("http://", "https://")):
            raise ConfigError(f"The base_url of {self.id} must start with http:// or https://.")
        if callable(self.api_key):
            require_text_function(f"The api_key of {self.id}", self.api_key)
        if not isinstance(self.backend, str) and not callable(getattr(self.backend, "stream", None)):
            raise ConfigError(f"The backend of {self.id} has no stream method. Give a Backend, or a backend's name.")
        require_choice("lane", self.lane, ("priority", "standard", "flex", "auto"))
        if self.price is not None:
            if not isinstance(self.price, tuple | list) or len(self.price) != 2:
                raise ConfigError(f"The price of {self.id} must be (usd_in, usd_out), per million tokens.")
            for usd in self.price:
                require_number(f"The price of {self.id}", usd, high=1e9)
            object.__setattr__(self, "price", tuple(self.price))
        for name in ("window", "concurrency", "requests_per_minute", "tokens_per_minute"):
            if (value := getattr(self, name)) is not None:
                require_count(f"The {name} of {self.id}", value)
        if not isinstance(self.params, Mapping):
            raise ConfigError(f"The params of {self.id} must be a dict, such as {{'reasoning_effort': 'low'}}.")
        if self.prior is not None and not isinstance(self.prior, Prior):
            raise ConfigError(f"The prior of {self.id} must be a Prior, such as Prior(first_token=0.3).")
        if not isinstance(self.abilities, Mapping) or not all(type(each) is bool for each in self.abilities.values()):
            raise ConfigError(f"The abilities of {self.id} must be True or False by name, such as {{'images': True}}.")
        for name in self.abilities:
            require_choice("ability", name, get_args(Ability))
        require_choice("transport", self.transport, ("http", "websocket"))


TIERS = ("fast", "standard", "planner")
Tier = str | Model | Sequence[str | Model]
Allow = Callable[[Model], bool]
