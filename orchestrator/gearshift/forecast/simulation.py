"""Monte Carlo simulation of routes, over a fixed sample of imagined steps.

Every route meets the same sample, so comparisons are fair and the same question always gets the same answer. This is
the only module that needs numpy, and it is imported when first needed.
"""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from functools import lru_cache, reduce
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
_FLOAT = np.dtype(np.float32)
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
    """How long after its end a draft is accepted, and is right: at once, or never."""
    right = _badness(model, number, within, across) < -_quantile(wrong)
    return _DELAYS.take(right | (_visibility(model, number) < miss_threshold)), _DELAYS.take(right)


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
    solved: Array
    """The same if that answer was right, and later otherwise."""
    upfront: Array | float
    """Dollars for prompts."""
    running: Array
    """Dollars for replies, which a cancelled route pays only in part."""

    @property
    def right(self) -> Array:
        return self.solved <= self.end


class Simulation:
    """The sample in one scenario. Each node is played on it once, whichever routes share it."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._sampled: dict[Node, _Samples] = {}
        # numpy takes the lesser of two arrays several times faster than that of an array and a number.
        self._deadline = np.full(_SAMPLES, scenario.deadline, np.float32)
        self._miss_threshold = _quantile(scenario.check_miss_rate) if scenario.check_miss_rate < 1 else math.inf
        self._weights = (
            _weights_after_rejections(scenario, self._miss_threshold) if any(scenario.rejected) else _WEIGHTS
        )

    def score(self, node: Node) -> RouteScore:
        scenario, mean = self._scenario, self._weights.dot
        end, _, solved, upfront, running = self._sample(node)
        stop = np.minimum(end, self._deadline) if scenario.deadline < math.inf else end
        due = np.minimum(stop, scenario.due) if scenario.due < scenario.deadline else stop
        seconds, right = float(mean(stop)), float(mean((solved <= due).astype(_FLOAT)))
        late = 0.0 if due is end else min(float(mean((end > due).astype(_FLOAT))), 1.0)
        usd = float(mean(running)) * (seconds / float(mean(end)) if late else 1)
        usd += upfront if isinstance(upfront, float) else float(mean(upfront))
        return RouteScore(seconds, usd, max(0.0, 1 - right - late), late)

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
                case SequenceNode():
                    samples = _sequence(self._sample(node.first), self._sample(node.second))
                case RaceNode():
                    samples = _race([self._sample(part) for part in node.parts])
                case PartNode():
                    samples = _scaled(self._sample(node.whole), node.share)
                case BackstopNode():
                    cutoff = self._deadline - handover_seconds(self._scenario.deadline)
                    samples = _backstop(self._sample(node.preferred), self._sample(node.backup), cutoff)
                case VoteNode():
                    samples = _vote([self._sample(part) for part in node.parts], node)
                case MergeNode():
                    samples = self._merge(node)
            self._sampled[node] = samples
        return samples

    def _call(self, call: CallNode, distribution: AttemptDistribution) -> _Samples:
        scenario, model, number = self._scenario, call.model, call.number
        median, common, own, doubt, wrong, prompt_usd, reply_usd = distribution
        time, length = _spreads(model, number, common, own, doubt, scenario.length_correlation)
        accepted, right = _verdicts(model, number, scenario.within, scenario.across, wrong, self._miss_threshold)
        end = time * (median * call.stretch)
        if call.after:
            end += self._sample(call.after).end
        return _Samples(end, end + accepted, end + right, prompt_usd, length * (reply_usd * call.share))

    def _merge(self, node: MergeNode) -> _Samples:
        drafts, writer = [self._sample(part) for part in node.parts], _scaled(self._sample(node.writer), node.calls)
        gathered = np.minimum(np.sort([draft.end for draft in drafts], axis=0)[node.quorum - 1], node.patience)
        hinted = np.any([draft.right & (draft.end <= gathered) for draft in drafts], axis=0)
        solved = np.minimum(writer.solved, _only(hinted & _happens("spots", _SPOTS_RIGHT_DRAFT), writer.end))
        merged = writer._replace(won=np.minimum(writer.won, solved), solved=solved)

        won = solved = np.full_like(gathered, _NEVER)
        if node.shortcut:
            early = self._sample(node.shortcut)
            won = _only(early.won <= gathered, early.won)
            solved = _only(early.right, won)
        return _sequence(_together(drafts, won, solved, gathered), merged)


def _only(where: Array, moment: Array) -> Array:
    """The moment on some steps, and never on the rest."""
    later: Array = moment + _DELAYS.take(where)
    return later


def _scaled(whole: _Samples, share: float) -> _Samples:
    end, won, solved, upfront, running = whole
    return _Samples(end * share, won * share, solved * share, upfront * share, running * share)


def _together(parts: Sequence[_Samples], won: Array, solved: Array, latest: Array) -> _Samples:
    """Routes that start at once. All are stopped when the whole has won, or else at `latest`."""
    end = np.minimum(won, latest)
    paid = [np.minimum(end, each.end) / each.end * each.running for each in parts]
    return _Samples(end, won, solved, sum([each.upfront for each in parts], 0.0), sum(paid[1:], paid[0]))


def _race(parts: Sequence[_Samples]) -> _Samples:
    ends, wins, solutions, _, _ = zip(*parts, strict=True)
    return _together(parts, reduce(np.minimum, wins), reduce(np.minimum, solutions), reduce(np.maximum, ends))


def _backstop(preferred: _Samples, backup: _Samples, cutoff: Array) -> _Samples:
    fallback = np.maximum(backup.won, np.minimum(preferred.end, cutoff))
    first, won = preferred.won <= fallback, np.minimum(preferred.won, fallback)
    solved = _only((first & preferred.right) | (~first & backup.right), won)
    return _together((preferred, backup), won, solved, np.maximum(preferred.end, backup.end))


def _sequence(a: _Samples, b: _Samples) -> _Samples:
    goes_on = (a.won > a.end).astype(_FLOAT)
    return _Samples(
        a.end + goes_on * b.end,
        np.minimum(a.won, a.end + b.won),
        np.minimum(a.solved, a.end + b.solved),
        a.upfront + goes_on * b.upfront,
        a.running + goes_on * b.running,
    )


def _vote(parts: Sequence[_Samples], node: VoteNode) -> _Samples:
    won, right = np.array([samples.won for samples in parts]), np.array([samples.right for samples in parts])
    rightly = np.sort(_only(right, won), axis=0)[node.votes - 1]
    wrongly = np.sort(_only(~right & _happens("same mistake", _SAME_MISTAKE), won), axis=0)[node.votes - 1]
    agreed = np.minimum(rightly, wrongly)
    if not node.comparable:
        agreed = _only(_happens("same words", _SAME_WORDS), agreed)
    latest = np.max([samples.end for samples in parts], axis=0)
    return _together(parts, agreed, np.maximum(agreed, rightly), latest)
