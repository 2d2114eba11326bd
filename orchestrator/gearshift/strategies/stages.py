"""The time of an ensemble's or council's earlier stages, which must leave some for the call that writes the answer."""

from __future__ import annotations

import math
from statistics import median

import anyio

from gearshift.errors import ModelError
from gearshift.models.call import ModelCall
from gearshift.runtime.draft import Draft
from gearshift.strategies.context import StepContext
from gearshift.types.routes import Single

_MARGIN = 1.25


class StageClock:
    """The times at which to cut each stage. Without a deadline there are none."""

    def __init__(self, ctx: StepContext, last_tier: str) -> None:
        self._ctx = ctx
        self._due = min(ctx.due, ctx.run.deadline)
        self._span = self._due - ctx.run.now()
        timed = ctx.forecaster if self._due < math.inf else None
        self._forecast = timed.forecast(Single(last_tier)).seconds if timed else 0.0
        self._heard: list[float] = []

    def after(self, draft: Draft, calls_to_come: int) -> float:
        """When to cut a round, now that `draft` is in. It is not cut if the last call would be late all the same."""
        run = self._ctx.run
        if draft.span and not (draft.attempt and draft.attempt.error):
            self._heard.append(run.recorder.elapsed() - draft.span.start)
        if not self._heard or self._due - run.now() < min(self._heard):
            return math.inf
        usual_end = run.now() + (_MARGIN - 1) * median(self._heard)  # drafts that are about as quick get their chance
        return max(self.leaving(calls_to_come), min(usual_end, self.leaving(1)))

    def leaving(self, calls: int) -> float:
        """The time that leaves room for so many calls. Each gets what a draft took, or its forecast if that is more."""
        if self._due == math.inf:
            return math.inf
        seen = median(self._heard) if self._heard else 0.0
        each = max(_MARGIN * seen, min(max(_MARGIN * self._forecast, self._span / 10), self._span / 4))
        return self._due - calls * each


async def ask_aside(ctx: StepContext, call: ModelCall, until: float) -> str:
    """The text of a call that the route can do without. Raises `ModelError` if it fails or has not ended in time."""
    with anyio.CancelScope(deadline=until):
        return (await ctx.models.complete(call)).text
    ctx.run.checkpoints.hung_up("")
    raise ModelError("There was no time to wait for it.", fault="timeout")
