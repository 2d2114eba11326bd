"""Routes that run side by side as drafts: each in its own fork, and none with effects until it is chosen."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace

import anyio
from anyio.abc import TaskGroup

from gearshift.runtime.draft import Draft, Proposal
from gearshift.runtime.step import Attempt
from gearshift.strategies.context import StepContext, keep_changes
from gearshift.types.routes import Route

Execute = Callable[[Route, StepContext], Awaitable[Attempt]]


class Drafts:
    """A round of drafts. Iterate to get each draft as it finishes or proposes, then `choose` at most one."""

    def __init__(self, ctx: StepContext, execute: Execute, tasks: TaskGroup) -> None:
        self.all: list[Draft] = []
        self._ctx = ctx
        self._execute = execute
        self._tasks = tasks
        self._news: deque[Draft] = deque()
        self._arrival = anyio.Event()
        self._heard: list[Draft] = []
        self._order = ctx.run.checkpoints.draft_order()
        self._reads = ctx.gate.draft.reads if ctx.gate.draft else {}

    def start(
        self, route: Route, ctx: StepContext, *, delay: float = 0, may_speak: Callable[[], bool] | None = None
    ) -> Draft:
        """Start a draft. With `may_speak`, its text goes to the user once that holds, which also puts it forward."""
        draft = Draft(self._report, self._reads, may_speak)
        draft.outer = self._ctx.gate.draft
        self.all.append(draft)
        self._tasks.start_soon(
            self._write,
            draft,
            route,
            replace(ctx, live=ctx.live and bool(may_speak), previous=None, choose_tier=None),
            delay,
        )
        return draft

    def __aiter__(self) -> Drafts:
        return self

    async def __anext__(self) -> Draft:
        numbers = self._order.heard
        order = None if numbers is None else [self.all[number] for number in numbers if number < len(self.all)]
        if len(self._heard) == len(self.all if order is None else order):
            raise StopAsyncIteration
        while len(self._news) < (1 if order is None else len(order) - len(self._heard)):
            self._arrival = anyio.Event()
            await self._arrival.wait()
        self._heard.append(draft := self._news[0] if order is None else order[len(self._heard)])
        self._news.remove(draft)
        return draft

    def conclude(self, chosen: Draft | None = None) -> Draft | None:
        """Pin how the round ended. Returns `chosen` or, in a resumed run, the draft that was chosen at first."""
        order, heard = self._order, [*self._heard, *(self._news if chosen else ())]
        if chosen and order.chosen is not None and order.chosen < len(self.all):
            chosen = self.all[order.chosen]
        if order.pin:
            order.pin(list(map(self.all.index, heard)), self.all.index(chosen) if chosen else None)
            order.pin = None
        return chosen

    def are_in(self) -> bool:
        """Whether the round was heard to its end, or got as far as a choice in an earlier execution."""
        return len(self._heard) == len(self.all) or self._order.chosen is not None

    def mark_heard(self) -> None:
        """Mark every draft as used, and so not waste, since the next stage reads each as far as it has got."""
        for draft in self.all:
            if draft.span:
                draft.span.attributes["heard"] = True

    def has_majority(self, draft: Draft) -> bool:
        """Whether most of the drafts make the same proposal as this one."""
        return bool(draft.proposal) and 2 * sum(each.proposal == draft.proposal for each in self.all) > len(self.all)

    async def choose(self, draft: Draft) -> Attempt:
        """Cancel the others, let `draft` finish, and keep its changes if it is accepted."""
        draft = self.conclude(draft) or draft
        for other in self.all:
            if other is not draft:
                other.scope.cancel()
        made = await self.pass_up(draft.proposal) if draft.proposal else None
        assert draft.span
        draft.span.attributes["chosen"] = True
        draft.choose(made)
        await draft.ended.wait()
        assert draft.attempt
        return await keep_changes(draft.attempt, draft.fork)

    async def pass_up(self, proposal: Proposal) -> Proposal:
        """Wait until the draft that this round is part of, if it is, may make these calls."""
        outer = self._ctx.gate.draft
        return await outer.propose(proposal) if outer else proposal

    def _report(self, draft: Draft) -> None:
        self._news.append(draft)
        self._arrival.set()

    async def _write(self, draft: Draft, route: Route, ctx: StepContext, delay: float) -> None:
        with draft.scope, ctx.run.span("draft", str(route)) as span:
            draft.span = span
            ctx.run.checkpoints.enter(span, route)
            if self._order.heard is not None and self.all.index(draft) not in self._order.heard:
                return  # the round ended without it before, so nothing is spent on it again
            if delay and self._order.heard is None:
                await draft.sleep(delay)
            draft.fork = await ctx.fork.branch() if ctx.fork else None
            draft.attempt = await self._execute(
                route, replace(ctx, gate=replace(ctx.gate, draft=draft), fork=draft.fork)
            )
            span.attributes["outcome"] = draft.attempt.status
            draft.ended.set()
            draft.stopped.set()
            self._report(draft)


@asynccontextmanager
async def drafting(ctx: StepContext, execute: Execute) -> AsyncIterator[Drafts]:
    """A block for one round. On leaving it, every draft has stopped, and every fork that was not kept is gone."""
    tasks = anyio.create_task_group()
    drafts = Drafts(ctx, execute, tasks)
    try:
        with ctx.run.span("drafts", "drafts"):
            async with tasks:
                yield drafts
                drafts.conclude()
                tasks.cancel_scope.cancel()
    finally:
        for draft in drafts.all:
            if draft.attempt and draft.attempt.accepted and not draft.chosen.is_set():
                ctx.drop(draft.attempt, "It was not chosen.")
        if forks := [draft.fork for draft in drafts.all if draft.fork]:
            with anyio.CancelScope(shield=True):
                async with anyio.create_task_group() as removals:  # together, since a deadline may be waiting
                    for fork in forks:
                        removals.start_soon(fork.discard)
