"""What an orchestrator has learned about its models. Any thread or event loop may use it."""

from __future__ import annotations

import asyncio
import importlib
import math
import time
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import get_args

from gearshift._util import threads
from gearshift._util.forking import fork_safe_lock
from gearshift.errors import ConfigError
from gearshift.forecast.learning.error_model import FeedbackObservation
from gearshift.forecast.learning.features import Features
from gearshift.forecast.learning.latency import CallObservation, LatencyModel
from gearshift.forecast.learning.state import LearnedState, Observation, StepRecord, Store
from gearshift.forecast.lineup import Lineup
from gearshift.forecast.priors import on_lane, prior_of
from gearshift.forecast.probes import ProbeAllowance
from gearshift.forecast.prompt_caches import PromptCaches, latest_ask
from gearshift.models.endpoints import Endpoint
from gearshift.models.pool import ModelPool
from gearshift.telemetry.spans import Span
from gearshift.types.backend import Purpose, Request
from gearshift.types.messages import Message, message_tokens
from gearshift.types.model import Lane
from gearshift.types.policy import Outcome

_READING_SPEEDUP = 100
_READING_SPEEDUP_ON_HOST = 10
"""How many times faster than it writes a model reads: at a provider, and on a processor of our own."""
_FLEX_SPREAD = 1.0
"""The believed variance of log first-token time on the flex lane, whose queue is anyone's guess."""
_REMEMBERED_RUNS = 2_000
_REMEMBERED_LINEUPS = 32
_EPOCH = time.time() - time.monotonic()


def wall_clock() -> float:
    """Seconds since the Unix epoch, advanced by the event loop's clock, so that evidence ages on a virtual one too."""
    return _EPOCH + asyncio.get_running_loop().time()


def ask_tokens(messages: Sequence[Message]) -> int:
    return message_tokens([latest_ask(messages)])


class ModelStats:
    """The priors and learned state of an orchestrator's models, and the runs that await feedback."""

    def __init__(self, store: Store | None = None) -> None:
        self.learned = LearnedState()
        self._store = store
        self._unloaded = store is not None
        self._simulating = False
        self._lock = fork_safe_lock()
        self._priors: dict[Endpoint, tuple[float, float, float]] = {}
        self._last_asks: dict[Endpoint, Message] = {}
        self._caches = PromptCaches()
        self.probes = ProbeAllowance()
        self.lineup = lru_cache(maxsize=_REMEMBERED_LINEUPS)(Lineup)
        self.steps_routed = 0
        self._last_called: dict[Endpoint, int] = {}
        self._running: dict[str, dict[str, StepRecord]] = {}
        self._finished: OrderedDict[str, Sequence[StepRecord]] = OrderedDict()

    async def prepare(self, pool: ModelPool, *, simulate: bool) -> None:
        """Do in a thread whatever would otherwise hold up a first decision."""
        if not self._priors:
            self._priors = {endpoint: prior_of(endpoint, pool) for endpoint in pool.endpoints}
        if self._unloaded:
            await threads.in_thread(self._load)
        if simulate and not self._simulating:
            await threads.in_thread(lambda: importlib.import_module("gearshift.forecast.simulation"))
            self._simulating = True

    async def flush(self) -> None:
        if self._store:
            await threads.in_thread(self._store.flush)

    def latency(self, endpoint: Endpoint, lane: Lane | None = None) -> LatencyModel:
        """A lane that has not been seen is judged by the model's usual one. Replies are as long on every lane."""
        lane, speeds = lane or endpoint.lane, self.learned.speeds
        keys = _lane_keys(endpoint.name)
        latency = speeds.get(keys[lane])
        if latency is None:
            latency = LatencyModel.believed(*self._belief(endpoint, lane))
            if lane == "flex":
                latency.first_token.variance = _FLEX_SPREAD
            elif lane == "priority" and (usual := speeds.get(_key(endpoint, None))):
                latency.first_token = usual.first_token
        best = latency
        for other in map(speeds.get, keys.values()):
            if other and other.growth.count > best.growth.count:
                best = other
        return latency if best is latency else replace(latency, lengths=best.lengths, growth=best.growth)

    def warm_tokens(self, endpoint: Endpoint, lane: Lane, messages: Sequence[Message]) -> int:
        return self._caches.warm(endpoint.model.id, messages, message_tokens(messages), lane, endpoint.lane)

    def prefill(self, endpoint: Endpoint, cold_tokens: int) -> float:
        """How many times later than usual the first token comes after so many uncached tokens of prompt."""
        first_token, rate, _ = self._priors[endpoint]
        speedup = _READING_SPEEDUP_ON_HOST if endpoint.profile.host else _READING_SPEEDUP
        return 1 + cold_tokens / (speedup * rate) / max(first_token, 0.05)

    def call_seconds(self, endpoint: Endpoint, prompt_tokens: int, purpose: Purpose = "step") -> float:
        """How long a call takes on average."""
        latency = self.latency(endpoint)
        starting = latency.first_token.mean * self.prefill(endpoint, prompt_tokens)
        return starting + latency.writing(_sort_of(purpose)).mean

    def first_token_quantile(
        self, endpoint: Endpoint, share: float, *, prompt_tokens: int = 0, lane: Lane | None = None
    ) -> float:
        """The seconds within which that share of calls have begun to answer."""
        return self.latency(endpoint, lane).start_quantile(share) * self.prefill(endpoint, prompt_tokens)

    def idle_steps(self, endpoint: Endpoint) -> int:
        return self.steps_routed - self._last_called.get(endpoint, 0)

    def prior_error_rate(self, endpoint: Endpoint) -> float:
        return self._priors[endpoint][2]

    def error_rate(self, endpoint: Endpoint, features: Features | None = None) -> float:
        errors, name, prior = self.learned.errors, endpoint.name, self.prior_error_rate(endpoint)
        return errors.chance(name, prior, features) if features else errors.regression.usual(name, prior)

    def observe(self, seen: Observation) -> None:
        with self._lock:
            self.learned.observe(seen)
            if self._store:
                self._store.add(seen)

    def observe_call(self, endpoint: Endpoint, request: Request, span: Span, history: int) -> None:
        """Learn from one model call, however it ended. `history` is the size of its messages."""
        idle, self._last_called[endpoint] = self.idle_steps(endpoint), self.steps_routed
        self.probes.earn(span.usd)
        fault, usage = span.attributes.get("fault"), span.usage
        if usage is None or (span.status == "error" and fault is None):
            return
        counted = span.status == "ok" or not usage.estimated  # a provider that reports no cache is charged for none
        model, lanes = endpoint.model.id, (request.lane, endpoint.lane)
        warm = self._caches.warm(model, request.messages, history, *lanes) if counted else 0
        if span.status == "ok":
            self._caches.sent(model, request.messages, *lanes)
        cut = span.status == "cancelled" or fault == "timeout"
        capped = request.max_tokens is not None and usage.output >= request.max_tokens
        before, ask = self._last_asks.get(endpoint), latest_ask(request.messages)
        self._last_asks[endpoint] = ask
        self.observe(
            CallObservation(
                key=_key(endpoint, request.lane),
                prior=self._belief(endpoint, request.lane),
                purpose=_sort_of(request.purpose),
                ending="cut" if cut else "failed" if fault else "capped" if capped else "whole",
                seconds=max(span.seconds, 0.0),
                first_token=span.first_token,
                prefill=self.prefill(endpoint, max(0, usage.input - usage.cached)),
                ask_tokens=message_tokens([ask]),
                tokens=usage.output,
                twin=ask is before,
                cache_share=min(1.0, usage.cached / warm) if warm else None,
                at=wall_clock(),
                idle=idle,
            )
        )

    def finish_step(self, run_id: str, step_id: str, record: StepRecord) -> None:
        self._running.setdefault(run_id, {})[step_id] = record

    def finish_run(self, run_id: str) -> None:
        """From now on the run can be given feedback."""
        steps = tuple(self._running.pop(run_id, {}).values())
        with self._lock:
            self._finished[run_id] = steps
            self._finished.move_to_end(run_id)
            if len(self._finished) > _REMEMBERED_RUNS:
                self._finished.popitem(last=False)
            if self._store:
                self._store.remember(run_id, steps)

    def feedback(self, run_id: str, correct: bool) -> list[Outcome]:
        """Learn whether a run's answer was right, once. Returns the outcomes that led to it, for the policy to hear.

        A right answer vouches for every step. A wrong one is blamed on each in proportion to its risk.
        """
        if type(correct).__name__ != "bool":  # by name, so that numpy's passes too
            raise ConfigError(f"correct is {correct!r}. Give True or False.")
        steps = self._claim(run_id)
        answers = [step.answer for step in steps if step.answer]
        risk = 1 - math.prod(1 - answer.risk for answer in answers)
        for answer in answers:
            blame = min(1.0, answer.risk / risk) if risk else 1 / len(answers)
            self.observe(FeedbackObservation(answer=answer, wrong=0.0 if correct else blame))
        return [replace(step.outcome, correct=bool(correct)) for step in steps]

    def _belief(self, endpoint: Endpoint, lane: Lane) -> tuple[float, float]:
        """A lane's first-token seconds and tokens a second, before any call on it."""
        first_token, rate, _ = self._priors[endpoint]
        if usual := self.learned.speeds.get(_key(endpoint, None)):
            first_token, rate = math.exp(usual.first_token.center), math.exp(-usual.pace.center)
        return on_lane(first_token, rate, endpoint.lane, lane)

    def _claim(self, run_id: str) -> Sequence[StepRecord]:
        with self._lock:
            if (steps := self._finished.get(run_id)) is not None:
                self._finished[run_id] = ()
                if self._store:
                    self._store.forget(run_id)
                return steps
        self._load()
        if self._store and (steps := self._store.claim(run_id)) is not None:
            return steps
        raise ConfigError(
            f"Run {run_id!r} is unknown, unfinished or too old. Give a result's run_id; with state=, runs are "
            f"remembered beyond this process and its last {_REMEMBERED_RUNS:,}."
        )

    def _load(self) -> None:
        with self._lock:
            if self._store and self._unloaded:
                self.learned, self._unloaded = self._store.load(), False


@lru_cache(maxsize=256)
def _lane_keys(name: str) -> dict[Lane, str]:
    """Where a model's speed on each lane is learned."""
    return {lane: f"{name} {lane}" for lane in get_args(Lane)}


def _key(endpoint: Endpoint, lane: Lane | None) -> str:
    return _lane_keys(endpoint.name)[lane or endpoint.lane]


def _sort_of(purpose: Purpose) -> str:
    """Drafts and refined answers are as long as any other answer."""
    return purpose if purpose in ("plan", "distill") else "step"
