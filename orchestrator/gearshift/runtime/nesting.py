"""Runs inside runs: which run the current code is working for, so that one started there counts as part of it."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar, Token
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from gearshift._util.forking import after_fork
from gearshift.runtime.locks import held_lock
from gearshift.runtime.tool_call import ToolExecution, running_call
from gearshift.telemetry.spans import Span
from gearshift.types.context import Context

if TYPE_CHECKING:
    from gearshift.runtime.run import Run


@dataclass(slots=True, eq=False)
class Caller:
    """A run's call of the user's code, such as a tool, check or guard. That code runs in a `with` block of this."""

    run: Run
    span: Span | None = None
    call: ToolExecution | None = None
    """Set for a tool."""
    _tokens: list[Token[Any]] = field(default_factory=list, init=False)

    def __enter__(self) -> None:
        self._tokens.append(current_caller.set(self))
        if self.call:
            self._tokens += running_call.set(self.call), held_lock.set(self.call.lock)

    def __exit__(self, *_: object) -> None:
        while self._tokens:
            token = self._tokens.pop()
            token.var.reset(token)


current_caller: ContextVar[Caller | None] = ContextVar("gearshift_caller", default=None)


def caller_of(context: Context[Any] | None) -> Caller | None:
    """The caller that `context` was made for, or else the one that the current code is inside."""
    return getattr(context, "_caller", None) or current_caller.get()


def inside(context: Context[Any] | None) -> AbstractContextManager[None]:
    """A block of the caller that `context` was made for, with the locks and fork of its tool."""
    return replace(caller) if (caller := context and caller_of(context)) else nullcontext()


@after_fork
def _leave_caller() -> None:
    current_caller.set(None)
