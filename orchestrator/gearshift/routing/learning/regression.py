"""The chance that a model is wrong on an ask: Bayesian logistic regression, updated one answer at a time."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Self

from gearshift.routing.learning.features import BIAS, DIFFICULTY, FIRST_WORD, SLOTS, Features

_DRIFT = 0.0002
"""Added to the doubt about a model's overall rate with each answer, so that old answers fade."""
_DIFFICULTY_LOG_ODDS = 1.5


def _log_odds(chance: float) -> float:
    chance = max(1e-3, min(chance, 1 - 1e-3))
    return math.log(chance / (1 - chance))


@dataclass(slots=True)
class Weights:
    means: list[float]
    doubts: list[float]

    @classmethod
    def believed(cls, slot: int, mean: float, *, bias_doubt: float) -> Self:
        weights = cls([0.0] * SLOTS, [0.1] * FIRST_WORD + [0.5] * (SLOTS - FIRST_WORD))
        weights.means[slot], weights.doubts[BIAS] = mean, bias_doubt
        return weights

    def score(self, features: Features) -> float:
        means = self.means
        words = sum(map(means.__getitem__, features.words)) / math.sqrt(len(features.words) or 1)
        return words + sum([means[slot] * value for slot, value in features.measures])


@dataclass(slots=True)
class Regression:
    """Log odds are the sum of what makes an ask hard for any model, and what makes it hard for this one."""

    shared: Weights = field(default_factory=lambda: Weights.believed(DIFFICULTY, _DIFFICULTY_LOG_ODDS, bias_doubt=0))
    own: dict[str, Weights] = field(default_factory=dict)

    def chance(self, name: str, prior: float, features: Features) -> float:
        own = self.own.get(name)
        score = self.shared.score(features) + (own.score(features) if own else _log_odds(prior))
        return 1 / (1 + math.exp(-max(-7.0, min(score, 7.0))))

    def usual(self, name: str, prior: float) -> float:
        """The chance on an ask of which nothing is known."""
        return self.chance(name, prior, Features(((BIAS, 1.0),), ()))

    def learn(self, name: str, prior: float, features: Features, surprise: float, information: float) -> None:
        """`surprise` is the outcome less its forecast chance, and `information` that forecast's variance."""
        if name not in self.own:
            self.own[name] = Weights.believed(BIAS, _log_odds(prior), bias_doubt=1.5)
        self.own[name].doubts[BIAS] += _DRIFT
        share = 1 / math.sqrt(len(features.words) or 1)
        inputs = [*features.measures, *[(slot, share) for slot in features.words]]
        both = self.shared, self.own[name]
        doubt = sum([weights.doubts[slot] * value * value for weights in both for slot, value in inputs])
        damping = 1 + information * doubt
        step, narrowing = surprise / damping, information / damping
        for weights in both:
            means, doubts = weights.means, weights.doubts
            for slot, value in inputs:
                gain = doubts[slot] * value
                means[slot] += gain * step
                doubts[slot] -= gain * gain * narrowing
