"""The facts about a step that its forecasts rest on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gearshift.inference.roster import Endpoint
from gearshift.messages import Message


@dataclass(frozen=True, slots=True, kw_only=True)
class Situation:
    ask: str
    """The step's own words, without instructions or other steps' outputs."""
    history: Sequence[Message]
    difficulty: float | None
    kind: str | None
    prompt_tokens: int
    has_check: bool
    has_tools: bool
    typed: bool
    seconds_left: float
    endpoints: Mapping[str, Endpoint]
    """The endpoint that would serve each tier and specialist."""


@dataclass(frozen=True, slots=True)
class Position:
    """Where a step stands in what is left of its plan."""

    steps: int = 1
    """The model steps of the whole plan, which share its risk."""
    unfinished: int = 1
    """Those still to finish, this one included, which share its money."""
    after: int = 0
    """The model steps in the longest chain that must follow this one."""
