"""Approvals: what an approver is asked, what it may answer, and the call that waits when it puts one off."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gearshift.errors import ConfigError
from gearshift.types.checks import Verdict
from gearshift.types.context import Context

Approvals = Mapping[str, bool | str | Verdict]
"""The answers for waiting calls, by id: True to allow one; False, a reason or a failing `Verdict` to refuse it."""
REFUSED = "Refused: "


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    """What `approve` is given. It returns True to allow the call, False or a reason to refuse it, or `Pause()`."""

    name: str
    arguments: Mapping[str, Any]
    """As the tool will get them: validated, with defaults filled in."""
    context: Context[Any]
    call_id: str = ""
    """What `resume` knows the call by, if it is put off."""


@dataclass(frozen=True, slots=True)
class Pause:
    """An approver's answer that leaves the decision for later. The run ends as "paused", and `resume` goes on."""


@dataclass(frozen=True, slots=True)
class PendingCall:
    """A tool call that waits for approval."""

    call_id: str
    name: str
    arguments: dict[str, Any]
    """As the tool will get them, with defaults filled in, as JSON data."""
    step_id: str


def approvals_of(given: Approvals | None) -> Approvals:
    """The answers as plain data."""
    if not isinstance(given, Mapping | None):
        raise ConfigError("approvals must map each call_id to True, or to a reason for refusing it.")
    for call_id, answer in (given or {}).items():
        if not isinstance(answer, bool | str | Verdict):
            raise ConfigError(f"approvals[{call_id!r}] is {answer!r}. Give True, or a reason for refusing the call.")
    return {
        id: (bool(each) or each.feedback) if isinstance(each, Verdict) else each for id, each in (given or {}).items()
    }


def refusal_in(answer: object) -> str | None:
    """Why a call may not run, or None when it may. Anything short of a clear yes is a no."""
    if answer is True or (isinstance(answer, Verdict) and answer):
        return None
    reason = answer.feedback if isinstance(answer, Verdict) else answer if isinstance(answer, str) else ""
    return f"{REFUSED}{reason or 'the user did not approve this call.'}"
