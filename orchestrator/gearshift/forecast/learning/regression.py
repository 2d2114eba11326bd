"""The chance that a model is wrong on an ask: Bayesian logistic regression, updated one answer at a time.

Features count by how far they are from their usual values. Otherwise the words that every ask has would act as hundreds
of extra intercepts, and a forecast would follow the last few answers.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from gearshift.forecast.learning.features import DIFFICULTY, FIRST_WORD, SLOTS, Features
from gearshift.forecast.learning.stored import stored_as

_DRIFT = 0.00002
"""Added to the doubt about a model's overall rate with each answer, so that answers fade over about 500."""
_LEVEL_VARIANCE = 1.5
_GAP_VARIANCE = 0.5
"""The doubt about how far apart two models are, in log odds. It is small, since a hard job is hard for both."""
_DIFFICULTY_LOG_ODDS = 1.5
_RECENT_ASKS = 4_096
_REMEMBERED_ASKS = 2_048


class Prediction(NamedTuple):
    """The chance that a draft is wrong, given the drafts before it."""

    chance: float
    leverage: float = 1.0
    """How far its log odds move with its model's. After a rejection, they rest more on how drafts fail together."""


def log_odds(chance: float) -> float:
    chance = max(1e-3, min(chance, 1 - 1e-3))
    return math.log(chance / (1 - chance))


def _chance(log_odds: float) -> float:
    return 1 / (1 + math.exp(-max(-7.0, min(log_odds, 7.0))))


@stored_as("means doubts usual heard")
@dataclass(slots=True)
class Coefficients:
    """The mean and variance of each feature's weight."""

    means: list[float] = field(default_factory=lambda: [0.0] * SLOTS)
    variances: list[float] = field(default_factory=lambda: [0.1] * FIRST_WORD + [0.25] * (SLOTS - FIRST_WORD))
    usual: float = 0.0
    """What the weights add up to on a usual ask."""
    answer_counts: dict[int, int] = field(default_factory=dict)
    """By a hash of each recent ask, how many answers to it have been learned from."""

    def novelty(self, ask: int, *, fresh: bool) -> float:
        """Answers to one ask tend to agree, so each says less about its words than the one before."""
        count = self.answer_counts[ask] = max(1, self.answer_counts.pop(ask, 0) + fresh)
        if len(self.answer_counts) > _REMEMBERED_ASKS:
            del self.answer_counts[next(iter(self.answer_counts))]
        return 1 / count

    def score(self, features: Features) -> float:
        means = self.means
        words = sum(map(means.__getitem__, features.words)) / math.sqrt(len(features.words) or 1)
        return words + sum([means[slot] * value for slot, value in features.measures]) - self.usual


@stored_as("level doubt weights")
@dataclass(slots=True)
class ModelWeights:
    """One model's log odds of being wrong on a usual ask, and what makes an ask hard for it alone."""

    level: float
    variance: float = _LEVEL_VARIANCE
    weights: Coefficients = field(default_factory=Coefficients)


def _shared_weights() -> Coefficients:
    weights = Coefficients()
    weights.means[DIFFICULTY] = _DIFFICULTY_LOG_ODDS
    return weights


@stored_as("shared models totals asks")
@dataclass(slots=True)
class Regression:
    """The weights that all models share, and those of each."""

    shared: Coefficients = field(default_factory=_shared_weights)
    """What makes an ask hard for any model."""
    models: dict[str, ModelWeights] = field(default_factory=dict)
    totals: list[float] = field(default_factory=lambda: [0.0] * SLOTS)
    """Each feature's sum over `asks` recent asks."""
    asks: float = 0.0

    def chance(self, name: str, prior: float, features: Features) -> float:
        record = self.models.get(name)
        own = record.level + record.weights.score(features) if record else log_odds(prior)
        return _chance(own + self.shared.score(features))

    def has_met(self, features: Features) -> bool:
        """Whether it has learned from three quarters of these words."""
        return 4 * sum(self.totals[slot] > 0 for slot in features.words) >= 3 * len(features.words)

    def usual(self, name: str, prior: float) -> float:
        return _chance(self.models[name].level) if name in self.models else prior

    def beside(self, chance: float, own: tuple[str, float], other: tuple[str, float]) -> float:
        """A model's chance, given another's record too. Each is a name and a prior.

        A few unlucky answers can make the stronger of two look the weaker. It would then be passed over, and never
        put right. So records that are closer than their priors are moved apart, each as far as it is in doubt.
        """
        (level, doubt), (other_level, other_doubt) = self._level(*own), self._level(*other)
        believed = log_odds(other[1]) - log_odds(own[1])
        surprise = other_level - level - believed
        if surprise * believed >= 0:
            return chance
        return _chance(log_odds(chance) + surprise * doubt / (doubt + other_doubt + _GAP_VARIANCE))

    def _level(self, name: str, prior: float) -> tuple[float, float]:
        record = self.models.get(name)
        return (record.level, record.variance) if record else (log_odds(prior), _LEVEL_VARIANCE)

    def learn(
        self, name: str, prior: float, features: Features, surprise: float, forecast: Prediction, *, fresh: bool
    ) -> None:
        """`surprise` is the outcome less its forecast chance. What is not `fresh` amends an earlier outcome."""
        if name not in self.models:
            self.models[name] = ModelWeights(log_odds(prior))
        record = self.models[name]
        inputs = self._centered(features)
        both = self.shared, record.weights
        variance = record.variance + sum(
            [each.variances[slot] * value * value for each in both for slot, value, _ in inputs]
        )
        chance, leverage = forecast
        information = chance * (1 - chance) * leverage**2
        step = leverage * surprise / (1 + information * variance)
        narrowing = fresh * information / (1 + information * variance)

        record.level += record.variance * step
        record.variance += _DRIFT - record.variance**2 * narrowing
        ask = hash(features)  # of numbers alone, so the same in every process
        for weights in both:
            novelty = weights.novelty(ask, fresh=fresh)
            means, variances, shift = weights.means, weights.variances, 0.0
            for slot, value, usual in inputs:
                gain = variances[slot] * value
                means[slot] += gain * step * novelty
                variances[slot] -= gain * gain * narrowing * novelty
                shift += gain * usual
            weights.usual += shift * step * novelty

    def _centered(self, features: Features) -> list[tuple[int, float, float]]:
        """Counts the ask, and gives each of its slots, its distance from the usual value, and that value."""
        if self.asks >= _RECENT_ASKS:
            self.totals, self.asks = [total / 2 for total in self.totals], self.asks / 2
        self.asks += 1
        totals, asks, share = self.totals, self.asks, 1 / math.sqrt(len(features.words) or 1)
        inputs = []
        for slot, value in (*features.measures, *[(slot, share) for slot in features.words]):
            totals[slot] += value
            usual = totals[slot] / asks
            inputs.append((slot, value - usual, usual))
        return inputs
