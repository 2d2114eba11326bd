"""The tool calls of one model turn."""

from __future__ import annotations

import json

import anyio
from anyio.abc import TaskGroup

from gearshift.models.call import Completion
from gearshift.runtime.step import StepScope
from gearshift.runtime.tool_call import StepPaused, ToolExecution
from gearshift.tools.guesses import Guesses
from gearshift.tools.runner import ToolRunner
from gearshift.tools.session import ToolSession
from gearshift.types.messages import Message, ToolCall
from gearshift.types.reply import CallDraft

_CUT_OFF = "Not run: the reply was cut off, or the arguments are not one whole JSON object. Send less in one call."
_as_json = json.JSONEncoder(ensure_ascii=False).encode


class ToolBatch:
    """The calls of one turn. Reads start as soon as they are written. Effects wait for a valid end of the reply."""

    def __init__(self, step: StepScope, runner: ToolRunner, session: ToolSession, tasks: TaskGroup | None) -> None:
        self.issued: list[ToolExecution] = []
        self.guesses: Guesses | None = None
        self._step = step
        self._runner = runner
        self._session = session
        self._tasks = tasks
        self._written: dict[CallDraft, ToolExecution] = {}
        self._started_early = 0

    def start_early(self, draft: CallDraft) -> None:
        """Start a read, unless a call before it in the reply has yet to start: the read may depend on that one."""
        call = self._prepare(draft)
        may_start = not (call.has_effects or call.needs_approval or call.builtin)
        if self._tasks and may_start and draft.position == self._started_early:
            self._started_early += 1
            self._runner.enqueue(call)
            self._tasks.start_soon(self._runner.execute, call)

    def restart(self) -> None:
        """Forget a reply that failed part-way."""
        for call in self._written.values():
            call.abandon()
        self._written, self._started_early = {}, 0

    def issue(self, reply: Completion) -> tuple[ToolCall, ...]:
        """Take the calls of a finished reply, and return them as the history will hold them."""
        if not reply.calls:
            return ()
        cut_off = reply.finish == "length" or reply.calls[-1].arguments() is None
        stored = []
        for draft in reply.calls:
            call = self._prepare(draft)
            call.turn = self.issued
            call.issue()
            if cut_off and call.pending and call.has_effects:
                call.refuse(_CUT_OFF)
            self.issued.append(call)
            opaque = draft.opaque | {"id": draft.provider_id} if draft.provider_id else draft.opaque
            stored.append(ToolCall(call.id, draft.name, _as_json(call.arguments), opaque))
        return tuple(stored)

    async def wait_at_gate(self) -> bool:
        """Wait until the calls may run. Returns whether any will have an effect outside the workspace."""
        waiting = [call for call in self.issued if call.pending]
        await self._step.gate.wait(self._step.run, waiting)
        return any(call.has_effects and not call.in_fork for call in waiting)

    async def run(self) -> None:
        """Run the calls, those that conflict in call order, until each has ended or gone into the background.

        If some are held for approval, the step pauses once the rest have ended.
        """
        run = self._step.run
        for call in [call for call in self.issued if call.pending]:
            if self._tasks is None or (len(self.issued) == 1 and not call.background):
                await self._runner.execute(call)
            else:
                await self._runner.admit(call)
                self._tasks.start_soon(self._runner.execute, call)
        if self.guesses:
            self.guesses.close()
        patience = run.now() + run.limits.background_wait
        for call in self.issued:
            if not call.background:
                await call.wait()
        going = [call for call in self.issued if not call.held]
        for call in going:
            if not call.over:
                with run.span("wait", "background", tool=call.name), anyio.move_on_at(patience):
                    await call.wait()
        self._session.background.jobs.update((call.id, call) for call in going if not call.has_landed())
        if len(going) < len(self.issued):
            await self._session.let_jobs_land()
            raise StepPaused

    def close(self) -> list[Message]:
        """Stop whatever has not gone into the background, and give every issued call its result."""
        for call in self._written.values():
            if call.id not in self._session.background.jobs:
                call.abandon()
        if self.guesses:
            self.guesses.close()
        calls, self.issued, self._written = self.issued, [], {}
        for call in calls:
            if call.over:  # its turn leads back to it, and the cycle would keep the whole run for the garbage collector
                call.turn = ()
        return self._session.results(calls) if calls else []

    def _prepare(self, draft: CallDraft) -> ToolExecution:
        if (call := self._written.get(draft)) is None:
            arguments, session = draft.arguments(), self._session
            call = self._runner.prepare(
                self._step, session.tools, draft.name, arguments or {}, builtin=draft.name in session.builtin
            )
            self._written[draft] = call
            call.on_queue = self.guesses.offer if self.guesses else None
            if arguments is None:
                call.refuse(_CUT_OFF)
        return call
