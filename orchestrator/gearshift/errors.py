"""The error tree. Whatever gearshift raises is a `GearshiftError`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from gearshift.types.result import Result

Fault = Literal[
    "auth",  # the key is missing or refused
    "billing",  # the balance or quota is used up
    "bad_request",  # the provider will never take this request
    "window",  # the prompt does not fit the model
    "refused",  # the provider or model declined to answer
    "too_long",  # the reply passed its limit
    "rate_limit",
    "server",
    "connection",
    "timeout",
    "incomplete",  # the stream was cut, empty or unreadable
]
ACCOUNT_FAULTS: tuple[Fault, ...] = ("auth", "billing")
"""The faults that every request with the same key will meet, until somebody mends the account."""
KEY_FAULTS: tuple[Fault, ...] = (*ACCOUNT_FAULTS, "rate_limit")
"""The faults that say nothing of requests with another key."""


class GearshiftError(Exception):
    """The root of the tree. When it ends a run, `result` holds what was done."""

    result: Result[Any] | None = None


class ConfigError(GearshiftError):
    """An argument or setting is wrong. The message names the cause and the fix."""


class PlanError(ConfigError):
    """A plan cannot run as written."""


class PolicyError(GearshiftError):
    """A routing policy raised, or chose a route that does not exist."""


class Refuse(GearshiftError):
    """What a policy raises to turn a run down. The run ends as "limit" with this reason, and raises nothing."""

    def __init__(self, reason: str = "The policy refused the run.") -> None:
        super().__init__(reason)
        self.reason = reason


class CheckError(GearshiftError):
    """A check returned something other than a bool or a `Verdict`, or keeps raising the same error."""


class StorageError(GearshiftError):
    """Stored data cannot be read or written."""


class WorkspaceError(GearshiftError):
    """A workspace could not be forked, or a fork's changes could not be applied."""


class RunError(GearshiftError):
    """A run did not end ok. Raised by `Result.raise_for_status`."""


class ToolError(GearshiftError):
    """A tool's failure in its own words, which the model is given.

    With `uncertain=True`, as when a connection drops mid-call, the call's effect is recorded as unknown.
    """

    def __init__(self, message: str, *, uncertain: bool = False) -> None:
        super().__init__(message)
        self.uncertain = uncertain


class ModelError(GearshiftError):
    """A model call failed. `fault` says how, and `retry_after` how many seconds the provider asked us to wait."""

    def __init__(
        self,
        message: str,
        *,
        fault: Fault = "server",
        model: str | None = None,
        status: int | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.fault: Fault = fault
        self.model = model
        self.status = status
        """The HTTP status of the provider's answer, if there was one."""
        self.retry_after = retry_after

    @property
    def retryable(self) -> bool:
        """Whether the same request to the same model could succeed."""
        return self.fault in ("rate_limit", "server", "connection", "timeout", "incomplete")
