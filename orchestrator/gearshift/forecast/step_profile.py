"""The facts about a step that its forecasts rest on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gearshift.forecast.learning.features import Features
from gearshift.models.endpoints import Endpoint
from gearshift.types.messages import Message
from gearshift.types.routes import Single


class StepProfile(NamedTuple):
    """A step as the forecaster sees it."""

    features: Features
    """Of the step's own words, without instructions or other steps' outputs."""
    prompt_tokens: int
    ask_tokens: int
    messages: Sequence[Message]
    check: str | None
    """The name of the step's check."""
    toolset: str | None
    """Names its set of tools, if it has any."""
    typed: bool
    live: bool
    """A lone model's text would reach the user as it is written."""
    now: float
    """Seconds since the Unix epoch."""
    seconds_left: float
    most_seconds: float
    """What it may take at a pinch, if the fast model does the steps after it."""
    first_token_left: float
    risk: float | None
    """Its share of the accepted risk."""
    endpoints: Mapping[str, Sequence[Endpoint]]
    """The endpoints that could serve each tier and specialist, in order of preference."""
    backlog: Mapping[Endpoint, float]
    """How many calls' time a new call would wait in the queue."""
    rejected: Sequence[Endpoint]
    """The endpoint of each answer that has been refused on this step."""
    turns_taken: int = 0
    """The turns of a tool loop that are behind it."""

    def endpoint(self, route: Single) -> Endpoint:
        serving = self.endpoints[route.tier]
        return serving[route.index % len(serving)]

    @property
    def only_form_is_judged(self) -> bool:
        """No check will see the answer, but it can be refused for its type, or for being a tool call in words."""
        return self.check is None and (self.typed or self.toolset is not None)
