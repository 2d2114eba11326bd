"""Who is wrong on what, learned from checks and from feedback."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from gearshift.forecast.learning.correlation import DraftResult, ErrorCorrelation, chances_in_turn
from gearshift.forecast.learning.estimates import Average
from gearshift.forecast.learning.features import Features
from gearshift.forecast.learning.regression import Prediction, Regression, log_odds
from gearshift.forecast.learning.stored import stored_as

_MISS_RATE = 0.15
"""The share of wrong answers that a check is believed to pass, until feedback says otherwise."""
_MISS_RATE_WEIGHT = 100
"""How many reviewed passes that belief is worth. False accepts are rare, so this is only a few of them."""
_UNCHECKABLE = 0.03
"""The share of steps on which a check is believed to pass a wrong answer from any model, as when it misses a case."""
_DECAY = 0.998
_MOST_DRAFTS = 8


@stored_as("model prior passed length relayed")
@dataclass(frozen=True, slots=True)
class JudgedDraft:
    """A finished answer by one model. `passed` is None when no check judged it."""

    model: str
    prior: float
    passed: bool | None
    length: float
    """In standard deviations above that model's usual."""
    relayed: bool = False
    """It went on from another stint's transcript, and so does not show how its model does from a clean start."""


@stored_as("type features check drafts start")
@dataclass(frozen=True, slots=True, kw_only=True)
class DraftsObservation:
    """The judged drafts of one step, in the order that they ended. Those before `start` were seen earlier."""

    type: Literal["drafts"] = "drafts"
    features: Features
    check: str | None
    drafts: tuple[JudgedDraft, ...]
    start: int


@stored_as("features check drafts risk merger")
@dataclass(frozen=True, slots=True, kw_only=True)
class AnswerRecord:
    """What a step returned, as much as feedback on it needs."""

    features: Features
    check: str | None
    drafts: tuple[JudgedDraft, ...]
    """The drafts that were rejected before it, then the answer itself."""
    risk: float
    merger: str | None = None
    """The kind of route, if it made the answer from several drafts."""


@stored_as("type answer wrong")
@dataclass(frozen=True, slots=True, kw_only=True)
class FeedbackObservation:
    """Word on whether an answer was wrong."""

    type: Literal["feedback"] = "feedback"
    answer: AnswerRecord
    wrong: float
    """Between 0 and 1 when the blame for a run is shared among its steps."""


@stored_as("passed rejected reviewed slipped")
@dataclass(slots=True)
class CheckRecord:
    """How one check has treated the first draft of each step."""

    passed: float = 0.0
    rejected: float = 0.0
    reviewed: float = 0.0
    """Passed drafts that had feedback."""
    false_accepts: float = 0.0
    """Those of them that were wrong."""

    @property
    def check_miss_rate(self) -> float:
        """The share of wrong answers that it passes."""
        passed, rejected = self.passed + 4, self.rejected + 1
        believed = min(0.5, rejected / passed * _MISS_RATE / (1 - _MISS_RATE))
        false_accepts = (
            passed * (self.false_accepts + _MISS_RATE_WEIGHT * believed) / (self.reviewed + _MISS_RATE_WEIGHT)
        )
        return false_accepts / (false_accepts + rejected)


@stored_as("regression kinship checks rejected_wrong mergers judged compared")
@dataclass(slots=True)
class ErrorModel:
    """The chance that an answer is wrong, by model, ask and check."""

    regression: Regression = field(default_factory=Regression)
    correlation: ErrorCorrelation = field(default_factory=ErrorCorrelation)
    checks: dict[str, CheckRecord] = field(default_factory=dict)
    rejection_precision: Average = field(default_factory=lambda: Average(0.9, 5))
    """How often an answer that its check rejected is really wrong."""
    mergers: dict[str, tuple[float, float]] = field(default_factory=dict)
    """By kind of route: its wrong answers, and how many the simulation expected."""
    judged: dict[str, int] = field(default_factory=dict)
    """How many answers have been judged, by model or kind of route."""
    compared: dict[str, int] = field(default_factory=dict)
    """By model, how many of its answers have been compared with a stronger one's."""

    def check_miss_rate(self, check: str | None) -> float:
        if check is None:
            return 1.0
        return self.checks[check].check_miss_rate if check in self.checks else _MISS_RATE

    def chance(self, name: str, prior: float, features: Features) -> float:
        """Only some kinds of answer can be compared, so agreement on those earns no trust on a new kind of task."""
        chance = self.regression.chance(name, prior, features)
        inferred = self.compared.get(name, 0) > self.judged.get(name, 0)
        return max(chance, prior) if inferred and not self.regression.has_met(features) else chance

    def blind_spot(self, check: str | None) -> float:
        """The risk that a check's own verdicts can never show. Feedback on what it passed takes its place."""
        reviewed = self.checks[check].reviewed if check in self.checks else 0.0
        return 0.0 if check is None else _UNCHECKABLE / (1 + reviewed / _MISS_RATE_WEIGHT)

    def correction(self, merger: str | None) -> float:
        """What to multiply the simulated mistakes of such a route by."""
        wrong, expected = self.mergers.get(merger or "", (0.0, 0.0))
        return (wrong + 1) / (expected + 1)

    def risk(self, features: Features, check: str | None, drafts: Sequence[JudgedDraft]) -> float:
        """The chance that the last of a step's drafts is wrong."""
        if drafts[-1].passed is False:
            return self.rejection_precision.value
        chance = self._chances(self._trials(features, drafts[-_MOST_DRAFTS:]))[-1]
        return self._false_accept_rate(chance, check) if drafts[-1].passed else chance

    def observe_drafts(self, seen: DraftsObservation) -> None:
        """A draft that follows a rejection is judged against how hard the step had then proved to be."""
        drafts = seen.drafts[:_MOST_DRAFTS]
        trials = self._trials(seen.features, drafts)
        for index, draft in enumerate(drafts[seen.start :], seen.start):
            if draft.relayed:
                continue
            prediction = self._predict(trials[: index + 1])
            wrong = self._false_accept_rate(prediction.chance, seen.check) if draft.passed else 1.0
            self._learn(draft, seen.features, wrong, prediction)
            if index == 0:
                self.correlation.observe_length(draft.length, wrong, prediction.chance)
        if len(trials) > max(seen.start, 1):
            self.correlation.observe(trials, max(seen.start, 1))
        if seen.check is not None and seen.start == 0:
            record = self.checks.setdefault(seen.check, CheckRecord())
            record.passed = _DECAY * record.passed + bool(drafts[0].passed)
            record.rejected = _DECAY * record.rejected + (not drafts[0].passed)

    def observe_comparison(self, answer: AnswerRecord, wrong: float) -> None:
        """Nobody has said that it is wrong: the chance follows from whether a stronger model gave the same answer."""
        draft = answer.drafts[-1]
        prediction = self._predict(self._trials(answer.features, [draft]))
        self.regression.learn(
            draft.model, draft.prior, answer.features, wrong - prediction.chance, prediction, fresh=True
        )
        self.compared[draft.model] = self.compared.get(draft.model, 0) + 1

    def observe_feedback(self, seen: FeedbackObservation) -> None:
        answer, wrong = seen.answer, seen.wrong
        draft = answer.drafts[-1]
        if draft.passed is False:
            self.rejection_precision.observe(wrong, memory=200)
        elif answer.merger:
            before, expected = self.mergers.get(answer.merger, (0.0, 0.0))
            simulated = answer.risk / self.correction(answer.merger)
            self.mergers[answer.merger] = _DECAY * before + wrong, _DECAY * expected + simulated
            self.judged[answer.merger] = self.judged.get(answer.merger, 0) + 1
        elif draft.passed:
            self._review(answer, wrong)
        elif not draft.relayed:
            self._learn(
                draft,
                answer.features,
                wrong,
                self._predict(self._trials(answer.features, answer.drafts[-_MOST_DRAFTS:])),
            )

    def _review(self, answer: AnswerRecord, wrong: float) -> None:
        """The pass has already been learned from, as probably right. Put the truth in place of that guess."""
        draft, trials = answer.drafts[-1], self._trials(answer.features, answer.drafts[-_MOST_DRAFTS:])
        if not draft.relayed:
            surprise, prediction = wrong - answer.risk, self._predict(trials)
            self.regression.learn(draft.model, draft.prior, answer.features, surprise, prediction, fresh=False)
        if len(answer.drafts) == 1:
            record = self.checks.setdefault(answer.check or "", CheckRecord())
            record.reviewed, record.false_accepts = _DECAY * record.reviewed + 1, _DECAY * record.false_accepts + wrong
        elif wrong:
            *before, (name, chance, _) = trials
            self.correlation.observe([*before, (name, chance, False)], len(before), -wrong)
            self.correlation.observe([*before, (name, chance, True)], len(before), wrong)

    def _learn(self, draft: JudgedDraft, features: Features, wrong: float, prediction: Prediction) -> None:
        self.regression.learn(draft.model, draft.prior, features, wrong - prediction.chance, prediction, fresh=True)
        self.judged[draft.model] = self.judged.get(draft.model, 0) + 1

    def _false_accept_rate(self, chance: float, check: str | None) -> float:
        missed = chance * self.check_miss_rate(check)
        return missed / (missed + 1 - chance)

    def _trials(self, features: Features, drafts: Sequence[JudgedDraft]) -> list[DraftResult]:
        return [(d.model, self.regression.chance(d.model, d.prior, features), d.passed is False) for d in drafts]

    def _predict(self, trials: Sequence[DraftResult]) -> Prediction:
        """For the last of the trials."""
        (name, usual, _), chance = trials[-1], self._chances(trials)[-1]
        if len(trials) == 1:
            return Prediction(chance)
        nudged = usual + math.copysign(0.1, 0.5 - usual) * usual * (1 - usual)
        moved = self._chances([(each, nudged if each == name else was, wrong) for each, was, wrong in trials])[-1]
        shift = log_odds(nudged) - log_odds(usual)
        return Prediction(chance, (log_odds(moved) - log_odds(chance)) / shift if shift else 0.0)

    def _chances(self, trials: Sequence[DraftResult]) -> list[float]:
        return chances_in_turn(trials, self.correlation.within, self.correlation.across)


def wrong_given_comparison(weak: float, strong: float, *, agree: bool) -> float:
    """The chance that the weaker of two models is wrong, from their error rates and whether they gave one answer.

    Models that always agree come out equally good, and otherwise the weaker takes most of the blame.
    """
    if agree:
        return min(weak, strong * strong / weak)
    return weak * (1 - strong) / (weak * (1 - strong) + strong * (1 - weak))
