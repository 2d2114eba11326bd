"""The tool calls of one model turn."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from gearshift.tools.runner import ToolExecution
from gearshift.tools.session import ToolSession
from gearshift.types.messages import Message, ToolCall
from gearshift.types.reply import CallDraft, Reply

if TYPE_CHECKING:
    from gearshift.runtime.step import Attempt
    from gearshift.strategies.context import StepContext

_CUT_OFF = "Not run: the reply was cut off, or the arguments are not one whole JSON object. Send less in one call."


class ToolBatch:
    """Reads start as soon as they are written. Effects wait for a valid end of the reply, and go in call order."""

    def __init__(self, ctx: StepContext, attempt: Attempt, session: ToolSession, tasks: TaskGroup | None) -> None:
        self.issued: list[ToolExecution] = []
        self._ctx = ctx
        self._attempt = attempt
        self._session = session
        self._tasks = tasks
        self._written: dict[CallDraft, ToolExecution] = {}
        self._started_early = 0

    def start_early(self, draft: CallDraft) -> None:
        """Start a read, unless a call before it in the reply has yet to start: the read may depend on that one."""
        call = self._invocation(draft)
        may_start = not (call.has_effects or call.needs_approval or call.own)
        if self._tasks and may_start and draft.position == self._started_early:
            self._started_early += 1
            call.enqueue()
            self._tasks.start_soon(call.perform)

    def restart(self) -> None:
        """Forget a reply that failed part-way."""
        for call in self._written.values():
            call.abandon()
        self._written, self._started_early = {}, 0

    def issue(self, reply: Reply) -> tuple[ToolCall, ...]:
        """Take the calls of a finished reply, and return them as the history will hold them."""
        if not reply.calls:
            return ()
        cut_off = reply.finished == "length" or reply.calls[-1].arguments() is None
        stored = []
        for draft in reply.calls:
            call = self._invocation(draft)
            call.record()
            if cut_off and call.pending and call.has_effects:
                call.refuse(_CUT_OFF)
            self.issued.append(call)
            opaque = draft.opaque | {"id": draft.provider_id} if draft.provider_id else draft.opaque
            stored.append(ToolCall(call.id, draft.name, json.dumps(call.arguments, ensure_ascii=False), opaque))
        return tuple(stored)

    async def await_confirmation(self) -> None:
        """A run that may not be wanted has no effects, and troubles nobody for approval."""
        if any(call.pending and (call.has_effects or call.needs_approval) for call in self.issued):
            await self._ctx.run.await_confirmation()

    async def run(self) -> None:
        waiting = [call for call in self.issued if call.pending]
        await self._clear_effects([call for call in waiting if call.has_effects])
        for call in waiting:
            await call.seek_approval()
            call.enqueue()
            if self._tasks is None or (len(self.issued) == 1 and not call.background):
                await call.perform()
            else:
                self._tasks.start_soon(call.perform)
        patience = self._ctx.run.now() + self._ctx.run.limits.background_wait
        for call in self.issued:
            if not call.background:
                await call.wait()
        for call in self.issued:
            if not call.over:
                with self._ctx.run.span("wait", "background", tool=call.name), anyio.move_on_at(patience):
                    await call.wait()
        self._session.background.jobs.update((call.id, call) for call in self.issued if not call.has_landed())

    def close(self) -> list[Message]:
        """Stop whatever has not gone into the background, and give every issued call its result."""
        for call in self._written.values():
            if call.id not in self._session.background.jobs:
                call.abandon()
        return self._session.results(self.issued) if self.issued else []

    async def _clear_effects(self, effects: list[ToolExecution]) -> None:
        """Wait until effects are allowed: the plan is valid and, outside a fork, this draft has been chosen."""
        ctx = self._ctx
        if effects:
            await ctx.await_plan()
        if ctx.draft and (outside := [call for call in effects if not call.in_fork]):
            proposal = tuple((call.name, json.dumps(call.arguments, sort_keys=True)) for call in outside)
            with ctx.run.span("wait", "choice"):
                await ctx.draft.propose(proposal)
            ctx.state.lead = self._attempt
            for call in outside:
                call.record(chosen=True)

    def _invocation(self, draft: CallDraft) -> ToolExecution:
        if (call := self._written.get(draft)) is None:
            arguments, session = draft.arguments(), self._session
            call = ToolExecution(self._ctx, session.tools, draft.name, arguments or {}, own=draft.name in session.own)
            self._written[draft] = call
            if arguments is None:
                call.refuse(_CUT_OFF)
        return call
