"""The strategy for each kind of route. Strategies get `execute` as an argument, to run the routes nested in theirs."""

from __future__ import annotations

from gearshift.errors import ConfigError
from gearshift.runtime.step import Attempt
from gearshift.strategies.backstop import backstop
from gearshift.strategies.cascade import cascade
from gearshift.strategies.context import StepContext
from gearshift.strategies.council import council
from gearshift.strategies.ensemble import ensemble
from gearshift.strategies.handoff import with_handoffs
from gearshift.strategies.race import race
from gearshift.strategies.relay import relay
from gearshift.strategies.single_turn import SingleTurn
from gearshift.strategies.stint import Stint
from gearshift.types.routes import Backstop, Cascade, Council, Ensemble, Race, Relay, Route, Single


async def execute(route: Route, ctx: StepContext) -> Attempt:
    """The attempt that the route ends with, accepted or not."""
    match route:
        case Single() if terms := ctx.run.request.turn:
            return await SingleTurn(route, ctx, terms).run()
        case Relay() if ctx.run.request.turn:  # a turn leaves no work to hand on
            return await cascade(Cascade(*route.routes), ctx, execute)
        case Single():
            return await with_handoffs(route, ctx, Stint())
        case Relay():
            return await relay(route, ctx)
        case Cascade():
            return await cascade(route, ctx, execute)
        case Race():
            return await race(route, ctx, execute)
        case Backstop():
            return await backstop(route, ctx, execute)
        case Ensemble():
            return await ensemble(route, ctx, execute)
        case Council():
            return await council(route, ctx, execute)
    raise ConfigError(f"There is no strategy for {route!r}. Use one of gearshift's own routes.")
