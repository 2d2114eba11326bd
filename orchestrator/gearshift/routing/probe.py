"""A probe: one call beside a route, made only to measure a tier that the route does not use."""

from __future__ import annotations

import json
from contextlib import suppress

import anyio

from gearshift.forecast.forecaster import Forecaster
from gearshift.inference.hedging import may_hedge
from gearshift.models.call import Completion, ModelCall, as_message
from gearshift.models.endpoints import Endpoint
from gearshift.models.health import Target
from gearshift.runtime.step import Attempt
from gearshift.strategies.context import StepContext
from gearshift.telemetry.cost import Cost
from gearshift.types.messages import ToolCall
from gearshift.types.routes import Single


class Probe:
    """A single request, whose reply nobody acts on: no tool runs, nothing is shown, and no failure matters."""

    def __init__(self, ctx: StepContext, tier: str, endpoint: Endpoint, held: float) -> None:
        self.attempt: Attempt | None = None
        """Its reply, if that came before the route ended."""
        self.scope = anyio.CancelScope()
        """Cancel it, and not its task, whose error would keep the whole run for the garbage collector."""
        self._ctx = ctx
        self._tier = tier
        self._endpoint = endpoint
        self._held = held

    @classmethod
    def admit(cls, ctx: StepContext, tier: str, forecaster: Forecaster) -> Probe | None:
        """A probe of `tier`, or None if it could hold up another call, for money or room, or pass `Limits.probes`."""
        models, endpoint = ctx.models, forecaster.step.endpoint(Single(tier))
        if not (models.has_room_to_spare(endpoint) and may_hedge(Target(endpoint, endpoint.lane))):
            return None
        held = models.stats.probes.reserve(forecaster.forecast(tier).usd, ctx.run.limits.probes)
        return None if held is None else cls(ctx, tier, endpoint, held)

    async def run(self) -> None:
        ctx, terms = self._ctx, self._ctx.run.request.turn
        call = ModelCall(
            tier=self._tier,
            messages=ctx.messages,
            system=ctx.system(self._tier),
            tools=[each.spec for each in (terms.tools if terms else ctx.toolset(self._tier)).values()],
            max_tokens=terms.max_tokens if terms else None,
            settings=terms.settings if terms else None,
            schema=ctx.output.schema,
            purpose="probe",
            _prefer=self._endpoint,
            _avoid=[each for each in ctx.models.allowed if each is not self._endpoint],
        )
        try:
            with self.scope, ctx.run.span("draft", "probe", probe=True, background=True) as span, suppress(Exception):
                self.attempt = self._as_attempt(await ctx.models.complete(call))
        finally:
            calls = (each for each in ctx.run.recorder.since(span) if each.parent == span.id)
            ctx.models.stats.probes.settle(self._held, Cost.of(calls).usd)

    def _as_attempt(self, reply: Completion) -> Attempt | None:
        if reply._origin != "model" or reply.finish != "stop":
            return None
        calls = tuple(ToolCall("", each.name, json.dumps(each.arguments() or {})) for each in reply.calls)
        messages = [*self._ctx.messages, as_message(reply, calls)]
        attempt = Attempt(number=0, tier=self._tier, messages=messages, endpoint=reply._endpoint)
        if not calls:
            attempt.value, attempt.valid = self._ctx.output.parse(reply.text), True
        return attempt
