"""What the parts of one run share: its clock, money, records and listener."""

from __future__ import annotations

import asyncio
import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import anyio

from gearshift.errors import ConfigError, ModelError
from gearshift.events import Event, Notice, TextDelta
from gearshift.models.endpoints import Endpoint, Roster
from gearshift.models.health import Health, Target
from gearshift.models.rate_limits import Priority, RateLimiters
from gearshift.models.spending import SpendTracker
from gearshift.runtime.fork import TrackedFork
from gearshift.runtime.locks import LockQueue
from gearshift.runtime.request import FLEX_SECONDS
from gearshift.telemetry.log import logger
from gearshift.telemetry.spans import Span, SpanRecorder, current_step
from gearshift.types.context import Context
from gearshift.types.model import Lane
from gearshift.types.result import Effect

if TYPE_CHECKING:
    from gearshift.journal.checkpoints import JournalCheckpoints
    from gearshift.runtime.config import AgentConfig
    from gearshift.runtime.request import RunRequest
    from gearshift.runtime.step import StepState
    from gearshift.strategies.context import StepContext

T = TypeVar("T")

enclosing_step: ContextVar[StepContext | None] = ContextVar("gearshift_enclosing_job", default=None)
"""Set inside a tool, so that a run started there can inherit from the run that called it."""


@dataclass(slots=True)
class Traffic:
    """The queues that all an orchestrator's runs on one event loop share."""

    limiters: RateLimiters = field(default_factory=RateLimiters)
    health: defaultdict[Target, Health] = field(default_factory=lambda: defaultdict(Health))
    locks: LockQueue = field(default_factory=LockQueue)


class Run:
    """Its clock starts when it is made."""

    def __init__(
        self,
        request: RunRequest,
        config: AgentConfig,
        roster: Roster,
        traffic: Traffic,
        listener: Callable[[Event], None] | None = None,
    ) -> None:
        self.request = request
        self.config = config
        self.limits = config.limits
        self.stats = config.stats
        self.roster = roster
        self.limiters = traffic.limiters
        self.health = traffic.health
        self.locks = traffic.locks
        self.listener = listener
        self.loop = asyncio.get_running_loop()
        self.now = self.loop.time  # what anyio.current_time() reads, without its look-up of the backend

        parent = ctx.run if (ctx := enclosing_step.get()) else None
        self._seconds = math.inf if request.budget.seconds is None else request.budget.seconds
        self._latest = self.now() + (parent.seconds_left() if parent else math.inf)
        self.deadline = min(self.now() + self._seconds, self._latest)
        self._confirmation = anyio.Event() if request.host.provisional else None
        self._asked = math.inf if self._confirmation else 0.0
        """When the user began to wait, on the trace's clock."""
        self.scope = anyio.CancelScope(deadline=math.inf if self._confirmation else self.deadline)
        funds = request.bulk or parent
        self.spend: SpendTracker = SpendTracker(request.budget.usd, funds.spend if funds else None)
        self.priority: Priority = Priority.BULK if request.bulk else parent.priority if parent else Priority.INTERACTIVE
        if request.bulk:
            request.bulk.started()
        self.tool_slots = anyio.Semaphore(self.limits.concurrent_tools, fast_acquire=True)

        self.steps: dict[str, StepState] = {}
        self.effects: list[Effect] = []
        self.fork: TrackedFork | None = None
        self.replay: JournalCheckpoints | None = None
        """Set when the run has a journal."""
        self.draft_numbers = itertools.count(1)
        self.recorder = SpanRecorder(self.now, self._span_ended)
        self.span = self.recorder.span
        self._log = log.bind(run_id=request.run_id) if (log := logger()) else None
        self._call_numbers = itertools.count(_last_call_number(request) + 1)
        self._allowed = {each for each in roster.endpoints if request.allow is None or request.allow(each.model)}
        self._require_usable_models()
        self.retries = (self.limits.attempts - 1) * len(self._allowed)
        """Retries that the run may still make: all of one call's, and one more for each call."""
        self._first_text_budget = request.budget.first_token
        if listener and self._first_text_budget is not None:
            self.listener = partial(self._watch_for_text, listener)

    @property
    def confirmed(self) -> bool:
        return self._confirmation is None or self._confirmation.is_set()

    def confirm(self, asked: float) -> None:
        """A provisional run is wanted, and has been since `asked` on the loop's clock. Its budget counts from then."""
        assert self._confirmation
        self._asked = self.recorder.elapsed() - (self.now() - asked)
        self.deadline = self.scope.deadline = min(asked + self._seconds, self._latest)
        self._confirmation.set()

    async def await_confirmation(self) -> None:
        if self._confirmation and not self.confirmed:
            with self.span("wait", "confirmation"):
                await self._confirmation.wait()

    def release(self) -> None:
        """It is over. Dropping the callbacks that lead back to it frees it at once, without a collector's pause."""
        self.listener = self.recorder.on_end = None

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
        """There is text for the user, whether or not anyone is listening. Only the first time counts."""
        if (budget := self._first_text_budget) is not None:
            self._first_text_budget = None
            seconds = self.recorder.spans[0].attributes["first_text"] = self._waited()
            if seconds > budget:
                self.notice("first_token", f"The first text took {seconds:.2f} s, against a budget of {budget:g} s.")

    def emit(self, event: Event) -> None:
        if self.listener:
            self.listener(event)

    def log(self, event: str, step_id: str | None, **fields: Any) -> None:
        if self._log:
            self._log.info(event, step_id=step_id, **fields)

    def notice(self, kind: str, text: str) -> None:
        self.emit(Notice(kind, text, current_step()))
        self.log("notice", current_step(), kind=kind)

    def call_id(self) -> str:
        return f"call_{next(self._call_numbers)}"

    def skip_call_ids(self, last: int) -> None:
        self._call_numbers = itertools.count(max(last + 1, next(self._call_numbers)))

    def same(self, name: str, value: T) -> T:
        """`value`, which timing may have decided; but in a resumed run, what it was the first time."""
        return self.replay.same(name, value) if self.replay else value

    def context(self, fork: TrackedFork | None, step_id: str, call_id: str) -> Context[Any]:
        return Context(
            deps=self.request.deps,
            workspace=fork.workspace if fork else None,
            run_id=self.request.run_id,
            step_id=step_id,
            idempotency_key=f"{self.request.run_id}/{call_id}",
            _seconds_left=self.seconds_left,
        )

    def allows(self, endpoint: Endpoint) -> bool:
        return endpoint in self._allowed

    def endpoints(self, tier: str, prefer: Endpoint | None = None) -> list[Endpoint]:
        """The allowed endpoints in the order to try them."""
        allowed = [each for each in self.roster.with_fallbacks(tier) if each in self._allowed and each is not prefer]
        if self.request.bulk:  # throughput matters more than preference, so a full model spills over to the tier's next
            own = self.roster.own(tier)
            allowed.sort(key=lambda each: self.limiters.of(each).backlog if each in own else math.inf)
        return [prefer, *allowed] if prefer else allowed

    def lane(self, endpoint: Endpoint) -> Lane:
        """The lane that this run asks for, unless its route names one."""
        patient = self.request.bulk and self.request.bulk.flex and self.seconds_left() >= FLEX_SECONDS
        return (
            "flex" if patient and endpoint.lane == "standard" and "flex" in endpoint.profile.prices else endpoint.lane
        )

    def _require_usable_models(self) -> None:
        if not self.endpoints("standard"):
            names = ", ".join(endpoint.model.id for endpoint in self.roster.endpoints)
            raise ConfigError(f"allow rules out the models of every tier ({names}). Let at least one through.")
        if self.spend.left < math.inf:
            for endpoint in self.roster.endpoints:
                if endpoint in self._allowed and endpoint.price() is None:
                    raise ConfigError(
                        f"A usd budget needs the price of {endpoint.model.id}, which is unknown. Give it in dollars "
                        f"per million tokens: Model({endpoint.model.id!r}, price=(usd_in, usd_out))."
                    )

    def _waited(self) -> float:
        return max(0.0, self.recorder.elapsed() - self._asked)

    def _watch_for_text(self, listener: Callable[[Event], None], event: Event) -> None:
        if isinstance(event, TextDelta):
            self.time_first_text()
        listener(event)

    def _span_ended(self, span: Span) -> None:
        if self.replay and span.kind == "model":
            self.replay.model_calls.bill(span)
        if self._log:
            costs = {"usd": span.usd, "first_token": span.first_token} if span.kind == "model" else {}
            self.log(
                f"{span.kind}.finished", span.step_id, name=span.name, status=span.status, seconds=span.seconds, **costs
            )


def _last_call_number(request: RunRequest) -> int:
    suffixes = (call.id.removeprefix("call_") for message in request.history for call in message.calls)
    return max((int(suffix) for suffix in suffixes if suffix.isdecimal() and len(suffix) < 10), default=0)
