"""The state of one tool call, from its arguments to its result."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Literal

import anyio

from gearshift._util.forking import after_fork
from gearshift.prompts import clip
from gearshift.runtime.locks import LockRequest, held_lock
from gearshift.types.approval import PendingCall
from gearshift.types.messages import Attachment
from gearshift.types.result import Effect
from gearshift.types.tool import Tool

if TYPE_CHECKING:
    from gearshift.runtime.step import StepScope

EffectStatus = Literal["done", "unknown", "not_started"]


class StepPaused(BaseException):
    """What unwinds a step whose calls are held, as a cancellation would. So no route takes a pause for a failure."""


class Resumable:
    """A tool's function that keeps a journal inside its run's. So a call of it that was cut off is made again."""


class CallPaused(BaseException):
    """Raised by a `Resumable` that cannot go on until these calls of its own are answered."""

    def __init__(self, pending: Sequence[PendingCall], *, begun: bool) -> None:
        self.pending = pending
        self.begun = begun
        """It has had effects already."""


class CallState(Enum):
    """Where a tool call stands. It only moves down this list, so a call runs at most once."""

    PENDING = auto()
    QUEUED = auto()
    """It has been approved, and has its place among the calls that it conflicts with."""
    EXECUTING = auto()
    ENDED = auto()
    HELD = auto()
    """It waits for an approval, its own or that of a call before it, and does not end in this execution."""


@dataclass(slots=True, eq=False)
class ToolExecution:
    """One call of one tool. `ToolRunner` makes it and moves it along."""

    step: StepScope
    id: str
    name: str
    arguments: dict[str, Any]
    tool: Tool[..., Any] | None
    builtin: bool = False
    """It is one of gearshift's own tools, which take no lock and no slot."""
    in_fork: bool = False
    state: CallState = CallState.PENDING
    values: Mapping[str, Any] = field(default_factory=dict)
    """The arguments as the tool's own types."""
    called: bool = False
    """Its hooks have let it through to the tool's function."""
    value: Any = None
    output: str = "Not started: the run was stopped first."
    attachments: tuple[Attachment, ...] = ()
    is_error: bool = True
    status: EffectStatus | None = None
    """What its result says of its effect; None until that result is worth keeping."""
    seconds: float = 0.0
    effect: Effect | None = None
    lock: LockRequest | None = None
    twin: ToolExecution | None = None
    """The same read by another draft."""
    on_queue: Callable[[ToolExecution], None] | None = None
    guessed: Callable[[], Awaitable[Any]] | None = None
    """Gives the result of the same read, which a guess has started."""
    head_start: float = 0.0
    """The seconds of its work that the guess had done."""
    turn: Sequence[ToolExecution] = ()
    """The calls of the reply that it is part of. A tool step's has none."""
    proposed: bool = False
    """Its draft has stopped at this turn's calls, and was let through."""
    denied: bool = False
    """It was not approved, which is no fault of the model's."""
    undecided: Exception | None = None
    """What `approve` or a `Resumable` raised. The call fails, but a journalled run stops and makes it again."""
    scope: anyio.CancelScope | None = None
    _done: anyio.Event | None = None

    @property
    def pending(self) -> bool:
        return self.state is CallState.PENDING

    @property
    def over(self) -> bool:
        return self.state is CallState.ENDED

    @property
    def held(self) -> bool:
        return self.state is CallState.HELD

    @property
    def has_effects(self) -> bool:
        return self.tool is not None and not self.tool.read_only

    @property
    def needs_approval(self) -> bool:
        return self.tool is not None and self.tool.approval

    @property
    def background(self) -> bool:
        return self.tool is not None and self.tool.background

    @property
    def resumable(self) -> bool:
        return self.has_effects and not self.background and isinstance(self.tool and self.tool.function, Resumable)

    @property
    def canonical_arguments(self) -> str:
        return json.dumps(self.arguments, sort_keys=True)

    def issue(self) -> None:
        """Give a call that is really meant its lasting id and, unless it is a draft's proposal, list its effect."""
        self.id = self.step.run.checkpoints.call_id(self)
        if self.in_fork or self.step.gate.draft is None:
            self.list_effect()

    def list_effect(self) -> None:
        if self.has_effects and self.pending and self.effect is None:
            step = self.step
            self.effect = Effect(self.name, self.arguments, "not_started", step.step_id, self.id)
            step.run.effects.append(self.effect)
            step.state.effects.append(self.effect)
            if step.fork and self.in_fork:
                step.fork.effects.append(self.effect)

    def has_landed(self) -> bool:
        """Whether the model may hear its result."""
        return self.step.run.checkpoints.landed(self) if self.background else self.over

    async def wait(self) -> None:
        """Return once it has ended, or is held."""
        if not (self.over or self.held):
            self._done = self._done or anyio.Event()
            await self._done.wait()

    def settle(self, output: str, status: EffectStatus, *, is_error: bool = True) -> None:
        """Set its result, and its effect's. It has not ended until `end`."""
        self.output, self.is_error, self.status = output, is_error, status
        if effect := self.effect:
            effect.status, effect.output, effect.is_error = status, clip(output, 1_000), is_error

    def take_result(self, other: ToolExecution) -> None:
        """End with the result of the same call by another draft, and so without running."""
        self.value, self.attachments, self.seconds = other.value, other.attachments, other.seconds
        self.output, self.is_error = other.output, other.is_error
        self.end()

    def refuse(self, reason: str) -> None:
        self.settle(reason, "not_started")
        self.end()

    def hold(self, awaits: Sequence[PendingCall] = ()) -> None:
        """Leave it for a later execution. It `awaits` nothing if it is only held behind another call."""
        self.state = CallState.HELD
        self.step.run.pending += awaits
        self.output = "Not finished: the run is paused until it has an approval."
        self._let_go()

    def abandon(self) -> None:
        """Stop it, or see that it never starts."""
        if self.scope and not self.over:
            self.scope.cancel()
        else:
            self.end()

    def end(self) -> None:
        if not (self.over or self.held):
            self.state = CallState.ENDED
            self.step.run.checkpoints.ended(self)
            self._let_go()

    def _let_go(self) -> None:
        if self.lock:
            self.lock.release()
        if self._done:
            self._done.set()


running_call: ContextVar[ToolExecution | None] = ContextVar("gearshift_running_call", default=None)
"""Set inside a tool, and in any run that is started there."""


@after_fork
def _leave_call() -> None:
    """A process that a tool forks is no part of the tool's run, whose event loop stays behind."""
    running_call.set(None)
    held_lock.set(None)
