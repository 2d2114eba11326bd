"""Turns the attempts at one step into what the router learns from them."""

from __future__ import annotations

from gearshift.forecast.compiled_route import merger
from gearshift.forecast.forecaster import Forecaster
from gearshift.forecast.learning.error_model import Answer, Draft, DraftsSeen
from gearshift.forecast.learning.state import EffortSeen, StepRecord
from gearshift.forecast.stats import ask_tokens
from gearshift.runtime.step import Attempt
from gearshift.strategies.context import Job
from gearshift.types.policy import Outcome
from gearshift.types.routes import Ensemble


class Lessons:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._experience = job.run.experience
        self._heard = 0
        self._judged: list[Attempt] = []
        self._last: tuple[Forecaster, Outcome] | None = None

    def after_route(self, forecaster: Forecaster, outcome: Outcome) -> None:
        """Learn from the attempts made since the last call."""
        situation, observe = forecaster.situation, self._experience.observe
        attempts = self._job.state.attempts[self._heard :]
        self._heard += len(attempts)
        self._last = forecaster, outcome
        for attempt in attempts:
            if attempt.verdict is not None:
                observe(EffortSeen(key=f"check {situation.check}", value=attempt.check_seconds))
            if situation.has_tools and attempt.valid and attempt.endpoint:
                observe(EffortSeen(key=f"turns {attempt.endpoint.name}", value=attempt.turns))
                observe(EffortSeen(key="tools", value=attempt.tool_seconds))
            if situation.only_form_is_judged and attempt.endpoint and attempt.status in ("ok", "check_failed"):
                observe(EffortSeen(key=f"invalid {attempt.endpoint.name}", value=float(not attempt.valid)))
        if situation.check and (judged := [attempt for attempt in attempts if _was_judged(attempt)]):
            start = len(self._judged)
            self._judged += sorted(judged, key=lambda attempt: bool(attempt.verdict))  # a pass ends a route
            drafts = tuple(map(self._draft, self._judged))
            observe(DraftsSeen(features=situation.features, check=situation.check, drafts=drafts, start=start))

    def after_replay(self, forecaster: Forecaster, outcome: Outcome) -> None:
        """Pass over attempts that came from a journal. They took no time, and may have been learned from before."""
        self._heard, self._last = len(self._job.state.attempts), (forecaster, outcome)

    def after_step(self, best: Attempt | None) -> None:
        """Say how likely the step's answer is to be wrong, and keep what feedback on it will need."""
        if self._last is None:
            return
        forecaster, outcome = self._last
        answer = self._answer(best, forecaster, outcome) if best and best.endpoint else None
        if answer:
            self._job.state.risk = answer.risk
        self._experience.finish_step(self._job.run.ask.run_id, self._job.step_id, StepRecord(outcome, answer))

    def _answer(self, best: Attempt, forecaster: Forecaster, outcome: Outcome) -> Answer:
        situation, route = forecaster.situation, outcome.decision.route
        if not merger(route) and best.purpose == "refine":  # an ensemble inside another route
            route = Ensemble(refiner=best.tier)
        merged = outcome.accepted and (best.verdict is None or best.purpose == "refine") and merger(route)
        before = [each for each in self._judged if not each.verdict and each is not best]
        drafts = tuple(map(self._draft, [*before, best]))
        mistakes = self._experience.knowledge.mistakes
        risk = forecaster.slip(route) if merged else mistakes.risk(situation.features, situation.check, drafts)
        return Answer(
            features=situation.features, check=situation.check, drafts=drafts, risk=risk, merger=merged or None
        )

    def _draft(self, attempt: Attempt) -> Draft:
        assert attempt.endpoint
        passed = attempt.verdict if attempt.valid else False
        speed = self._experience.speed(attempt.endpoint)
        replies = max(attempt.turns, 1) * speed.growth.factor(ask_tokens(self._job.messages))
        length = speed.length("step").standing(max(attempt.output_tokens / replies, 1))
        return Draft(attempt.endpoint.name, self._experience.prior_error_rate(attempt.endpoint), passed, length)


def _was_judged(attempt: Attempt) -> bool:
    """A refiner has seen other drafts, so its answer says little of how it does alone."""
    ended = attempt.verdict is not None or attempt.status == "check_failed"
    return ended and attempt.endpoint is not None and attempt.purpose != "refine"
