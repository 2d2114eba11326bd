"""The router of one model step: it asks the policy, runs the route, learns, and asks again if that failed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import anyio

from gearshift.events import StepRouted
from gearshift.forecast.forecaster import Forecaster
from gearshift.routing.affinity import with_affinity
from gearshift.routing.context import Position, build_route_context
from gearshift.routing.outcomes import OutcomeRecorder
from gearshift.routing.probe import Probe
from gearshift.routing.turns import choose_tier
from gearshift.runtime.step import Attempt
from gearshift.strategies.context import StepContext
from gearshift.strategies.dispatch import execute
from gearshift.telemetry.cost import Cost
from gearshift.types.policy import Decision, Outcome, RouteContext
from gearshift.types.routes import Relay, Route, Single

_FORECAST = ("seconds", "usd", "p_wrong", "p_late")


async def route_and_run(
    ctx: StepContext, position: Callable[[], Position], best: Callable[[], Attempt | None]
) -> Attempt:
    """Take routes until one is accepted or none is left. `best` gives the answer that stands if none is."""
    run, outcomes = ctx.run, OutcomeRecorder(ctx)
    pinned = run.request.route or ctx.state.step.route
    tried: list[Route] = []
    attempt = None
    try:
        decision, forecaster, context = await decide(ctx, position(), tried)
        ctx.models.stats.steps_routed += 1
        if not pinned and decision.forecast and not decision.forecast.meets(risk := forecaster.step.risk):
            run.notice(
                "risk",
                f"The risk of {decision.route} is {decision.forecast.risk:.1%}, against a budget of {risk:.1%}.",
            )
        attempt = await _follow(ctx, decision, forecaster, None if pinned else context, outcomes)
        while not (attempt.accepted or attempt.final or attempt.error or pinned) and len(tried) < run.limits.reroutes:
            tried.append(decision.route)
            informed = ctx.after(attempt)
            decision, forecaster, context = await decide(informed, position(), tried)
            if decision.route in tried:
                break
            if not (isinstance(decision.route, Relay) and informed.resumable()):  # which is a hand-over
                run.notice("escalation", f"Escalating from {tried[-1]} to {decision.route}: {attempt.reason}")
            attempt = await _follow(informed, decision, forecaster, context, outcomes)
        return attempt
    finally:
        outcomes.after_step(attempt if attempt and attempt.accepted else best())


async def decide(
    ctx: StepContext, position: Position, tried: Sequence[Route] = ()
) -> tuple[Decision, Forecaster, RouteContext]:
    """The route for a step: a pinned one, its specialist, or the policy's choice."""
    run, step = ctx.run, ctx.state.step
    context, forecaster = build_route_context(ctx, position, tried)
    if pinned := run.request.route or step.route:
        decision = Decision(run.config.route(pinned), "pinned")
    elif step.specialist and not tried:
        decision = Decision(Single(step.specialist), "the plan names this specialist")
    else:
        decision = await run.config.policy.decide(context, run.config.route)
        if (terms := run.request.turn) and terms.last_calls and not tried:
            decision = await with_affinity(ctx, terms, context, decision)
    decision = decision if decision.forecast else replace(decision, forecast=context.forecast(decision.route))
    return run.checkpoints.decision(decision), forecaster, context


async def _follow(
    ctx: StepContext, decision: Decision, forecaster: Forecaster, routed: RouteContext | None, outcomes: OutcomeRecorder
) -> Attempt:
    """Run a decision's route, and learn from it. `routed` is what the policy was told, unless it is pinned."""
    run, state = ctx.run, ctx.state
    state.result.decision = decision
    state.risk = decision.forecast.risk if decision.forecast else 0.0
    run.emit(StepRouted(ctx.step_id, decision))
    run.log.write("step.routed", ctx.step_id, route=str(decision.route), reason=decision.reason)
    forecast = decision.forecast and {
        **{name: getattr(decision.forecast, name) for name in _FORECAST},
        "assumed": list(decision.forecast.assumed),
    }
    ctx = replace(ctx, forecaster=forecaster, due=min(run.deadline, run.now() + forecaster.step.most_seconds))
    if routed and run.config.policy.routes_turns:
        ctx = replace(ctx, choose_tier=partial(choose_tier, ctx, routed, forecaster))
    probe = Probe.admit(ctx, decision.probe, forecaster) if decision.probe else None
    answer = None
    try:
        with run.span("route", str(decision.route), reason=decision.reason, forecast=forecast) as span:
            run.checkpoints.enter(span, decision.route)
            answer = await (_beside(probe, decision.route, ctx) if probe else execute(decision.route, ctx))
        for signal in run.signals:
            await signal.wait(run)
        return answer
    finally:
        span.usd = Cost.of(run.recorder.since(span)).usd
        paused = answer is None and any(call.step_id == ctx.step_id for call in run.pending)
        span.attributes["outcome"] = answer.status if answer else "paused" if paused else "cancelled"
        accepted = bool(answer and answer.accepted)
        outcome = Outcome(decision, accepted, None, span.seconds, span.usd, run.request.run_id, run.request.deps)
        if run.checkpoints.replayed(span):
            outcomes.after_replay(forecaster, outcome)
        elif run.confirmed and not paused:  # neither a pause nor an unwanted answer says anything of the route
            outcomes.after_route(forecaster, outcome, probe.attempt if probe else None)
            run.config.policy.observe(outcome)


async def _beside(probe: Probe, route: Route, ctx: StepContext) -> Attempt:
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(probe.run)
        answer = await execute(route, ctx)
        probe.scope.cancel()
    return answer
