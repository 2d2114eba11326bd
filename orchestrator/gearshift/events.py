"""What a run reports while it works."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gearshift.planning.plan import Step
    from gearshift.result import StepStatus
    from gearshift.routing.policy import Decision

__all__ = [
    "DraftDelta",
    "DraftDropped",
    "Event",
    "Notice",
    "StepFinished",
    "StepPlanned",
    "StepRouted",
    "TextDelta",
    "ToolFinished",
    "ToolStarted",
]


@dataclass(slots=True)
class StepPlanned:
    step_id: str
    step: Step


@dataclass(slots=True)
class StepRouted:
    step_id: str
    decision: Decision


@dataclass(slots=True)
class StepFinished:
    step_id: str
    status: StepStatus
    output: Any
    reason: str | None
    seconds: float


@dataclass(slots=True)
class ToolStarted:
    step_id: str
    call_id: str
    name: str
    arguments: Mapping[str, Any]


@dataclass(slots=True)
class ToolFinished:
    step_id: str
    call_id: str
    name: str
    output: str
    is_error: bool
    seconds: float


@dataclass(slots=True)
class DraftDelta:
    """Text that may yet be dropped. `draft` numbers the attempt that is writing it."""

    step_id: str
    draft: int
    text: str


@dataclass(slots=True)
class DraftDropped:
    """What `draft` has written so far is not the answer."""

    step_id: str
    draft: int
    reason: str


@dataclass(slots=True)
class TextDelta:
    """Text for the user. It is never withdrawn."""

    text: str


@dataclass(slots=True)
class Notice:
    """Something off the straight path, such as a retry, an escalation or a replan. `kind` names it for programs."""

    kind: str
    text: str
    step_id: str | None = None


Event = (
    StepPlanned
    | StepRouted
    | StepFinished
    | ToolStarted
    | ToolFinished
    | DraftDelta
    | DraftDropped
    | TextDelta
    | Notice
)
