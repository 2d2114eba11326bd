"""The observations that follow from the attempts at one step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gearshift.forecast.attempts import loop_keys
from gearshift.forecast.compiled_route import merger
from gearshift.forecast.forecaster import Forecaster
from gearshift.forecast.learning.error_model import (
    AnswerRecord,
    DraftsObservation,
    JudgedDraft,
    wrong_given_comparison,
)
from gearshift.forecast.learning.loops import LoopSample
from gearshift.forecast.learning.state import ComparisonObservation, EffortObservation, LoopObservation, StepRecord
from gearshift.forecast.lookahead import lookahead_lessons
from gearshift.forecast.stats import ask_tokens
from gearshift.forecast.step_profile import StepProfile
from gearshift.routing.comparison import same_answer
from gearshift.runtime.step import Attempt
from gearshift.strategies.context import StepContext
from gearshift.types.messages import message_tokens
from gearshift.types.model import TIERS
from gearshift.types.policy import Outcome
from gearshift.types.routes import Ensemble, Route, Single, lookaheads


class OutcomeRecorder:
    """The teacher of the router: it turns each route that one step takes into observations."""

    def __init__(self, ctx: StepContext) -> None:
        self._ctx = ctx
        self._stats = ctx.models.stats
        self._heard = 0
        self._judged: list[Attempt] = []
        self._last: tuple[Forecaster, Outcome] | None = None

    def after_route(self, forecaster: Forecaster, outcome: Outcome, probe: Attempt | None) -> None:
        """Learn from the attempts made since the last call."""
        step, observe = forecaster.step, self._stats.observe
        attempts = self._ctx.state.attempts[self._heard :]
        self._heard += len(attempts)
        self._last = forecaster, outcome
        attempts = [each for each in attempts if not each.mixed]
        for attempt in attempts:
            if attempt.verdict is not None:
                observe(EffortObservation(key=f"check {step.check}", value=attempt.check_seconds))
            if step.toolset and attempt.endpoint and not attempt.handed_on:
                self._learn_loop(step, attempt, outcome.decision.route)
            if step.only_form_is_judged and attempt.endpoint and attempt.status in ("ok", "check_failed"):
                observe(EffortObservation(key=f"invalid {attempt.endpoint.name}", value=float(not attempt.valid)))
        if step.check and (judged := [attempt for attempt in attempts if _was_judged(attempt)]):
            start = len(self._judged)
            self._judged += sorted(judged, key=lambda attempt: bool(attempt.verdict))  # a pass ends a route
            drafts = tuple(map(self._draft, self._judged))
            observe(DraftsObservation(features=step.features, check=step.check, drafts=drafts, start=start))
        if not step.check:
            self._compare(step, [*attempts, probe] if probe else attempts)

    def after_replay(self, forecaster: Forecaster, outcome: Outcome) -> None:
        """Pass over attempts that came from a journal. They took no time, and may have been learned from before."""
        self._heard, self._last = len(self._ctx.state.attempts), (forecaster, outcome)

    def after_step(self, best: Attempt | None) -> None:
        """Say how likely the step's answer is to be wrong, and keep what feedback on it will need."""
        if self._last is None:
            return
        forecaster, outcome = self._last
        answer = self._answer(best, forecaster, outcome) if best and best.endpoint else None
        if best and answer:
            unseen = self._stats.learned.errors.blind_spot(answer.check) if best.verdict else 0.0
            self._ctx.state.risk = answer.risk + (1 - answer.risk) * unseen
            answer = None if best.mixed else answer
        if not self._ctx.run.config.policy.hears_feedback:
            outcome = replace(outcome, deps=None)
        self._stats.finish_step(self._ctx.run.request.run_id, self._ctx.step_id, StepRecord(outcome, answer))

    def _answer(self, best: Attempt, forecaster: Forecaster, outcome: Outcome) -> AnswerRecord:
        step, route = forecaster.step, outcome.decision.route
        if not merger(route) and best.purpose == "refine":  # an ensemble inside another route
            route = Ensemble(refiner=best.tier)
        if isinstance(route, Ensemble) and 0 < best.support < route.drafts:
            route = replace(route, drafts=best.support, quorum=None)
        from_drafts = outcome.accepted and best.support and (best.verdict is None or best.purpose == "refine")
        merged = merger(route) if from_drafts else None
        before = [each for each in self._judged if not each.verdict and each is not best]
        drafts = tuple(map(self._draft, [*before, best]))
        errors = self._stats.learned.errors
        risk = forecaster.false_accept_rate(route) if merged else errors.risk(step.features, step.check, drafts)
        return AnswerRecord(features=step.features, check=step.check, drafts=drafts, risk=risk, merger=merged)

    def _learn_loop(self, step: StepProfile, attempt: Attempt, route: Route) -> None:
        """Learn a tool loop's length. A transcript that was handed on is one loop, and no one model's."""
        assert step.toolset and attempt.endpoint
        added, own = attempt.messages[len(self._ctx.messages) :], max(1, attempt.turns)
        turns = max(1, sum(message.role == "assistant" for message in added))
        growth = message_tokens(added[:-1] if attempt.valid else added) / max(1, turns - attempt.valid)
        cut = attempt.status not in ("ok", "check_failed")
        loop = LoopSample(turns, growth, attempt.output_tokens / own, attempt.tool_seconds / own, cut)
        for key in loop_keys(step.toolset, attempt.endpoint)[bool(attempt.earlier_turns) :]:
            self._stats.observe(LoopObservation(key=key, loop=loop))
        if not (cut or attempt.earlier_turns):
            guesser = step.endpoint(Single(next(lookaheads(route), "fast")))
            times = attempt.guessable_seconds, attempt.saved_seconds
            for lesson in lookahead_lessons(self._stats.learned, step.toolset, guesser, *times):
                self._stats.observe(lesson)

    def _compare(self, step: StepProfile, attempts: Sequence[Attempt]) -> None:
        """Learn of a weaker model from whether it agreed with a stronger one that answered beside it."""
        by_model = {each.endpoint: each for each in attempts if each.endpoint and each.purpose != "refine"}
        if len(by_model) < 2:
            return
        prior = self._stats.prior_error_rate
        strongest = min(by_model, key=prior)
        for endpoint, attempt in by_model.items():
            agree = same_answer(attempt, by_model[strongest], len(self._ctx.messages))
            if agree is not None and prior(endpoint) > prior(strongest):
                weak, strong = self._stats.error_rate(endpoint, step.features), self._stats.error_rate(strongest)
                draft = replace(self._draft(attempt), passed=None)
                answer = AnswerRecord(features=step.features, check=None, drafts=(draft,), risk=weak)
                wrong = wrong_given_comparison(weak, strong, agree=agree)
                if not (attempt.valid and by_model[strongest].valid):  # a good start says little of the rest
                    wrong = max(wrong, prior(endpoint))
                self._stats.observe(ComparisonObservation(answer=answer, wrong=wrong))

    def _draft(self, attempt: Attempt) -> JudgedDraft:
        assert attempt.endpoint
        passed = attempt.verdict if attempt.valid else False
        latency = self._stats.latency(attempt.endpoint)
        replies = max(attempt.turns, 1) * latency.growth.factor(ask_tokens(self._ctx.messages))
        length = latency.length("step").z_score(max(attempt.output_tokens / replies, 1))
        prior = self._stats.prior_error_rate(attempt.endpoint)
        relayed = attempt.earlier_turns > 0 and attempt.tier in TIERS  # a specialist's usual start is a hand-off
        return JudgedDraft(attempt.endpoint.name, prior, passed, length, relayed)


def _was_judged(attempt: Attempt) -> bool:
    """Whether an attempt's end says how its model does alone. A refiner's does not, since it saw other drafts."""
    ended = attempt.verdict is not None or attempt.status == "check_failed" or attempt.outdone
    return ended and attempt.endpoint is not None and attempt.purpose != "refine"
