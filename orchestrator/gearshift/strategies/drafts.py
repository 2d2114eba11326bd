"""Routes that run side by side as drafts: each in its own fork, and none with effects until it is chosen."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager
from dataclasses import replace

import anyio
from anyio.abc import TaskGroup

from gearshift.journal.draft_order import DraftOrder
from gearshift.prompts import paragraphs
from gearshift.runtime.fork import TrackedFork
from gearshift.runtime.step import Attempt
from gearshift.strategies.context import StepContext, keep_changes
from gearshift.telemetry.spans import Span
from gearshift.tools.runner import ToolExecution
from gearshift.types.routes import Route

Execute = Callable[[Route, StepContext], Awaitable[Attempt]]
Reads = dict[Hashable, ToolExecution]
Proposal = tuple[tuple[str, str], ...]
"""The calls with effects that a draft wants to make: each tool's name, and its arguments as canonical JSON."""


class Draft:
    """It has an `attempt` once it has finished, or a `proposal` while it waits at its first effect."""

    def __init__(self, report: Callable[[Draft], None], reads: Reads) -> None:
        self.reads = reads
        self._repeats: Counter[Hashable] = Counter()
        self.attempt: Attempt | None = None
        self.proposal: Proposal | None = None
        self.fork: TrackedFork | None = None
        self.span: Span | None = None
        self.writing: list[str] = []
        """The text of its current turn, so far."""
        self.scope = anyio.CancelScope()
        self.chosen = anyio.Event()
        self.ended = anyio.Event()
        self._report = report

    async def propose(self, proposal: Proposal) -> None:
        """Returns only if this draft is chosen to go on alone."""
        if not self.chosen.is_set():
            assert self.span
            self.proposal, self.span.attributes["outcome"] = proposal, "proposed"
            self._report(self)
            await self.chosen.wait()

    def share(self, key: Hashable, call: ToolExecution) -> ToolExecution | None:
        """The same read by another draft, if one came first. A draft's own repeats are separate, so it can poll."""
        self._repeats[key] += 1
        first = self.reads.setdefault((key, self._repeats[key]), call)
        return None if first is call else first

    async def account(self) -> str:
        """What it has to say so far, for another model to read; empty if nothing."""
        attempt = self.attempt
        calls = ", ".join(f"{name}({arguments})" for name, arguments in self.proposal or ())
        changes = await self.fork.diff() if self.fork else None
        return paragraphs(
            attempt.text if attempt else "".join(self.writing),
            calls and f"It proposes to call {calls}. That has not been done.",
            changes and f"It tried these changes, which have been undone:\n{changes}",
            f"It was not accepted: {attempt.reason}" if attempt and attempt.status == "check_failed" else None,
        )


class Drafts:
    """Iterate to get each draft as it finishes or proposes, then `choose` at most one."""

    def __init__(self, ctx: StepContext, execute: Execute, tasks: TaskGroup) -> None:
        self.all: list[Draft] = []
        self._ctx = ctx
        self._execute = execute
        self._tasks = tasks
        self._news: deque[Draft] = deque()
        self._arrival = anyio.Event()
        self._heard: list[Draft] = []
        self._order = DraftOrder(ctx.run.replay) if ctx.run.replay else None
        self._reads: Reads = ctx.draft.reads if ctx.draft else {}

    def start(self, route: Route, ctx: StepContext) -> Draft:
        draft = Draft(self._report, self._reads)
        self.all.append(draft)
        self._tasks.start_soon(self._write, draft, route, ctx)
        return draft

    def __aiter__(self) -> Drafts:
        return self

    async def __anext__(self) -> Draft:
        order = self._order.order(self.all) if self._order else None
        if len(self._heard) == len(self.all if order is None else order):
            raise StopAsyncIteration
        while len(self._news) < (1 if order is None else len(order) - len(self._heard)):
            self._arrival = anyio.Event()
            await self._arrival.wait()
        self._heard.append(draft := self._news[0] if order is None else order[len(self._heard)])
        self._news.remove(draft)
        return draft

    def conclude(self, chosen: Draft | None = None) -> Draft | None:
        """Returns `chosen`; but in a resumed run, the draft that was chosen the first time."""
        if self._order is None:
            return chosen
        return self._order.end(self.all, [*self._heard, *(self._news if chosen else ())], chosen)

    def has_majority(self, draft: Draft) -> bool:
        """Whether most of the drafts make the same proposal as this one."""
        return bool(draft.proposal) and 2 * sum(each.proposal == draft.proposal for each in self.all) > len(self.all)

    async def choose(self, draft: Draft) -> Attempt:
        """Cancel the others, let `draft` finish, and keep its changes if it is accepted."""
        draft = self.conclude(draft) or draft
        for other in self.all:
            if other is not draft:
                other.scope.cancel()
        if draft.proposal and self._ctx.draft:
            await self._ctx.draft.propose(draft.proposal)
        assert draft.span
        draft.span.attributes["chosen"] = True
        draft.chosen.set()
        await draft.ended.wait()
        assert draft.attempt
        return await keep_changes(draft.attempt, draft.fork)

    def _report(self, draft: Draft) -> None:
        self._news.append(draft)
        self._arrival.set()

    async def _write(self, draft: Draft, route: Route, ctx: StepContext) -> None:
        with draft.scope, ctx.run.span("draft", str(route)) as span:
            draft.span = span
            if self._order and self._order.cut_off(self.all.index(draft)):
                return
            draft.fork = await ctx.fork.branch() if ctx.fork else None
            draft.attempt = await self._execute(route, replace(ctx, draft=draft, fork=draft.fork, live=False))
            span.attributes["outcome"] = draft.attempt.status
            draft.ended.set()
            self._report(draft)


@asynccontextmanager
async def drafting(ctx: StepContext, execute: Execute) -> AsyncIterator[Drafts]:
    """On leaving, every draft has stopped, and every fork that was not kept is gone."""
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
