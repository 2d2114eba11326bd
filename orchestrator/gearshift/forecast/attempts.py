"""The forecast of one model's attempt at a step: its time, cost and error, and how little is known of them."""

from __future__ import annotations

import math
from typing import NamedTuple

from gearshift.forecast.learning.estimates import LogNormal
from gearshift.forecast.learning.latency import LatencyModel
from gearshift.forecast.learning.loops import KNOWN_AFTER
from gearshift.forecast.learning.state import LearnedState
from gearshift.forecast.program import AttemptDistribution
from gearshift.forecast.stats import ModelStats
from gearshift.forecast.step_profile import StepProfile
from gearshift.models.endpoints import Endpoint
from gearshift.telemetry.spans import Usage
from gearshift.types.model import Lane

_TURNS_WITH_TOOLS = 2.0
_COMMON_LENGTH = 0.75
"""The share of the variance in reply length that is due to the step, and so common to its drafts."""
_MOST_DOUBT = 1.5
_ENOUGH_CALLS = 10
_ENOUGH_JUDGED = 10
_KNOWN_SPEED = 0.25
"""The doubt, as a variance of log seconds, below which a speed counts as measured."""


class AttemptEstimate(NamedTuple):
    distribution: AttemptDistribution
    start: LogNormal
    """The seconds to its first token, queueing included."""
    assumed: tuple[str, ...]
    priced: bool


class _Work(NamedTuple):
    """What an attempt has to get through."""

    turns: float = 1.0
    turns_variance: float = 0.0
    turns_doubt: float = 0.0
    growth: float = 0.0
    """Tokens added to the prompt in each turn."""
    reply: float | None = None
    """Tokens written in each turn, if the tools decide that more than the model does."""
    tool_seconds: float = 0.0
    known: bool = True


_ONE_REPLY = _Work()


def estimate_attempt(stats: ModelStats, step: StepProfile, endpoint: Endpoint, lane: Lane) -> AttemptEstimate:
    """Adds up the parts of an attempt's time, and fits one lognormal to their mean and variance."""
    latency, work = stats.latency(endpoint, lane), _work(stats.learned, step, endpoint)
    length, reply, prompt, turns = latency.length("step"), latency.writing("step"), step.prompt_tokens, work.turns
    cached = min(stats.warm_tokens(endpoint, lane, step.messages), prompt) * latency.cache_share.value
    prefill = stats.prefill(endpoint, int(prompt - cached))
    first_token = latency.first_token.mean
    starting = first_token * prefill
    tokens = turns * (work.reply or _reply_tokens(stats, step, endpoint, latency))
    if turns > 1:
        # Each later turn reads all before it again, and those of long loops are most of the cost.
        pairs = max(0.0, turns**2 * math.exp(work.turns_variance) - 3 * turns + 2) / 2  # the mean of (n - 1)(n - 2) / 2
        reread = (turns - 1) * prompt + work.growth * pairs
        prompt, cached = int(prompt + reread + (turns - 1) * work.growth), cached + reread * latency.cache_share.value
        starting = turns * first_token * stats.prefill(endpoint, int((prompt - cached) / turns))

    writing = reply.mean * tokens / length.mean
    queueing = step.backlog.get(endpoint, 0.0) * (first_token + writing / turns)
    delay = queueing + turns * latency.lost.value
    around = stats.learned.effort(f"check {step.check}", 0.0) + work.tool_seconds
    mean = delay + starting + writing + around
    variance = (
        starting**2 * math.expm1(latency.first_token.variance)
        + writing**2 * math.expm1(reply.variance)
        + (delay**2 + around**2) / 4
    )
    total = math.log1p(variance / mean**2) + work.turns_variance
    common = math.log1p((writing / mean) ** 2 * math.expm1(_COMMON_LENGTH * min(length.variance, reply.variance)))
    stale = latency.staleness(step.now, stats.idle_steps(endpoint))
    start_doubt = max(latency.first_token.center_variance, stale)
    doubt = (starting / mean) ** 2 * start_doubt + (writing / mean) ** 2 * max(reply.center_variance, stale)

    prompt_usd = reply_usd = 0.0
    if price := endpoint.price(lane):
        prompt_usd = turns * price.of(Usage(input=round(prompt / turns), cached=round(cached / turns)))
        reply_usd = tokens * price.output / 1e6
    wrong = _error_rate(stats, step, endpoint)
    if step.only_form_is_judged:
        wrong += (1 - wrong) * stats.learned.share(f"invalid {endpoint.name}")
    distribution = AttemptDistribution(
        median=mean * math.exp(-total / 2),
        common=math.sqrt(common),
        own=math.sqrt(total - common),
        doubt=math.sqrt(min(doubt + work.turns_doubt, _MOST_DOUBT)),
        wrong=wrong,
        prompt_usd=prompt_usd,
        reply_usd=reply_usd,
    )
    start = queueing + latency.lost.value + math.exp(latency.first_token.center) * prefill
    timed = doubt <= _KNOWN_SPEED and latency.first_token.count >= _ENOUGH_CALLS
    judged = _judged(stats.learned, step, endpoint) >= _ENOUGH_JUDGED
    return AttemptEstimate(
        distribution,
        LogNormal(math.log(start), latency.first_token.variance, start_doubt),
        ("time",) * (not timed) + ("turns",) * (not work.known) + ("error",) * (not judged),
        price is not None,
    )


def loop_keys(toolset: str, endpoint: Endpoint) -> tuple[str, str]:
    """Where a loop is learned: for this model, and for any."""
    return f"loop {toolset} {endpoint.name}", f"loop {toolset}"


def _judged(learned: LearnedState, step: StepProfile, endpoint: Endpoint) -> float:
    """The answers that stand behind its error rate. A check's verdicts say nothing of what it misses."""
    errors = learned.errors
    if step.check:
        return errors.checks[step.check].reviewed if step.check in errors.checks else 0.0
    return errors.judged.get(endpoint.name, 0)


def _counterpart(step: StepProfile, endpoint: Endpoint) -> Endpoint:
    """The standard model for the fast one, and the fast for the standard. Any other is its own."""
    fast, standard = step.endpoints["fast"][0], step.endpoints["standard"][0]
    return standard if endpoint is fast else fast if endpoint is standard else endpoint


def _error_rate(stats: ModelStats, step: StepProfile, endpoint: Endpoint) -> float:
    """Under a check only the model that opens a step is well measured, so each record is read beside the other."""
    wrong = stats.error_rate(endpoint, step.features)
    if step.check is None:
        return wrong
    own, other = ((each.name, stats.prior_error_rate(each)) for each in (endpoint, _counterpart(step, endpoint)))
    return stats.learned.errors.regression.beside(wrong, own, other)


def _reply_tokens(stats: ModelStats, step: StepProfile, endpoint: Endpoint, latency: LatencyModel) -> float:
    """Until the fast or the standard model has been heard, it is believed to write as much as the other."""
    if "step" not in latency.lengths:
        latency = stats.latency(_counterpart(step, endpoint))
    return latency.growth.factor(step.ask_tokens) * latency.length("step").mean


def _rest(turns: float, taken: int) -> float:
    """A loop that has outrun its forecast is taken to be two thirds done."""
    return max(1.0, turns - taken if taken < turns else taken / 2)


def _work(learned: LearnedState, step: StepProfile, endpoint: Endpoint) -> _Work:
    if step.toolset is None:
        return _ONE_REPLY
    own, shared = map(learned.loops.get, loop_keys(step.toolset, endpoint))
    if (loop := own if own and own.count >= KNOWN_AFTER else shared) is None:
        # The first release kept one mean for all sets of tools, which its stored state still holds.
        turns, seconds = learned.effort(f"turns {endpoint.name}", _TURNS_WITH_TOOLS), learned.effort("tools", 0.0)
        return _Work(_rest(turns, step.turns_taken), turns_doubt=0.5, tool_seconds=seconds, known=False)
    turns, known = _rest(loop.turns.mean, step.turns_taken), loop.count >= KNOWN_AFTER
    seconds = turns * loop.tool_seconds.value
    return _Work(
        turns, loop.turns.variance, loop.turns.center_variance, loop.growth.mean, loop.reply.mean, seconds, known
    )
