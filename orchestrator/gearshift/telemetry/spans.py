"""Spans: the record of what a run did, and when."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextvars import ContextVar, Token
from dataclasses import dataclass, field
from types import TracebackType
from typing import Annotated, Any, Literal

from pydantic import Field

SpanKind = Literal["run", "plan", "step", "route", "drafts", "draft", "attempt", "model", "tool", "check", "wait"]
CONTAINERS = frozenset({"run", "plan", "step", "route", "drafts", "draft", "attempt"})


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    """Token counts of one call. `input` includes `cached` and `cache_written`; `output` includes reasoning."""

    input: int = 0
    output: int = 0
    cached: int = 0
    """Input that was read from the provider's prompt cache."""
    cache_written: int = 0
    usd: float | None = None
    """The charge, where the provider states it."""
    estimated: bool = False
    """Whether the counts are gearshift's, because the provider sent none."""


@dataclass(slots=True)
class Span:
    """One stretch of work or waiting. Times are seconds since the run began."""

    id: int
    parent: int | None
    """The `id` of the span that it is inside; None for the run's own."""
    kind: SpanKind
    name: str
    start: float
    end: float
    step_id: str | None = None
    status: Literal["ok", "error", "cancelled"] = "ok"
    first_token: float | None = None
    """For a model call: seconds from its start to its first content."""
    usage: Usage | None = None
    usd: float | None = None
    """US dollars; None where it has no cost, or the price is unknown."""
    attributes: dict[str, Any] = field(default_factory=dict)
    """Further facts, such as a model call's `tier` or a step's `outcome`."""
    content: Annotated[dict[str, Any] | None, Field(exclude=True)] = field(default=None, repr=False, compare=False)
    """Prompts and outputs. They are stored only when asked for."""

    @property
    def seconds(self) -> float:
        """Its length."""
        return self.end - self.start


_container: ContextVar[Span | None] = ContextVar("gearshift_span", default=None)


class SpanRecorder:
    """The spans of one run, as they are opened and closed."""

    def __init__(self, clock: Callable[[], float], elapsed: float = 0.0) -> None:
        self.spans: list[Span] = []
        self._by_step: dict[str | None, list[Span]] = {}
        self._clock = clock
        self._origin = clock() - elapsed
        self.started_at = time.time() - elapsed
        self.observers: list[Callable[[Span], None]] = []
        """Called with each span as it ends."""

    def elapsed(self) -> float:
        return self._clock() - self._origin

    def span(self, kind: SpanKind, name: str, **attributes: Any) -> _OpenSpan:
        """Use with `with`. Its parent is the container that the caller is inside, except that a step's is the run.

        An item of a fan-out is a step inside a step.
        """
        in_run = kind == "step" and "item" not in attributes
        parent = None if kind == "run" else self.spans[0] if in_run else _container.get()
        step_id = name if kind == "step" else parent.step_id if parent else None
        now = self.elapsed()
        span = Span(
            len(self.spans), parent.id if parent else None, kind, name, now, now, step_id, attributes=attributes
        )
        self.spans.append(span)
        self._by_step.setdefault(step_id, []).append(span)
        return _OpenSpan(self, span)

    def since(self, span: Span) -> list[Span]:
        """The span, and those of its step that began after it."""
        return [each for each in self._by_step[span.step_id] if each.id >= span.id]

    def end(self, span: Span) -> None:
        span.end = self.elapsed()
        for observer in self.observers:
            observer(span)


class _OpenSpan:
    __slots__ = ("_recorder", "_span", "_token")

    def __init__(self, recorder: SpanRecorder, span: Span) -> None:
        self._recorder = recorder
        self._span = span
        self._token: Token[Span | None] | None = None

    def __enter__(self) -> Span:
        if self._span.kind in CONTAINERS:
            self._token = _container.set(self._span)
        return self._span

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if error is not None:
            self._span.status = "error" if isinstance(error, Exception) else "cancelled"
        if self._token:
            _container.reset(self._token)
        self._recorder.end(self._span)


def current_container() -> Span | None:
    return _container.get()


def current_step() -> str | None:
    span = _container.get()
    return span.step_id if span else None
