"""How quickly one endpoint answers on one lane."""

from __future__ import annotations

import math
from bisect import bisect_left
from dataclasses import dataclass, field
from functools import lru_cache
from statistics import NormalDist
from typing import Literal, Self

from gearshift.forecast.learning.estimates import Average, LogNormal, PowerLaw
from gearshift.forecast.learning.stored import stored_as

REPLY_TOKENS = 200
_RECENT = 200
_ENOUGH = 10
_FEW_TOKENS = 8
_BACKOFF_SECONDS = 0.5
_STALE_SECONDS, _STALE_STEPS = 3_600, 120
"""The time, or the steps, without a call over which a model's measured speed falls most of the way back into doubt."""
_AGES = 12
"""Doubt grows in so many stages over that span, so that forecasts which are close in time can be shared."""


@stored_as("type key prior purpose ending seconds first_token prefill ask_tokens tokens twin cache_share at idle")
@dataclass(slots=True, kw_only=True)
class CallObservation:
    """One model call, however it ended."""

    type: Literal["call"] = "call"
    key: str
    prior: tuple[float, float]
    """First-token seconds and tokens a second, should this be the first call seen."""
    purpose: str
    ending: Literal["whole", "capped", "cut", "failed"]
    """"capped" stopped at a token limit. "cut" was cancelled or timed out."""
    seconds: float
    first_token: float | None
    prefill: float
    """How many times longer than a short prompt this one should take to read."""
    ask_tokens: int
    tokens: int
    twin: bool = False
    """The call seen just before it had the same ask."""
    cache_share: float | None = None
    """The share of an already sent prefix that came from the cache."""
    at: float | None = None
    """When it ended, in seconds since the Unix epoch."""
    idle: int = 0
    """The steps that were routed since its model's last call."""


@stored_as("first_token pace lengths growth coupling starts lost cache_share seen_at")
@dataclass(slots=True)
class LatencyModel:
    """The distributions of an endpoint's time to first token, pace and length of reply."""

    first_token: LogNormal
    """Seconds, for a short prompt."""
    pace: LogNormal
    """Seconds a token."""
    lengths: dict[str, LogNormal] = field(default_factory=dict)
    """Tokens in a reply to an ask of the usual size, by the call's purpose."""
    growth: PowerLaw = field(default_factory=PowerLaw)
    """How the length of a step's reply follows that of its ask."""
    pace_correlation: Average = field(default_factory=lambda: Average(0.0, 10))
    """The correlation of pace with length. Long replies are often written faster."""
    starts: list[tuple[float, bool]] = field(default_factory=list)
    """The latest first-token times, each with whether it is only a lower bound."""
    lost: Average = field(default_factory=lambda: Average(0.0, 3))
    """Seconds that a call loses to failure and backoff."""
    cache_share: Average = field(default_factory=lambda: Average(0.9, 1))
    seen_at: float | None = None

    @classmethod
    def believed(cls, first_token: float, tokens_per_second: float) -> Self:
        return cls(LogNormal(math.log(max(first_token, 1e-3)), 0.25), LogNormal(-math.log(tokens_per_second), 0.06))

    def length(self, purpose: str) -> LogNormal:
        return self.lengths.get(purpose) or LogNormal(math.log(REPLY_TOKENS), 0.3)

    def writing(self, purpose: str) -> LogNormal:
        """Seconds from a reply's first token to its last."""
        length, pace = self.length(purpose), self.pace
        together = max(-0.9, min(self.pace_correlation.value, 0.9)) * math.sqrt(length.variance * pace.variance)
        variance = length.variance + pace.variance + 2 * together
        return LogNormal(length.center + pace.center, variance, length.center_variance + pace.center_variance)

    def staleness(self, now: float | None, idle_steps: int) -> float:
        """The variance that going without a call adds to the logarithm of its speed."""
        seconds = 0.0 if now is None or self.seen_at is None else max(0.0, now - self.seen_at)
        age = max(seconds / _STALE_SECONDS, idle_steps / _STALE_STEPS)
        return -math.expm1(-math.floor(age * _AGES) / _AGES)

    def observe(self, call: CallObservation) -> None:
        if staleness := self.staleness(call.at, call.idle):
            for estimate in (self.first_token, self.pace):
                estimate.center_variance = max(estimate.center_variance, staleness)
        self.seen_at = call.at
        self.lost.observe(call.seconds + _BACKOFF_SECONDS if call.ending == "failed" else 0.0)
        if call.cache_share is not None:
            self.cache_share.observe(call.cache_share)
        if call.first_token is not None:
            self._started(call.first_token / call.prefill, at_least=False)
            if call.ending != "failed":
                self._wrote(call, call.seconds - call.first_token)
        elif call.ending == "cut":
            self._started(call.seconds / call.prefill, at_least=True)

    def start_quantile(self, share: float) -> float:
        """By Kaplan-Meier over recent calls, so that neither a heavy tail nor a cancelled call distorts it."""
        times, begun = _kaplan_meier(tuple(self.starts)) if len(self.starts) >= _ENOUGH else ([], [])
        if (rank := bisect_left(begun, share - 1e-9)) < len(times):
            return times[rank]
        fitted = math.exp(NormalDist(self.first_token.center, math.sqrt(self.first_token.variance)).inv_cdf(share))
        return max(fitted, times[-1]) if times else fitted

    def _started(self, seconds: float, *, at_least: bool) -> None:
        self.first_token.observe(max(seconds, 1e-3), at_least=at_least)
        self.starts.append((seconds, at_least))
        del self.starts[:-_RECENT]

    def _wrote(self, call: CallObservation, seconds: float) -> None:
        length = self.lengths[call.purpose] = self.length(call.purpose)
        tokens = max(call.tokens, 1)
        pace = max(seconds / tokens, 1e-5)
        scaled = tokens / self.growth.factor(call.ask_tokens) if call.purpose == "step" else tokens
        if call.purpose == "step" and call.ending == "whole":
            self.growth.observe(call.ask_tokens, tokens)
        if tokens >= _FEW_TOKENS or (call.ending != "cut" and seconds > 0):
            if call.ending == "whole":
                self.pace_correlation.observe(self.pace.z_score(pace) * length.z_score(scaled), memory=100)
            self.pace.observe(pace)
        elif call.ending == "cut":  # it stalled, so even a reply of the usual length would have been this slow
            self.pace.observe(max(seconds / max(length.mean, tokens), 1e-5), at_least=True)
        # Drafts of one step are much the same length, so the losers of a race add nothing to its winner.
        if not (call.twin and call.ending == "cut"):
            length.observe(scaled, at_least=call.ending != "whole")


@lru_cache(maxsize=16)
def _kaplan_meier(starts: tuple[tuple[float, bool], ...]) -> tuple[list[float], list[float]]:
    """The times in order, and the share of calls that have begun by each. Every slow call asks several times."""
    times, begun, waiting = [], [], 1.0
    for rank, (seconds, at_least) in enumerate(sorted(starts)):
        waiting *= 1 if at_least else 1 - 1 / (len(starts) - rank)
        times.append(seconds)
        begun.append(1 - waiting)
    return times, begun
