"""The chance that a model is wrong on an ask: Bayesian logistic regression, updated one answer at a time.

Features count by how far they are from their usual values. Otherwise the words that every ask has would act as hundreds
of extra intercepts, and a forecast would follow the last few answers.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from gearshift.routing.learning.features import DIFFICULTY, FIRST_WORD, SLOTS, Features

_DRIFT = 0.0002
"""Added to the doubt about a model's overall rate with each answer, so that old answers fade."""
_DIFFICULTY_LOG_ODDS = 1.5
_RECENT_ASKS = 4_096


def _log_odds(chance: float) -> float:
    chance = max(1e-3, min(chance, 1 - 1e-3))
    return math.log(chance / (1 - chance))


def _chance(log_odds: float) -> float:
    return 1 / (1 + math.exp(-max(-7.0, min(log_odds, 7.0))))


@dataclass(slots=True)
class Weights:
    means: list[float] = field(default_factory=lambda: [0.0] * SLOTS)
    doubts: list[float] = field(default_factory=lambda: [0.1] * FIRST_WORD + [0.25] * (SLOTS - FIRST_WORD))
    usual: float = 0.0
    """What the weights add up to on a usual ask."""

    def score(self, features: Features) -> float:
        means = self.means
        words = sum(map(means.__getitem__, features.words)) / math.sqrt(len(features.words) or 1)
        return words + sum([means[slot] * value for slot, value in features.measures]) - self.usual


@dataclass(slots=True)
class Record:
    """One model's log odds of being wrong on a usual ask, and what makes an ask hard for it alone."""

    level: float
    doubt: float = 1.5
    weights: Weights = field(default_factory=Weights)


def _shared_weights() -> Weights:
    weights = Weights()
    weights.means[DIFFICULTY] = _DIFFICULTY_LOG_ODDS
    return weights


@dataclass(slots=True)
class Regression:
    shared: Weights = field(default_factory=_shared_weights)
    """What makes an ask hard for any model."""
    models: dict[str, Record] = field(default_factory=dict)
    totals: list[float] = field(default_factory=lambda: [0.0] * SLOTS)
    """Each feature's sum over `asks` recent asks."""
    asks: float = 0.0

    def chance(self, name: str, prior: float, features: Features) -> float:
        record = self.models.get(name)
        own = record.level + record.weights.score(features) if record else _log_odds(prior)
        return _chance(own + self.shared.score(features))

    def usual(self, name: str, prior: float) -> float:
        return _chance(self.models[name].level) if name in self.models else prior

    def learn(
        self, name: str, prior: float, features: Features, surprise: float, chance: float, *, fresh: bool
    ) -> None:
        """`surprise` is the outcome less its forecast `chance`. What is not `fresh` amends an earlier outcome."""
        if name not in self.models:
            self.models[name] = Record(_log_odds(prior))
        record = self.models[name]
        inputs = self._centered(features)
        both = self.shared, record.weights
        doubt = record.doubt + sum([each.doubts[slot] * value * value for each in both for slot, value, _ in inputs])
        information = chance * (1 - chance)
        step = surprise / (1 + information * doubt)
        narrowing = fresh * information / (1 + information * doubt)

        record.level += record.doubt * step
        record.doubt += _DRIFT - record.doubt**2 * narrowing
        for weights in both:
            means, doubts, shift = weights.means, weights.doubts, 0.0
            for slot, value, usual in inputs:
                gain = doubts[slot] * value
                means[slot] += gain * step
                doubts[slot] -= gain * gain * narrowing
                shift += gain * usual
            weights.usual += shift * step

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
