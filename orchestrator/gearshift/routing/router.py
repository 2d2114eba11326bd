"""Routes one model step: asks the policy, runs the route, learns, and asks again if the route failed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from gearshift.events import StepRouted
from gearshift.inference.call import measure
from gearshift.inference.roster import TIERS
from gearshift.routing.policy import Decision, Forecast, Outcome, RouteContext
from gearshift.routing.routes import Route, Single
from gearshift.routing.situation import Position, Situation
from gearshift.strategies.dispatch import execute
from gearshift.strategies.job import Attempt, Job
from gearshift.telemetry.cost import Cost


async def route_and_run(job: Job, position: Callable[[], Position]) -> Attempt:
    run = job.run
    tried: list[Route] = []
    decision, situation = await decide(job, position(), tried)
    attempt = await _follow(job, decision, situation)
    pinned = run.ask.route or job.state.step.route
    while not (attempt.accepted or attempt.final or attempt.error or pinned) and len(tried) < run.limits.reroutes:
        tried.append(decision.route)
        informed = job.after(attempt)
        decision, situation = await decide(informed, position(), tried)
        if decision.route in tried:
            break
        run.notice("escalation", f"Escalating from {tried[-1]} to {decision.route}: {attempt.reason}")
        attempt = await _follow(informed, decision, situation)
    return attempt


async def decide(job: Job, position: Position, tried: Sequence[Route] = ()) -> tuple[Decision, Situation]:
    run, step = job.run, job.state.step
    context, situation = _survey(job, position, tried)
    if pinned := run.ask.route or step.route:
        decision = Decision(run.setup.route(pinned), "pinned")
    elif step.specialist and not tried:
        decision = Decision(Single(step.specialist), "the plan names this specialist")
    else:
        decision = await run.setup.policy.decide(context, run.setup.route)
    return decision if decision.forecast else replace(decision, forecast=context.forecast(decision.route)), situation


def _survey(job: Job, position: Position, tried: Sequence[Route]) -> tuple[RouteContext, Situation]:
    run, step, budget = job.run, job.state.step, job.run.ask.budget
    tools = list(job.toolset().values())
    needs = measure(job.system(), job.messages, [tool.spec for tool in tools])
    usable = {each for each in run.roster.endpoints if run.allows(each) and not each.misfit(needs)}
    serving = {}
    for name in (*TIERS, *run.setup.specialists):
        in_order = run.endpoints(name)
        serving[name] = next((each for each in in_order if each in usable), in_order[0])
    tiers = {name: models for name in TIERS if (models := [e.model for e in run.roster.own(name) if e in usable])}

    left = run.seconds_left()
    later = position.after * run.experience.call_seconds(serving["standard"], "standard", needs.tokens)
    situation = Situation(
        ask=step.task or "",
        history=run.ask.history,
        difficulty=step.difficulty,
        kind=step.kind,
        prompt_tokens=needs.tokens,
        has_check=job.check is not None,
        has_tools=bool(tools),
        typed=job.output.schema is not None,
        seconds_left=max(left - later, left / (1 + position.after)),
        endpoints=serving,
    )

    def forecast(route: Route | str) -> Forecast:
        return run.experience.forecast(run.setup.route(route), situation)

    context = RouteContext(
        task=run.ask.task.text,
        step=step,
        history=run.ask.history,
        deps=run.ask.deps,
        tools=tools,
        has_check=situation.has_check,
        tried=tuple(tried),
        seconds_left=situation.seconds_left,
        usd_left=run.wallet.left / position.unfinished,
        risk=budget.risk
        if budget.risk is None or position.steps == 1
        else 1 - (1 - budget.risk) ** (1 / position.steps),
        tiers=tiers or {"standard": [serving["standard"].model]},
        budget=budget,
        limits=run.limits,
        forecast=forecast,
    )
    return context, situation


async def _follow(job: Job, decision: Decision, situation: Situation) -> Attempt:
    run, state = job.run, job.state
    state.result.decision = decision
    state.risk = decision.forecast.risk if decision.forecast else 0.0
    run.emit(StepRouted(job.step_id, decision))
    run.log("step.routed", job.step_id, route=str(decision.route), reason=decision.reason)
    started, first_span, first_attempt = run.now(), len(run.recorder.spans), len(state.attempts)
    answer = None
    try:
        answer = await execute(decision.route, job)
        return answer
    finally:
        usd = Cost.of(span for span in run.recorder.spans[first_span:] if span.step_id == job.step_id).usd
        outcome = Outcome(decision, bool(answer and answer.accepted), None, run.now() - started, usd)
        run.experience.observe_route(run.ask.run_id, situation, outcome, state.attempts[first_attempt:], answer)
        run.setup.policy.observe(outcome)
