"""The tool calls of one model turn."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from anyio.abc import TaskGroup

from gearshift.inference.reply import CallDraft, Reply
from gearshift.messages import Message, ToolCall
from gearshift.prompts import clip
from gearshift.tools.invocation import Invocation
from gearshift.tools.tool import Toolset

if TYPE_CHECKING:
    from gearshift.strategies.job import Attempt, Job

_CUT_OFF = "Not run: the reply was cut off, or the arguments are not one whole JSON object. Send less in one call."


class Batch:
    """Reads start as soon as they are written. Effects wait for a valid end of the reply, and go in call order."""

    def __init__(self, job: Job, attempt: Attempt, tools: Toolset, tasks: TaskGroup | None) -> None:
        self._job = job
        self._attempt = attempt
        self._tools = tools
        self._tasks = tasks
        self._written: dict[CallDraft, Invocation] = {}
        self._issued: list[Invocation] = []
        self._held_back = False

    def start_early(self, draft: CallDraft) -> None:
        call = self._invocation(draft)
        if call.pending and (call.has_effects or call.needs_approval):
            self._held_back = True  # and so is every later read, which may depend on this call
        if call.pending and not self._held_back:
            self._start(call)

    def restart(self) -> None:
        """Forget a reply that failed part-way."""
        for call in self._written.values():
            call.abandon()
        self._written, self._held_back = {}, False

    def issue(self, reply: Reply) -> tuple[ToolCall, ...]:
        """Take the calls of a finished reply, and return them as the history will hold them."""
        if not reply.calls:
            return ()
        cut_off = reply.finished == "length" or reply.calls[-1].arguments() is None
        stored = []
        for draft in reply.calls:
            call = self._invocation(draft)
            call.record()
            if cut_off and call.pending and (call.has_effects or not draft.closed):
                call.refuse(_CUT_OFF)
            self._issued.append(call)
            opaque = draft.opaque | {"id": draft.provider_id} if draft.provider_id else draft.opaque
            stored.append(ToolCall(call.id, draft.name, json.dumps(call.arguments, ensure_ascii=False), opaque))
        return tuple(stored)

    async def run(self) -> None:
        waiting = [call for call in self._issued if call.pending]
        await self._clear_effects([call for call in waiting if call.has_effects])
        for call in waiting:
            await call.seek_approval()
            self._start(call)
        for call in self._issued:
            await call.wait()

    def close(self) -> list[Message]:
        """One result for every issued call, whether it finished, was interrupted or never started."""
        for call in self._written.values():
            call.abandon()
        limits = self._job.run.limits
        room = min(limits.tool_output, limits.turn_output // max(1, len(self._issued)))
        return [
            Message("tool", clip(call.output, room), call_id=call.id, is_error=call.is_error) for call in self._issued
        ]

    def _start(self, call: Invocation) -> None:
        assert self._tasks  # there are none only where there are no tools, and then every call is refused
        call.join_line()
        self._tasks.start_soon(call.perform)

    async def _clear_effects(self, effects: list[Invocation]) -> None:
        """Wait until effects are allowed: the plan is valid and, outside a fork, this draft has been chosen."""
        job = self._job
        if effects and job.plan_valid and not job.plan_valid.is_set():
            await job.plan_valid.wait()
        if job.draft and (outside := [call for call in effects if not call.in_fork]):
            await job.draft.propose(tuple((call.name, json.dumps(call.arguments, sort_keys=True)) for call in outside))
            job.state.lead = self._attempt
            for call in outside:
                call.record(chosen=True)

    def _invocation(self, draft: CallDraft) -> Invocation:
        if (call := self._written.get(draft)) is None:
            arguments = draft.arguments()
            call = self._written[draft] = Invocation(self._job, self._tools, draft.name, arguments or {})
            if arguments is None:
                call.refuse(_CUT_OFF)
        return call
