"""Running estimates in which recent observations weigh more."""

from __future__ import annotations

import math
from dataclasses import dataclass

from gearshift.forecast.learning.stored import stored_as

_DRIFT = 0.0004
"""How far a mean may wander between observations, as a share of their variance: a memory of about 50."""
_OUTLIER = 3.0
_SHIFT = 1.4
_VARIANCES = 0.01, 2.0


def normal_tail(z: float) -> float:
    """The chance that a standard normal variable is above `z`."""
    return 0.5 * math.erfc(z / math.sqrt(2))


def truncated_normal(z: float) -> tuple[float, float]:
    """The mean of a standard normal variable known to be above `z`, and the share of its variance that is gone."""
    if z > 6:
        return z, 1.0
    mean = math.exp(-z * z / 2) / math.sqrt(2 * math.pi) / normal_tail(z)
    return mean, mean * (mean - z)


@stored_as("value weight")
@dataclass(slots=True)
class Average:
    """A mean over about the last `memory` values. The first value stands in for `weight` observations."""

    value: float
    weight: float = 0.0

    def observe(self, value: float, memory: int = 30) -> None:
        self.weight = min(self.weight + 1, memory)
        self.value += (value - self.value) / self.weight


@stored_as("count x y xx xy")
@dataclass(slots=True)
class PowerLaw:
    """How one positive quantity grows with another: a ridge regression of their logarithms that starts out flat."""

    count: float = 0.0
    x: float = 0.0
    y: float = 0.0
    xx: float = 0.0
    xy: float = 0.0

    def factor(self, x: float) -> float:
        """How many times its usual value the quantity is at `x`. The line is not followed far beyond what was seen."""
        reach = _OUTLIER * math.sqrt(self.xx)
        slope = self.count * self.xy / (self.count * self.xx + 1)
        return math.exp(slope * max(-reach, min(math.log(x) - self.x, reach)))

    def observe(self, x: float, y: float) -> None:
        self.count = min(self.count + 1, 200)
        share, dx, dy = 1 / self.count, math.log(x) - self.x, math.log(y) - self.y
        self.x, self.y = self.x + share * dx, self.y + share * dy
        self.xx, self.xy = (1 - share) * (self.xx + share * dx * dx), (1 - share) * (self.xy + share * dx * dy)


@stored_as("center variance doubt count trend")
@dataclass(slots=True)
class LogNormal:
    """A positive quantity, followed by a Kalman filter on its logarithm."""

    center: float
    variance: float
    center_variance: float = 1.0
    """The variance of `center` itself. It starts large, so that the first observations outweigh a prior."""
    count: float = 0.0
    trend: float = 0.0

    @property
    def mean(self) -> float:
        return math.exp(self.center + self.variance / 2)

    def z_score(self, value: float) -> float:
        """How many standard deviations `value` is above the usual, outliers held in."""
        z = (math.log(value) - self.center) / math.sqrt(self.variance + self.center_variance)
        return max(-_OUTLIER, min(z, _OUTLIER))

    def observe(self, value: float, *, at_least: bool = False) -> None:
        """One outlier moves the estimate a little. Two on the same side are taken for a change."""
        gap = math.log(value) - self.center
        self.center_variance += _DRIFT * self.variance
        z = gap / math.sqrt(self.center_variance + self.variance)
        surprise = truncated_normal(z)[0] if at_least else z
        self.trend += 0.3 * (max(-_OUTLIER, min(surprise, _OUTLIER)) - self.trend)
        if changed := abs(self.trend) > _SHIFT and abs(surprise) > _SHIFT:
            self.center_variance = max(self.center_variance, self.variance, gap * gap / 9)

        total = self.center_variance + self.variance
        z = gap / math.sqrt(total)
        step, learned = truncated_normal(z) if at_least else (z, 1.0)
        square = 1 + z * step if at_least else z * z
        if not changed:
            step = max(-_OUTLIER, min(step, _OUTLIER))
        self.center += self.center_variance / math.sqrt(total) * step
        self.center_variance *= 1 - self.center_variance / total * learned
        self.count = min(self.count + learned, 100)
        growth = self.variance / total * (min(square, _OUTLIER**2) - 1) / (self.count + 4)
        self.variance = max(_VARIANCES[0], min(self.variance * (1 + growth), _VARIANCES[1]))
