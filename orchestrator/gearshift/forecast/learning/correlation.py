"""How much drafts of one step fail together.

Each draft has a normal "badness" and is wrong above a threshold. Two drafts by one model have correlation `within`.
Two by different models have that times `across`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import NormalDist

from gearshift.forecast.learning.estimates import Average, normal_tail, truncated_normal
from gearshift.forecast.learning.stored import stored_as

DraftResult = tuple[str, float, bool]
"""A draft's model, its chance of being wrong if nothing else were known, and whether it was."""

_WITHIN = 0.3, 0.6, 0.8, 0.92, 0.98
_ACROSS = 0.3, 0.7, 0.95
_DECAY = 0.99
_quantile = NormalDist().inv_cdf


def chances_in_turn(trials: Sequence[DraftResult], within: float, across: float) -> list[float]:
    """Each draft's chance of being wrong, given the drafts before it."""
    if len(trials) == 1:
        return [trials[0][1]]
    means = [_quantile(chance) for _, chance, _ in trials]
    cov = [[within if a == b else within * across for b, _, _ in trials] for a, _, _ in trials]
    chances = []
    for i, (_, _, wrong) in enumerate(trials):
        variance = cov[i][i] + 1 - within
        sd, sign = math.sqrt(variance), 1 if wrong else -1
        chances.append(max(1e-3, min(normal_tail(-means[i] / sd), 1 - 1e-3)))
        step, learned = truncated_normal(-sign * means[i] / sd)
        for j in range(i + 1, len(trials)):
            means[j] += sign * cov[i][j] / sd * step
            for k in range(j, len(trials)):
                cov[j][k] -= cov[i][j] * cov[i][k] / variance * learned
    return chances


@stored_as("within across within_scores across_scores wordiness")
@dataclass(slots=True)
class ErrorCorrelation:
    """The two correlations, each the mean of a few candidate values weighed by how well they have predicted."""

    within: float = 0.8
    across: float = 0.7
    within_scores: list[float] = field(default_factory=lambda: [-2.0, -1.0, 0.0, -0.3, -1.0])
    across_scores: list[float] = field(default_factory=lambda: [-1.0, 0.0, -0.5])
    length_badness: Average = field(default_factory=lambda: Average(0.2, 30))
    """The correlation of a draft's badness with its length."""

    @property
    def length_correlation(self) -> float:
        """The correlation of a step's hardness with the length of its replies, which one draft shows only in part."""
        return max(-0.9, min(self.length_badness.value / math.sqrt(self.within * self.across), 0.9))

    def observe_length(self, z_score: float, wrong: float, chance: float) -> None:
        """The biserial correlation, one answer at a time."""
        density = NormalDist().pdf(_quantile(chance))
        self.length_badness.observe(z_score * (wrong - chance) / max(density, 0.2), memory=500)

    def observe(self, trials: Sequence[DraftResult], start: int, weight: float = 1.0) -> None:
        """Learn from `trials[start:]`. A weight of -1 takes an observation back."""

        def rescore(scores: list[float], candidates: list[tuple[float, float]]) -> list[float]:
            for index, candidate in enumerate(candidates):
                pairs = list(zip(chances_in_turn(trials, *candidate), trials, strict=True))[start:]
                fit = sum(math.log(chance if wrong else 1 - chance) for chance, (_, _, wrong) in pairs)
                scores[index] = _DECAY * scores[index] + weight * fit
            top = max(scores)
            odds = [math.exp(score - top) for score in scores]
            return [each / sum(odds) for each in odds]

        models = len({name for name, _, _ in trials})
        if models < len(trials):
            shares = rescore(self.within_scores, [(each, self.across) for each in _WITHIN])
            self.within = sum(share * each for share, each in zip(shares, _WITHIN, strict=True))
        if models > 1:
            shares = rescore(self.across_scores, [(self.within, each) for each in _ACROSS])
            self.across = sum(share * each for share, each in zip(shares, _ACROSS, strict=True))
