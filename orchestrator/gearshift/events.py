"""What a run reports while it works."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from gearshift.types.plan import Step
from gearshift.types.policy import Decision
from gearshift.types.result import Result, Status, StepStatus

__all__ = [
    "DraftDelta",
    "DraftDropped",
    "Event",
    "Notice",
    "Sentence",
    "StepFinished",
    "StepPlanned",
    "StepRouted",
    "TextDelta",
    "ToolFinished",
    "ToolStarted",
    "WorkFinished",
]


@dataclass(slots=True)
class StepPlanned:
    """A step has been added to the plan."""

    step_id: str
    step: Step


@dataclass(slots=True)
class StepRouted:
    """A route has been chosen for a step."""

    step_id: str
    decision: Decision


@dataclass(slots=True)
class StepFinished:
    """A step has ended, well or not."""

    step_id: str
    status: StepStatus
    output: Any
    reason: str | None
    seconds: float


@dataclass(slots=True)
class ToolStarted:
    """A tool's function has been called."""

    step_id: str
    call_id: str
    name: str
    arguments: Mapping[str, Any]


@dataclass(slots=True)
class ToolFinished:
    """A tool call has its result."""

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
class Sentence:
    """In a conversation: text that has come as `TextDelta`s, now whole enough to be spoken."""

    text: str
    start: int = 0
    """How many characters of the turn's text come before it."""


@dataclass(slots=True)
class WorkFinished:
    """The end of background work, from `chat.events()`. `reason` says why, when that is not ok."""

    id: str
    task: str
    status: Status | Literal["cancelled", "failed"]
    output: str | None = None
    reason: str | None = None
    result: Result[str] | None = field(default=None, repr=False)
    """None if it ended before its run began, or before the conversation was restored."""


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
    | Sentence
    | Notice
)
