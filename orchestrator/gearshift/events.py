"""What a run reports while it works."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from pydantic_core import to_json

from gearshift._util.text import escaped, to_jsonable
from gearshift.types.content import Content
from gearshift.types.messages import Attachment
from gearshift.types.plan import Step
from gearshift.types.policy import Decision
from gearshift.types.result import Result, Status, StepStatus
from gearshift.types.routes import Route
from gearshift.types.tool import Tool

__all__ = [
    "ApprovalNeeded",
    "DraftDelta",
    "DraftDropped",
    "Event",
    "Notice",
    "OutputDraft",
    "Sentence",
    "StepFinished",
    "StepPlanned",
    "StepProgress",
    "StepRouted",
    "TextDelta",
    "ToolFinished",
    "ToolStarted",
    "WorkFinished",
]

_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
"""The line breaks that JSON allows in a string, and at which some readers of a stream split it."""


def _fields(value: Any) -> dict[str, Any]:
    return {each.name: getattr(value, each.name) for each in fields(value) if each.repr}


def _plain(part: Any) -> Any:
    """A part of an event as JSON data. A route keeps its kind; a tool, check, type or file is given by name."""
    if isinstance(part, Attachment | bytes):
        return Content.of(part).text
    if isinstance(part, Route):
        return {"kind": part.kind, **_fields(part)}
    if isinstance(part, Step | Decision):
        return _fields(part)
    if callable(part):
        return part.name if isinstance(part, Tool) else getattr(part, "__name__", type(part).__name__)
    return escaped(part)


@dataclass(slots=True)
class _Event:
    """The base of every event."""

    def to_json(self) -> str:
        """One line of JSON: the event's fields, and under "type" the name of its class, such as "text_delta"."""
        kind = re.sub(r"\B(?=[A-Z])", "_", type(self).__name__).lower()
        data = to_jsonable({"type": kind, **_fields(self)}, _plain)
        return to_json(data, inf_nan_mode="null").decode().translate(_LINE_BREAKS)


@dataclass(slots=True)
class StepPlanned(_Event):
    """A step has been added to the plan."""

    step_id: str
    step: Step


@dataclass(slots=True)
class StepRouted(_Event):
    """A route has been chosen for a step."""

    step_id: str
    decision: Decision


@dataclass(slots=True)
class StepProgress(_Event):
    """A fan-out has begun, or one more of its items is done. An item's own events have an id such as "read[3]"."""

    step_id: str
    done: int
    """How many items have ended ok."""
    total: int


@dataclass(slots=True)
class StepFinished(_Event):
    """A step has ended, well or not."""

    step_id: str
    status: StepStatus
    output: Any
    reason: str | None
    """Why it did not end ok."""
    seconds: float


@dataclass(slots=True)
class ToolStarted(_Event):
    """A tool's function has been called."""

    step_id: str
    call_id: str
    name: str
    arguments: Mapping[str, Any]


@dataclass(slots=True)
class ToolFinished(_Event):
    """A tool call has its result."""

    step_id: str
    call_id: str
    name: str
    output: str
    """The result or the error, as text."""
    is_error: bool
    seconds: float


@dataclass(slots=True)
class ApprovalNeeded(_Event):
    """A call waits for approval. The run has paused, and can now be resumed."""

    step_id: str
    call_id: str
    name: str
    arguments: Mapping[str, Any]


@dataclass(slots=True)
class DraftDelta(_Event):
    """Text that may yet be dropped. `draft` numbers the attempt that is writing it."""

    step_id: str
    draft: int
    text: str


@dataclass(slots=True)
class OutputDraft(_Event):
    """The run's typed output so far, as JSON data that is not yet validated. Each replaces the one before."""

    value: Any
    step_id: str = ""
    draft: int = 0
    """The attempt that is writing it. A `DraftDropped` with this number withdraws it."""


@dataclass(slots=True)
class DraftDropped(_Event):
    """What `draft` has written so far is not the answer."""

    step_id: str
    draft: int
    reason: str


@dataclass(slots=True)
class TextDelta(_Event):
    """Text for the user. It is never withdrawn."""

    text: str


@dataclass(slots=True)
class Sentence(_Event):
    """In a conversation: text that has come as `TextDelta`s, now whole enough to be spoken."""

    text: str
    start: int = 0
    """How many characters of the turn's text come before it."""


@dataclass(slots=True)
class WorkFinished(_Event):
    """The end of background work, from `chat.events()`. `reason` says why, when that is not ok."""

    id: str
    task: str
    status: Status | Literal["cancelled", "failed"]
    output: str | None = None
    reason: str | None = None
    result: Result[str] | None = field(default=None, repr=False)
    """Its run's result. None if it ended before that began, or before the conversation was restored."""


@dataclass(slots=True)
class Notice(_Event):
    """Something off the straight path, such as a retry, an escalation or a replan. `kind` names it for programs."""

    kind: str
    text: str
    step_id: str | None = None


Event = (
    StepPlanned
    | StepRouted
    | StepProgress
    | StepFinished
    | ToolStarted
    | ToolFinished
    | ApprovalNeeded
    | DraftDelta
    | OutputDraft
    | DraftDropped
    | TextDelta
    | Sentence
    | Notice
)
"""Any event of a run or of a conversation's turn."""
