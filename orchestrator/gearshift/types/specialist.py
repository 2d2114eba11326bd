"""A model set up for one kind of work."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from gearshift.types.model import Model


@dataclass(frozen=True, slots=True)
class Specialist:
    """A model set up for one kind of work.

    The planner can assign it a step, a route can name it like a tier, and a `Council` is made of them.
    """

    description: str
    """What it is for, as the planner and other models read it."""
    _: KW_ONLY
    model: str | Model = "fast"
    """A tier's name, a model id or a `Model`."""
    instructions: str = ""
    """Added to the orchestrator's own."""
    tools: Sequence[Callable[..., Any]] | None = None
    """Used in place of the orchestrator's own."""
    handoff: bool = False
    """Whether a model may pass the conversation to it."""
