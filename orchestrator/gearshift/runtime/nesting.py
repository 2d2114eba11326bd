"""Runs inside runs: which run the current code is working for, so that one started there counts as part of it."""

from __future__ import annotations

from collections.abc import Iterator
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
    returned: bool = field(default=False, init=False)
    _tokens: list[Token[Any]] = field(default_factory=list, init=False)

    @property
    def is_guard(self) -> bool:
        return self.span is not None and "guard" in self.span.attributes

    def __enter__(self) -> None:
        self._tokens.append(current_caller.set(self))
        if self.call:
            self._tokens += running_call.set(self.call), held_lock.set(self.call.lock)

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        self.returned = raised is None
        while self._tokens:
            token = self._tokens.pop()
            token.var.reset(token)


current_caller: ContextVar[Caller | None] = ContextVar("gearshift_caller", default=None)


def caller_of(context: Context[Any] | None) -> Caller | None:
    """The caller that `context` was made for, or else the one that the current code is inside.

    A task that an approver or the like has left behind, as to resume the run later, is free once that run has ended.
    """
    current = current_caller.get()
    left_behind = current and current.returned and current.run.ended and not current.call
    return getattr(context, "_caller", None) or (None if left_behind else current)


def outwards(caller: Caller | None) -> Iterator[Caller]:
    """A caller, the one that started its run, and so on."""
    while caller:
        yield caller
        caller = caller.run.caller


def inside(context: Context[Any] | None) -> AbstractContextManager[None]:
    """A block of the caller that `context` was made for, with the locks and fork of its tool."""
    return replace(caller) if (caller := context and caller_of(context)) else nullcontext()


@after_fork
def _leave_caller() -> None:
    current_caller.set(None)
