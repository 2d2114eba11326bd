"""All that has been learned, and the seam to wherever it is kept."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeVar

from gearshift.forecast.learning.error_model import AnswerRecord, DraftsObservation, ErrorModel, FeedbackObservation
from gearshift.forecast.learning.estimates import Average
from gearshift.forecast.learning.latency import CallObservation, LatencyModel
from gearshift.forecast.learning.loops import LoopModel, LoopSample
from gearshift.forecast.learning.stored import stored_as
from gearshift.types.policy import Outcome

T = TypeVar("T")
_BENEFIT_OF_DOUBT = 4
_MOST_KEPT = 1_000
"""Of loops and of efforts. They are learned for each set of tools, and every run may bring a set of its own."""


@stored_as("type key value")
@dataclass(frozen=True, slots=True, kw_only=True)
class EffortObservation:
    """What an attempt took beyond its model calls, such as its check's seconds or a refusal."""

    type: Literal["effort"] = "effort"
    key: str
    value: float


@stored_as("type key loop")
@dataclass(frozen=True, slots=True, kw_only=True)
class LoopObservation:
    """One tool loop, under the key of its tools or of those and its model."""

    type: Literal["loop"] = "loop"
    key: str
    loop: LoopSample


@stored_as("type answer wrong")
@dataclass(frozen=True, slots=True, kw_only=True)
class ComparisonObservation:
    """An answer that was set beside a stronger model's, and its chance of being wrong in that light."""

    type: Literal["comparison"] = "comparison"
    answer: AnswerRecord
    wrong: float


Observation = (
    CallObservation
    | EffortObservation
    | LoopObservation
    | DraftsObservation
    | ComparisonObservation
    | FeedbackObservation
)


@stored_as("speeds efforts mistakes loops")
@dataclass(slots=True)
class LearnedState:
    """All that is stored of what was learned. The same observations in the same order always give the same."""

    speeds: dict[str, LatencyModel] = field(default_factory=dict)
    efforts: dict[str, Average] = field(default_factory=dict)
    errors: ErrorModel = field(default_factory=ErrorModel)
    loops: dict[str, LoopModel] = field(default_factory=dict)

    def observe(self, seen: Observation) -> None:
        match seen:
            case CallObservation():
                if seen.key not in self.speeds:
                    self.speeds[seen.key] = LatencyModel.believed(*seen.prior)
                self.speeds[seen.key].observe(seen)
            case LoopObservation(loop=loop):
                if seen.key in self.loops or not loop.cut:
                    _latest(self.loops, seen.key, LoopModel.like(loop)).observe(loop)
            case ComparisonObservation():
                self.errors.observe_comparison(seen.answer, seen.wrong)
            case EffortObservation():
                _latest(self.efforts, seen.key, Average(seen.value)).observe(seen.value)
            case DraftsObservation():
                self.errors.observe_drafts(seen)
            case FeedbackObservation():
                self.errors.observe_feedback(seen)

    def effort(self, key: str, default: float) -> float:
        return seen.value if (seen := self.efforts.get(key)) else default

    def share(self, key: str) -> float:
        """How often something happens that was believed not to."""
        seen = self.efforts.get(key)
        return seen.value * seen.weight / (seen.weight + _BENEFIT_OF_DOUBT) if seen else 0.0


def _latest(kept: dict[str, T], key: str, new: T) -> T:
    """The entry for `key`, moved to the end. Past the bound, the one that has gone unused the longest is forgotten."""
    entry = kept[key] = kept.pop(key, new)
    if len(kept) > _MOST_KEPT:
        del kept[next(iter(kept))]
    return entry


@stored_as("outcome answer")
@dataclass(frozen=True, slots=True)
class StepRecord:
    """A finished step, waiting for feedback on its run."""

    outcome: Outcome
    answer: AnswerRecord | None


class Store(Protocol):
    """The keeper of learned state between processes. `load`, `claim` and `flush` may block; the rest return at once."""

    def load(self) -> LearnedState: ...

    def add(self, seen: Observation) -> None: ...

    def remember(self, run_id: str, steps: Sequence[StepRecord]) -> None: ...

    def forget(self, run_id: str) -> None:
        """The run has had its feedback."""

    def claim(self, run_id: str) -> Sequence[StepRecord] | None:
        """A run's steps, which are then forgotten: empty the second time, and None for an unknown run."""

    def flush(self) -> None: ...
