"""All that has been learned, and the seam to wherever it is kept."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from gearshift.forecast.learning.error_model import Answer, DraftsSeen, FeedbackSeen, Mistakes
from gearshift.forecast.learning.estimates import Average
from gearshift.forecast.learning.latency import CallSeen, Speed
from gearshift.types.policy import Outcome

_BENEFIT_OF_DOUBT = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class EffortSeen:
    """What an attempt took beyond one model call: its turns, its tools' or check's seconds, or a refusal."""

    type: Literal["effort"] = "effort"
    key: str
    value: float


Observation = CallSeen | EffortSeen | DraftsSeen | FeedbackSeen


@dataclass(slots=True)
class Knowledge:
    """The same observations in the same order always give the same knowledge."""

    speeds: dict[str, Speed] = field(default_factory=dict)
    efforts: dict[str, Average] = field(default_factory=dict)
    mistakes: Mistakes = field(default_factory=Mistakes)

    def observe(self, seen: Observation) -> None:
        match seen:
            case CallSeen():
                if seen.key not in self.speeds:
                    self.speeds[seen.key] = Speed.believed(*seen.prior)
                self.speeds[seen.key].observe(seen)
            case EffortSeen():
                self.efforts.setdefault(seen.key, Average(seen.value)).observe(seen.value)
            case DraftsSeen():
                self.mistakes.observe_drafts(seen)
            case FeedbackSeen():
                self.mistakes.observe_feedback(seen)

    def effort(self, key: str, default: float) -> float:
        return self.efforts[key].value if key in self.efforts else default

    def share(self, key: str) -> float:
        """How often something happens that was believed not to."""
        seen = self.efforts.get(key)
        return seen.value * seen.weight / (seen.weight + _BENEFIT_OF_DOUBT) if seen else 0.0


@dataclass(frozen=True, slots=True)
class StepRecord:
    """A finished step, waiting for feedback on its run."""

    outcome: Outcome
    answer: Answer | None


class Store(Protocol):
    """Keeps knowledge between processes. `load`, `claim` and `flush` may block; the rest return at once."""

    def load(self) -> Knowledge: ...

    def add(self, seen: Observation) -> None: ...

    def remember(self, run_id: str, steps: Sequence[StepRecord]) -> None: ...

    def forget(self, run_id: str) -> None:
        """The run has had its feedback."""

    def claim(self, run_id: str) -> Sequence[StepRecord] | None:
        """A run's steps, which are then forgotten: empty the second time, and None for an unknown run."""

    def flush(self) -> None: ...
