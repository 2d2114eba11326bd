"""Monte Carlo simulation of routes, over a fixed sample of imagined steps.

Every route meets the same sample, so comparisons are fair and the same question always gets the same answer. This is
the only module that needs numpy, and it is imported when first needed.
"""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from functools import lru_cache
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gearshift.forecast.program import (
    AttemptDistribution,
    BackstopNode,
    CallNode,
    MergeNode,
    Node,
    PartNode,
    RaceNode,
    RouteScore,
    Scenario,
    SequenceNode,
    VoteNode,
)
from gearshift.types.budget import handover_seconds

Array = NDArray[Any]

_SAMPLES = 1024
_BLIND_SPOT = 0.8
"""The share of a check's misses that is due to the step, and so common to its drafts."""
_SAME_MISTAKE = 0.4
"""The chance that wrong answers to a step agree."""
_SAME_WORDS = 0.5
"""The chance that right answers to a step match as free text."""
_SPOTS_RIGHT_DRAFT = 0.7
"""The chance that a merge takes up a right draft where it would have been wrong alone."""
_NEVER = np.float32(np.inf)
_DELAYS = np.array([_NEVER, 0], dtype=np.float32)

_quantile = NormalDist().inv_cdf
_NORMALS = np.array([_quantile((rank + 0.5) / _SAMPLES) for rank in range(_SAMPLES)], dtype=np.float32)


@lru_cache(maxsize=512)
def _noise(*name: object) -> Array:
    """An evenly spread standard normal variable, independent of those with other names."""
    keys = np.frombuffer(random.Random(repr(name)).randbytes(4 * _SAMPLES), dtype="<u4")
    return _NORMALS[np.argsort(keys, kind="stable")]


_noise()  # seeding by text may import a hash module, which belongs to warm-up

# Hard steps decide most risks, so the sample holds more of them than life does, and each counts for less.
_HARDNESS = 0.6 + 1.2 * _NORMALS
_WEIGHTS = np.exp((_NORMALS**2 - _HARDNESS**2) / 2)
_WEIGHTS /= _WEIGHTS.sum()


@lru_cache(maxsize=32)
def _length_factor(when_hard: float) -> Array:
    return when_hard * _HARDNESS + math.sqrt(1 - when_hard**2) * _noise("wordiness")


@lru_cache(maxsize=32)
def _hardness_for(model: int, across: float) -> Array:
    return math.sqrt(across) * _HARDNESS + math.sqrt(1 - across) * _noise("model", model)


@lru_cache(maxsize=128)
def _badness(model: int, number: int, within: float, across: float) -> Array:
    return math.sqrt(within) * _hardness_for(model, across) + math.sqrt(1 - within) * _noise("luck", model, number)


@lru_cache(maxsize=128)
def _visibility(model: int, number: int) -> Array:
    return math.sqrt(_BLIND_SPOT) * _noise("blind") + math.sqrt(1 - _BLIND_SPOT) * _noise("seen", model, number)


@lru_cache(maxsize=256)
def _spreads(
    model: int, number: int, common: float, own: float, doubt: float, length_correlation: float
) -> tuple[Array, Array]:
    """A draft's time over the median, and its length over the mean."""
    length = np.exp(common * _length_factor(length_correlation))
    luck = own * _noise("time", model, number) + doubt * _noise("speed", model) - doubt**2 / 2
    return length * np.exp(luck), length / math.exp(common**2 / 2)


@lru_cache(maxsize=256)
def _verdicts(
    model: int, number: int, within: float, across: float, wrong: float, miss_threshold: float
) -> tuple[Array, Array]:
    """Whether a draft is right, and how long after its end it is accepted: at once, or never."""
    right = _badness(model, number, within, across) < -_quantile(wrong)
    return right, _DELAYS.take(right | (_visibility(model, number) < miss_threshold))


def _below(z: Array) -> Array:
    """The normal distribution function, to within 0.0003."""
    chance: Array = 0.5 + 0.5 * np.tanh(z * (0.79788 + 0.03568 * z * z))
    return chance


def _weights_after_rejections(scenario: Scenario, miss_threshold: float) -> Array:
    """Each step of the sample counts by how likely it was to get the rejections that this one has had."""
    caught: Array | float = 1.0
    if miss_threshold < math.inf:
        caught = _below((math.sqrt(_BLIND_SPOT) * _noise("blind") - miss_threshold) / math.sqrt(1 - _BLIND_SPOT))
    weights: Array = _WEIGHTS
    for model, count in enumerate(scenario.rejected):
        if count:
            usual = _quantile(scenario.distributions[model].wrong)
            margin = math.sqrt(scenario.within) * _hardness_for(model, scenario.across) + usual
            weights = weights * (1e-12 + (_below(margin / math.sqrt(1 - scenario.within)) * caught) ** count)
            weights /= weights.sum()
    return weights


def _happens(name: str, chance: float) -> Array:
    return _noise(name) < _quantile(chance)


class _Samples(NamedTuple):
    """How a route went on each step of the sample."""

    end: Array
    won: Array
    """When it had an accepted answer; infinite if it never did."""
    right: Array
    upfront: Array | float
    """Dollars for prompts."""
    running: Array
    """Dollars for replies, which a cancelled route pays only in part."""

    def paid_by(self, moment: Array) -> Array:
        paid: Array = self.running * np.minimum(moment, self.end) / self.end
        return paid


class Simulation:
    """The sample in one scenario. Each node is played on it once, whichever routes share it."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._sampled: dict[Node, _Samples] = {}
        # numpy compares two arrays several times faster than an array and a number.
        self._due, self._deadline = (np.full(_SAMPLES, each, np.float32) for each in (scenario.due, scenario.deadline))
        self._miss_threshold = _quantile(scenario.check_miss_rate) if scenario.check_miss_rate < 1 else math.inf
        self._weights = (
            _weights_after_rejections(scenario, self._miss_threshold) if any(scenario.rejected) else _WEIGHTS
        )

    def score(self, node: Node) -> RouteScore:
        scenario, samples, mean = self._scenario, self._sample(node), self._weights.dot
        seconds, running, late = float(mean(samples.end)), float(mean(samples.running)), 0.0
        if scenario.due == math.inf:
            right = float(mean(samples.right))
        else:
            overdue = samples.end > self._due
            right, late = float(mean(samples.right > overdue)), min(float(mean(overdue)), 1.0)
        if late and scenario.deadline < math.inf:
            unhurried, seconds = seconds, float(mean(np.minimum(samples.end, self._deadline)))
            running *= seconds / unhurried
        upfront = samples.upfront if isinstance(samples.upfront, float) else float(mean(samples.upfront))
        return RouteScore(seconds, upfront + running, max(0.0, 1 - right - late), late)

    def false_accept_rate(self, node: Node) -> float:
        """The chance that an accepted answer is wrong."""
        samples = self._sample(node)
        accepted = float(self._weights.dot(samples.won < _NEVER))
        return max(0.0, 1 - float(self._weights.dot(samples.right)) / accepted) if accepted else 0.5

    def _sample(self, node: Node) -> _Samples:
        if (samples := self._sampled.get(node)) is None:
            match node:
                case CallNode():
                    samples = self._call(node, self._scenario.distributions[node.slot])
                case RaceNode():
                    samples = _race(self._sample(node.first), self._sample(node.second))
                case SequenceNode():
                    samples = _sequence(self._sample(node.first), self._sample(node.second))
                case PartNode(share=share):
                    end, won, right, upfront, running = self._sample(node.whole)
                    samples = _Samples(end * share, won * share, right, upfront * share, running * share)
                case BackstopNode():
                    samples = _backstop(
                        self._sample(node.preferred), self._sample(node.backup), self._scenario.deadline
                    )
                case VoteNode():
                    samples = _vote([self._sample(part) for part in node.parts], node)
                case MergeNode():
                    samples = self._merge(node)
            self._sampled[node] = samples
        return samples

    def _call(self, call: CallNode, distribution: AttemptDistribution) -> _Samples:
        scenario, draft = self._scenario, (call.model, call.number)
        time, length = _spreads(
            *draft, distribution.common, distribution.own, distribution.doubt, scenario.length_correlation
        )
        right, delay = _verdicts(*draft, scenario.within, scenario.across, distribution.wrong, self._miss_threshold)
        end = time * (distribution.median * call.stretch)
        if call.after:
            end += self._sample(call.after).end
        return _Samples(
            end, end + delay, right, distribution.prompt_usd, length * (distribution.reply_usd * call.share)
        )

    def _merge(self, node: MergeNode) -> _Samples:
        drafts, writer = [self._sample(part) for part in node.parts], self._sample(node.writer)
        gathered = np.minimum(np.sort([draft.end for draft in drafts], axis=0)[node.quorum - 1], node.patience)
        hinted = np.any([draft.right & (draft.end <= gathered) for draft in drafts], axis=0)
        right = writer.right | (hinted & _happens("spots", _SPOTS_RIGHT_DRAFT))
        won = np.where(right | (writer.won < _NEVER), writer.end * node.calls, _NEVER)
        merged = _Samples(writer.end * node.calls, won, right, writer.upfront * node.calls, writer.running * node.calls)

        early = self._sample(node.shortcut) if node.shortcut else None
        won = np.where(early.won <= gathered, early.won, _NEVER) if early else np.full_like(gathered, _NEVER)
        right = (won < _NEVER) & (early.right if early else False)
        drafted = _together(drafts, np.minimum(won, gathered), won, right)
        return _sequence(drafted, merged)


def _together(parts: Sequence[_Samples], end: Array, won: Array, right: Array) -> _Samples:
    """Routes that start at once, and are all stopped at `end`."""
    upfront, running = parts[0].upfront, parts[0].paid_by(end)
    for samples in parts[1:]:
        upfront, running = upfront + samples.upfront, running + samples.paid_by(end)
    return _Samples(end, won, right, upfront, running)


def _race(a: _Samples, b: _Samples) -> _Samples:
    first, won = a.won <= b.won, np.minimum(a.won, b.won)
    return _together((a, b), np.minimum(won, np.maximum(a.end, b.end)), won, (first & a.right) | (~first & b.right))


def _backstop(preferred: _Samples, backup: _Samples, deadline: float) -> _Samples:
    cutoff = np.float32(deadline - handover_seconds(deadline))
    fallback = np.maximum(backup.won, np.minimum(preferred.end, cutoff))
    first, won = preferred.won <= fallback, np.minimum(preferred.won, fallback)
    end = np.minimum(won, np.maximum(preferred.end, backup.end))
    return _together((preferred, backup), end, won, np.where(first, preferred.right, backup.right))


def _sequence(a: _Samples, b: _Samples) -> _Samples:
    failed = a.won == _NEVER
    goes_on = failed.astype(np.float32)
    return _Samples(
        a.end + goes_on * b.end,
        np.minimum(a.won, a.end + b.won),
        a.right | (failed & b.right),
        a.upfront + goes_on * b.upfront,
        a.running + goes_on * b.running,
    )


def _vote(parts: Sequence[_Samples], node: VoteNode) -> _Samples:
    won, right = np.array([samples.won for samples in parts]), np.array([samples.right for samples in parts])
    rightly = np.sort(np.where(right, won, _NEVER), axis=0)[node.votes - 1]
    wrongly = np.sort(np.where(~right & _happens("same mistake", _SAME_MISTAKE), won, _NEVER), axis=0)[node.votes - 1]
    agreed = np.minimum(rightly, wrongly)
    if not node.comparable:
        agreed = np.where(_happens("same words", _SAME_WORDS), agreed, _NEVER)
    end = np.minimum(agreed, np.max([samples.end for samples in parts], axis=0))
    return _together(parts, end, agreed, (agreed < _NEVER) & (rightly <= wrongly))
