"""The relay: one transcript and one fork, handed from tier to tier."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from gearshift.errors import WorkspaceError
from gearshift.prompts import clip, prompt
from gearshift.runtime.fork import TrackedFork
from gearshift.runtime.step import Attempt
from gearshift.strategies.context import StepContext, keep_changes
from gearshift.strategies.handoff import with_handoffs
from gearshift.strategies.stint import Stint
from gearshift.types.messages import Message
from gearshift.types.routes import Relay, Single

_QUOTE_CHARACTERS = 8_000


async def relay(route: Relay, ctx: StepContext) -> Attempt:
    """Run a relay. Like a lone model's, its work ends up in `ctx.fork` whether or not it is accepted."""
    if ctx.fork is None or ctx.resumable() or len(route.routes) == 1:
        return await _Relay(route, ctx, None).run()
    work = _Relay(route, replace(ctx, fork=await ctx.fork.branch(), previous=None), ctx.fork)
    try:
        attempt = await work.run()
        assert work.ctx.fork
        if attempt.accepted:
            return await keep_changes(attempt, work.ctx.fork)
        with suppress(WorkspaceError):
            await work.ctx.fork.diff()
            await work.ctx.fork.commit()
            attempt.fork = ctx.fork
        return attempt
    finally:
        assert work.ctx.fork
        await work.ctx.fork.discard()


class _Relay:
    """The stints of one relay. It works in a branch of `base`, if it has one, so that it can start over."""

    def __init__(self, route: Relay, ctx: StepContext, base: TrackedFork | None) -> None:
        self.ctx = ctx
        self._legs = route.routes
        self._base = base

    async def run(self) -> Attempt:
        legs, last = list(self._legs), self.ctx.resumable()
        before: str | None = None
        while True:
            leg = worker = legs.pop(0)
            ctx = self.ctx
            if last and leg.tier == before and last.tier in ctx.handoffs:  # the work to mend is a specialist's
                worker, ctx = Single(last.tier), replace(ctx, tools=None, builtins=(), choose_tier=None)
            if last:
                ctx = _hand_over(ctx, last, worker)
            stint = Stint(
                successor=legs[0].tier if legs else None,
                earlier_turns=last.earlier_turns + last.turns if last else 0,
                shared=len({each.tier for each in self._legs}) > 1,
                helper=any(each.tier != leg.tier for each in legs),
                fresh_fork=self._fresh_fork if self._base else None,
            )
            last, before = await with_handoffs(worker, replace(ctx), stint), leg.tier
            if (last.stuck and stint.helper) or last.error:  # more of the same model would not help
                while legs and legs[0].tier == leg.tier:
                    legs.pop(0)
            if last.accepted or last.final or not legs or (last.error and self.ctx.exhausted(legs[0], last)):
                return last

    async def _fresh_fork(self) -> TrackedFork:
        assert self._base and self.ctx.fork
        await self.ctx.fork.discard()
        self.ctx.fork = await self._base.branch()
        self.ctx.run.notice("start_over", "The changes to the workspace are discarded.")
        return self.ctx.fork


def _hand_over(ctx: StepContext, last: Attempt, leg: Single) -> StepContext:
    last.handed_on = True
    if last.span:
        last.span.attributes |= {"outcome": "handed_on", "reason": clip(last.reason, 500)}
    ctx.run.notice("handover", f"Handing over from {last.tier} to {leg}: {last.reason}")
    notice = Message("notice", prompt("handover", reason=clip(last.reason, _QUOTE_CHARACTERS)))
    return replace(ctx, messages=(*last.messages, notice))
