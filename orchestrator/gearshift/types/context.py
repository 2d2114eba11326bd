"""What tools and checks may know about the run that calls them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

Deps = TypeVar("Deps", covariant=True)


@dataclass(frozen=True, kw_only=True)
class Context(Generic[Deps]):
    """What a tool or check knows of its run, given to a parameter of this type. The model never sees that parameter."""

    deps: Deps
    """Whatever the run was given as `deps`."""
    workspace: Any = None
    """The fork of the workspace that the call is running in."""
    run_id: str = ""
    step_id: str = ""
    idempotency_key: str = ""
    """Names this one call, for services that deduplicate requests."""
    _seconds_left: Callable[[], float] = field(default=lambda: float("inf"), repr=False)
    _caller: Any = field(default=None, repr=False, compare=False)
    """What a run that is given this as its `parent` becomes part of."""
    _deferred: list[Callable[[], object]] | None = field(default=None, repr=False)

    def once_used(self, action: Callable[[], object]) -> None:
        """Do `action` now; or in a guessed call, only if the model goes on to make that call."""
        if self._deferred is None:
            action()
        else:
            self._deferred.append(action)

    @property
    def seconds_left(self) -> float:
        """Seconds until the run's deadline; infinite when it has none."""
        return self._seconds_left()
