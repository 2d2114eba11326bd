"""What an evaluation found."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import Literal

from gearshift_adapters.evaluation.plot import Point

_Z = NormalDist().inv_cdf(0.975)


def wilson(right: int, total: int) -> tuple[float, float]:
    """The 95% Wilson score interval of a share."""
    centre = right + _Z**2 / 2
    spread = _Z * math.sqrt(right * (total - right) / total + _Z**2 / 4)
    low, high = (centre - spread) / (total + _Z**2), (centre + spread) / (total + _Z**2)
    return low if right else 0.0, high if right < total else 1.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Trial:
    """One run of one task."""

    id: str
    """The task's."""
    outcome: Literal["right", "wrong", "late", "failed", "not_recorded"]
    """`late` and `failed` runs gave no answer: time ran out, or something else went wrong."""
    answer: str | None
    route: str | None
    seconds: float
    usd: float | None
    reason: str | None
    """Why the run did not end ok."""
    stand_ins: int
    """Retries after a rejected answer that a replay served with one of the model's first tries."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Score:
    """One contender at one deadline. With any run not recorded it has no figures, since the rest are no fair sample."""

    contender: str
    deadline: float | None
    right: float | None = None
    """The share of tasks answered correctly in time."""
    interval: tuple[float, float] | None = None
    """The 95% Wilson interval of `right`."""
    mean_seconds: float | None = None
    mean_usd: float | None = None
    """None if the price of any run is unknown."""
    trials: Sequence[Trial]

    @classmethod
    def of(cls, contender: str, deadline: float | None, trials: Sequence[Trial]) -> Score:
        """The score of these trials."""
        outcomes = [trial.outcome for trial in trials]
        if "not_recorded" in outcomes:
            return cls(contender=contender, deadline=deadline, trials=trials)
        costs = [trial.usd for trial in trials if trial.usd is not None]
        return cls(
            contender=contender,
            deadline=deadline,
            right=outcomes.count("right") / len(trials),
            interval=wilson(outcomes.count("right"), len(trials)),
            mean_seconds=fmean(trial.seconds for trial in trials),
            mean_usd=fmean(costs) if len(costs) == len(trials) else None,
            trials=trials,
        )

    def count(self, outcome: str) -> int:
        """How many trials had this outcome, such as "late"."""
        return sum(trial.outcome == outcome for trial in self.trials)


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    """The scores of an evaluation's contenders."""

    version: Literal[1] = 1
    """That of the format which `gearshift eval --json` prints."""
    scores: Sequence[Score]
    seeded: Sequence[Score]
    """The runs, one of each tier on each task, that the router's state was taught."""
    warnings: Sequence[str]
    """What weakens the scores, such as runs that failed or calls that a replay lacked."""

    def curves(self) -> dict[str, list[Point]]:
        """The scores, as `plot_deadlines` takes them."""
        curves: dict[str, list[Point]] = {}
        for score in self.scores or self.seeded:
            if score.right is not None:
                curves.setdefault(score.contender, []).append(Point(score.deadline, score.right, score.interval))
        return curves
