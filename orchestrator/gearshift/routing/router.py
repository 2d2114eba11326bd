"""Routes one model step: asks the policy, runs the route, learns, and asks again if the route failed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from gearshift.events import StepRouted
from gearshift.forecast.forecaster import Forecaster
from gearshift.routing.context import Position, survey
from gearshift.routing.outcomes import Lessons
from gearshift.runtime.step import Attempt
from gearshift.strategies.context import Job
from gearshift.strategies.dispatch import execute
from gearshift.telemetry.cost import Cost
from gearshift.types.policy import Decision, Outcome
from gearshift.types.routes import Route, Single

_FORECAST = ("seconds", "usd", "p_wrong", "p_late")


async def route_and_run(job: Job, position: Callable[[], Position], best: Callable[[], Attempt | None]) -> Attempt:
    """`best` gives the answer that stands if none is accepted."""
    run, lessons = job.run, Lessons(job)
    pinned = run.ask.route or job.state.step.route
    tried: list[Route] = []
    attempt = None
    try:
        decision, forecaster = await decide(job, position(), tried)
        attempt = await _follow(job, decision, forecaster, lessons)
        while not (attempt.accepted or attempt.final or attempt.error or pinned) and len(tried) < run.limits.reroutes:
            tried.append(decision.route)
            informed = job.after(attempt)
            decision, forecaster = await decide(informed, position(), tried)
            if decision.route in tried:
                break
            run.notice("escalation", f"Escalating from {tried[-1]} to {decision.route}: {attempt.reason}")
            attempt = await _follow(informed, decision, forecaster, lessons)
        return attempt
    finally:
        lessons.after_step(attempt if attempt and attempt.accepted else best())


async def decide(job: Job, position: Position, tried: Sequence[Route] = ()) -> tuple[Decision, Forecaster]:
    run, step = job.run, job.state.step
    context, forecaster = survey(job, position, tried)
    if pinned := run.ask.route or step.route:
        decision = Decision(run.setup.route(pinned), "pinned")
    elif step.specialist and not tried:
        decision = Decision(Single(step.specialist), "the plan names this specialist")
    else:
        decision = await run.setup.policy.decide(context, run.setup.route)
    decision = decision if decision.forecast else replace(decision, forecast=context.forecast(decision.route))
    return run.replay.decision(decision) if run.replay else decision, forecaster


async def _follow(job: Job, decision: Decision, forecaster: Forecaster, lessons: Lessons) -> Attempt:
    run, state = job.run, job.state
    state.result.decision = decision
    state.risk = decision.forecast.risk if decision.forecast else 0.0
    run.emit(StepRouted(job.step_id, decision))
    run.log("step.routed", job.step_id, route=str(decision.route), reason=decision.reason)
    forecast = decision.forecast and {name: getattr(decision.forecast, name) for name in _FORECAST}
    answer = None
    try:
        with run.span("route", str(decision.route), reason=decision.reason, forecast=forecast) as span:
            answer = await execute(decision.route, job)
        await run.await_confirmation()
        return answer
    finally:
        span.usd = Cost.of(run.recorder.since(span)).usd
        span.attributes["outcome"] = answer.status if answer else "cancelled"
        outcome = Outcome(decision, bool(answer and answer.accepted), None, span.seconds, span.usd)
        if run.replay and run.replay.replayed(span):
            lessons.after_replay(forecaster, outcome)
        elif run.confirmed:  # that nobody wanted the answer says nothing of the route
            lessons.after_route(forecaster, outcome)
            run.setup.policy.observe(outcome)
