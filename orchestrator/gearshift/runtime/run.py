"""The state that all parts of one run share."""

from __future__ import annotations

import asyncio
import itertools
import math
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

import anyio

from gearshift._util.clock import loop_clock
from gearshift.errors import ConfigError, ModelError
from gearshift.events import Event, Notice, TextDelta
from gearshift.models.rate_limits import Priority
from gearshift.models.spending import SpendTracker
from gearshift.prompts import paragraphs
from gearshift.runtime.checkpoints import Checkpoints
from gearshift.runtime.config import AgentConfig
from gearshift.runtime.fork import TrackedFork
from gearshift.runtime.gate import Signal
from gearshift.runtime.guard import Guards
from gearshift.runtime.nesting import Caller, current_caller
from gearshift.runtime.output_drafts import OutputDrafts
from gearshift.runtime.request import RunRequest
from gearshift.runtime.step import Attempt, StepState
from gearshift.telemetry.export import Exporter
from gearshift.telemetry.nested import NestedRun
from gearshift.telemetry.run_log import RunLog
from gearshift.telemetry.spans import Span, SpanRecorder, current_step
from gearshift.types.approval import PendingCall
from gearshift.types.context import Context
from gearshift.types.messages import Message
from gearshift.types.per_run import instructions_for
from gearshift.types.result import Effect

_DEEPEST = 32


class Run:
    """The clock, events and records of one run. The clock starts when it is made."""

    def __init__(
        self,
        request: RunRequest,
        config: AgentConfig,
        caller: Caller | None,
        listener: Callable[[Event], None] | None,
        waited: float = 0.0,
    ) -> None:
        self.caller = caller
        """The part of another run that started this one."""
        parent = caller.run if caller else None
        self.depth: int = parent.depth + 1 if parent else 1
        if self.depth > _DEEPEST:
            raise ConfigError(f"Runs started inside runs may nest {_DEEPEST} deep, and this one would be deeper.")
        self.waited = waited
        """The seconds that its journal took to open, which count as its first."""
        self.request = request
        self.config = config.with_tools(request.tools)
        self.instructions = ""
        """The request's own as text, once `read_instructions` has added them to `config`."""
        self.limits = config.limits
        self.hooks = request.hooks.around(config.hooks) if request.hooks else config.hooks
        self.checkpoints = Checkpoints()
        self.steps: dict[str, StepState] = {}
        self.spoke = False
        """Some text has gone to the user."""
        self.effects: list[Effect] = []
        self.pending: list[PendingCall] = []
        """The calls that it cannot finish without an answer for."""
        self.fork: TrackedFork | None = None
        self.check_errors: dict[tuple[StepState, str], list[Attempt]] = {}
        """Each error that a step's check has raised, with the attempts of the same model that had begun by then."""
        self.briefings: list[Callable[[list[Message]], Awaitable[None]]] = []
        """Each is given an attempt's history before every turn, and may add a notice to it."""
        self.refused = False
        """The policy turned it down, and may not another time."""
        self.draft_numbers = itertools.count(1)
        self.nested: list[NestedRun] = []
        """The runs that were started inside it, and have ended."""
        self.ended = False
        self.spend: SpendTracker = SpendTracker(request.budget.usd, request.spend or (parent.spend if parent else None))
        self.priority: Priority = Priority.BULK if request.bulk else parent.priority if parent else Priority.INTERACTIVE
        self.exporters: tuple[Exporter, ...] = (*config.exporters, *(parent.exporters if parent else ()))
        """All that will get its spans, in its own trace or that of a run around it."""

        self.loop = asyncio.get_running_loop()
        self.now = loop_clock()
        self._seconds = math.inf if request.budget.seconds is None else request.budget.seconds
        self._latest = self.now() + (parent.seconds_left() if parent else math.inf)
        self.deadline = min(self.now() - waited + self._seconds, self._latest)
        self.scope = anyio.CancelScope(deadline=math.inf if request.provisional else self.deadline)
        self.new_scope = type(self.scope)
        """`anyio.CancelScope`, without its search for the backend. Every model call and tool call makes one."""
        self.confirmation = Signal("confirmation", anyio.Event()) if request.provisional else None
        self._asked = math.inf if request.provisional else 0.0
        """When the user began to wait, on the trace's clock."""
        self._first_text_budget = request.budget.first_token

        self.listener = listener
        if listener and self._first_text_budget is not None:
            self.listener = partial(self._watch_for_text, listener)
        self.guards = Guards.of(request, config, caller, self.listener)
        self.listener = self.listener and (self.guards or self.listener)
        self.signals = [each for each in (self.confirmation, self.guards and self.guards.signal) if each]
        """What must happen before it has any effect, or teaches the router anything."""
        self.output_drafts: OutputDrafts | None = None
        if self.listener and request.output.schema:
            self.listener = self.output_drafts = OutputDrafts(request.output, self.listener)
        self.recorder = SpanRecorder(self.now, waited)
        self.span = self.recorder.span
        self.log = RunLog(request.run_id, causes=request.turn is None)
        self.recorder.observers.append(self.log.span)
        if parent:
            self.recorder.observers.append(parent.bill_nested)

    @property
    def confirmed(self) -> bool:
        return all(signal.event.is_set() for signal in self.signals)

    def confirm(self, asked: float) -> None:
        """Make a provisional run real. Its budget counts from `asked`, on the loop's clock."""
        assert self.confirmation
        self._asked = self.recorder.elapsed() - (self.now() - asked)
        self.deadline = self.scope.deadline = min(asked + self._seconds, self._latest)
        self.confirmation.event.set()

    async def read_instructions(self) -> None:
        """Ask for the instructions that depend on the run. It is done once, so that the system prompt holds still."""
        config = self.config
        if config.instructions_function or self.request.instructions:
            context = self.context("", "instructions", self.fork)
            shared = await instructions_for(config.instructions_function or "", context)
            self.instructions = await instructions_for(self.request.instructions, context)
            self.config = replace(config, instructions=paragraphs(config.instructions, shared, self.instructions))

    def bill_nested(self, span: Span) -> None:
        """Journal the cost of a span of a run inside this one, which may be on another thread's loop."""
        if span.usage and not self.loop.is_closed():
            if asyncio.get_running_loop() is self.loop:
                self.checkpoints.bill(span)
            else:
                self.loop.call_soon_threadsafe(self.checkpoints.bill, span)
            if self.caller:
                self.caller.run.bill_nested(span)

    def release(self) -> None:
        """Drop the callbacks that lead back to a run that is over, so that it is freed without a collector's pause."""
        self.listener = self.output_drafts = None
        if self.guards and self.guards.passed:  # or they still hold back a thread that it has left behind
            self.guards = None
        self.recorder.observers.clear()

    def seconds_left(self) -> float:
        return max(0.0, self.deadline - self.now())

    def too_late_after(self, error: BaseException | None) -> bool:
        """Whether a model that failed so could have answered, but asked for a wait that passes the deadline."""
        wait = error.retry_after if isinstance(error, ModelError) and error.retryable else None
        return wait is not None and self.seconds_left() <= wait < math.inf

    def first_text_left(self) -> float:
        """Seconds that a call has to start in, until the user has had text. A late call still gets half the budget."""
        budget = self._first_text_budget
        return math.inf if budget is None else max(budget - self._waited(), budget / 2)

    def time_first_text(self) -> None:
        """Record when the user first had text, whether or not anyone is listening."""
        if (budget := self._first_text_budget) is not None:
            self._first_text_budget = None
            seconds = self.recorder.spans[0].attributes["first_text"] = self._waited()
            if seconds > budget:
                self.notice("first_token", f"The first text took {seconds:.2f} s, against a budget of {budget:g} s.")

    def emit(self, event: Event) -> None:
        if self.listener:
            self.listener(event)

    def notice(self, kind: str, text: str) -> None:
        self.emit(Notice(kind, text, current_step()))
        self.log.notice(kind, text, current_step())

    def context(self, step_id: str, call_id: str = "", fork: TrackedFork | None = None) -> Context[Any]:
        caller = current_caller.get()
        return Context(
            deps=self.request.deps,
            workspace=fork.workspace if fork else None,
            run_id=self.request.run_id,
            step_id=step_id,
            idempotency_key=f"{self.request.run_id}/{call_id}",
            _seconds_left=self.seconds_left,
            _caller=caller if caller and caller.run is self else Caller(self),
        )

    def _waited(self) -> float:
        return max(0.0, self.recorder.elapsed() - self._asked)

    def _watch_for_text(self, listener: Callable[[Event], None], event: Event) -> None:
        if isinstance(event, TextDelta):
            self.time_first_text()
        listener(event)
