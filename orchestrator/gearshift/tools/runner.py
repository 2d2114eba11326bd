"""The one way in which a run calls tools."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

import anyio

from gearshift._util.validation import unknown
from gearshift.errors import ToolError
from gearshift.events import ToolFinished, ToolStarted
from gearshift.runtime.locks import LockQueue, LockRequest
from gearshift.runtime.nesting import Caller
from gearshift.runtime.run import Run
from gearshift.runtime.step import StepScope
from gearshift.runtime.tool_call import CallPaused, CallState, EffectStatus, StepPaused, ToolExecution
from gearshift.tools.approval import Approver
from gearshift.tools.calling import call_tool, is_our_cancellation, report, was_being_stopped
from gearshift.tools.outputs import LongOutputs
from gearshift.types.content import Formatted, result_content
from gearshift.types.tool import Toolset


class ToolRunner:
    """A run's access to tools: the ids of its calls, their approval, their locks and its slots."""

    def __init__(self, run: Run, locks: LockQueue) -> None:
        self.locks = locks
        self.outputs = LongOutputs(run.limits.tool_output)
        self._run = run
        self._slots = anyio.Semaphore(run.limits.concurrent_tools, fast_acquire=True)
        self._owed = 0
        """Spare slots that are yet to be taken back."""
        self._last_number = 0
        self._approver = Approver(run)
        self.avoid_ids(call.id for message in run.request.history for call in message.calls)

    def avoid_ids(self, taken: Iterable[str]) -> None:
        suffixes = (each.removeprefix("call_") for each in taken)
        self._last_number = max(
            [self._last_number, *(int(each) for each in suffixes if each.isdecimal() and len(each) < 10)]
        )

    @contextmanager
    def spare_slot(self) -> Iterator[None]:
        """One more slot while a call waits for calls of its own, which could otherwise find every slot taken."""
        self._slots.release()
        try:
            yield
        finally:
            self._owed += 1

    def prepare(
        self, step: StepScope, tools: Toolset, name: str, arguments: dict[str, Any], *, builtin: bool = False
    ) -> ToolExecution:
        """A call with an id and validated arguments. One that cannot run has ended already."""
        self._last_number += 1
        call = ToolExecution(step, f"call_{self._last_number}", name, arguments, tools.get(name), builtin)
        if call.tool is None:
            call.refuse(unknown("tool", name, tools))
            return call
        if step.fork and name in step.fork.tools:
            call.tool, call.in_fork = step.fork.tools[name], True
        try:
            call.values = call.tool.signature.validate(arguments)
        except Exception as error:  # a validator of the user's may raise anything
            call.refuse(report(error, call))
        return call

    async def execute(self, call: ToolExecution) -> None:
        """Take a call that its step's gate has let through from wherever it stands to its end."""
        await self.admit(call)
        if call.state is CallState.QUEUED:
            await self._run_queued(call)
        if call.held and not call.turn:  # a turn's other calls end first
            raise StepPaused

    async def _run_queued(self, call: ToolExecution) -> None:
        call.state = CallState.EXECUTING
        try:
            with self._run.new_scope() as call.scope:
                if call.builtin:
                    await self._invoke(call)
                elif not await self._share_result(call):
                    await self._wait_for_turn(call)
                    try:
                        if not self._holds_behind_others(call, call.lock):
                            await self._invoke(call)
                    finally:
                        if self._owed:
                            self._owed -= 1
                        else:
                            self._slots.release()
        finally:
            call.end()

    async def admit(self, call: ToolExecution) -> None:
        """The first part of `execute`, for calls that run side by side but must be approved and queued in order."""
        checkpoints = self._run.checkpoints
        if put_off := call.pending and checkpoints.was_put_off(call):
            await call.step.gate.wait_to_pause(self._run, call)  # as it did then, so that the drafts end alike
        if call.pending:
            checkpoints.recall(call)
        if call.pending and (put_off or call.needs_approval):
            await self._approver.decide(call)
        self.enqueue(call)

    def enqueue(self, call: ToolExecution) -> None:
        """Give a call that needs no approval, or has it, its place among those that it conflicts with."""
        if not call.pending or call.tool is None:
            return
        if not call.builtin:
            try:
                if self._holds_behind_others(call, lock := _lock_for(call)):
                    return
                self.locks.join(lock)
            except Exception as error:
                call.refuse(report(error, call))
                return
            call.lock = lock
            if call.on_queue:
                call.on_queue(call)
            # A read that can see its draft's fork has no twin.
            sees_fork = call.in_fork or (call.step.fork and call.tool.signature.wants_context)
            if (draft := call.step.gate.draft) and not (
                draft.chosen.is_set() or call.has_effects or sees_fork or call.guessed
            ):
                call.twin = draft.share((call.tool, call.canonical_arguments, self.locks.writes), call)
        call.state = CallState.QUEUED

    def _holds_behind_others(self, call: ToolExecution, lock: LockRequest | None) -> bool:
        """Hold a call that must follow one which is held."""
        if lock and self._run.pending:
            earlier = takewhile(lambda each: each is not call, call.turn)
            if any(each.held and _conflict(_lock_for(each), lock) for each in earlier):
                call.hold()
        return call.held

    async def _share_result(self, call: ToolExecution) -> bool:
        """Take the result of the same read by another draft, unless that one fails or is stopped."""
        if twin := call.twin:
            with self._run.span("wait", "shared read", tool=call.name, call_id=call.id):
                await twin.wait()
            if not twin.is_error:
                call.value, call.attachments, call.seconds = twin.value, twin.attachments, twin.seconds
                call.settle(twin.output, "done", is_error=False)
        return not call.is_error

    async def _wait_for_turn(self, call: ToolExecution) -> None:
        if call.lock and call.lock.turn:
            with self._run.span("wait", "conflict", tool=call.name, call_id=call.id):
                await call.lock.turn.wait()
        await anyio.lowlevel.checkpoint_if_cancelled()
        try:
            self._slots.acquire_nowait()
        except anyio.WouldBlock:
            with self._run.span("wait", "tool slot", tool=call.name, call_id=call.id):
                await self._slots.acquire()

    async def _invoke(self, call: ToolExecution) -> None:
        assert call.tool and call.scope
        run, timeout, step_id = self._run, call.tool.timeout, call.step.step_id
        doubt = " It may have taken effect." if call.has_effects else ""
        if call.effect and not call.in_fork:
            await run.checkpoints.starting(call.effect)
        call.settle(f"Interrupted while running.{doubt}", "unknown")
        call.status = None
        run.emit(ToolStarted(step_id, call.id, call.name, call.arguments))
        try:
            with (
                run.span("wait" if call.builtin else "tool", call.name, call_id=call.id) as span,
                Caller(run, span, call),
            ):
                if call.background:
                    span.attributes["background"] = True
                if call.guessed:
                    span.attributes["head_start"] = call.head_start
                call.scope.deadline = math.inf if timeout is None else run.now() + timeout
                try:
                    call.value = await call_tool(call, call.tool, run.hooks.tool_call)
                    if isinstance(call.value, Formatted) and call.step.state.step.tool:
                        call.value = call.value.plain
                    content = result_content(call.value)
                    call.attachments = content.attachments
                    call.settle(content.text, "done", is_error=False)
                except CallPaused as pause:
                    call.settle("It waits for an approval.", "unknown" if pause.begun else "not_started")
                    call.hold(pause.pending)
                except (Exception, SystemExit, asyncio.CancelledError) as error:
                    if is_our_cancellation(error):
                        raise
                    stopped = was_being_stopped()
                    uncertain = stopped or (isinstance(error, ToolError) and error.uncertain)
                    status: EffectStatus = "unknown" if uncertain else "done" if call.called else "not_started"
                    call.settle(report(error, call) + (doubt if stopped else ""), status)
                    span.status, span.attributes["error"] = "error", type(error).__name__
        except anyio.get_cancelled_exc_class():
            if timeout is not None and span.seconds >= timeout - 1e-6:
                span.attributes["timed_out"] = True
                call.settle(f"Timed out after {timeout:g} s.{doubt}", "unknown")
            raise
        finally:
            call.seconds = span.seconds + call.head_start
            span.content = {"arguments": call.arguments, "output": call.output}
            run.emit(ToolFinished(step_id, call.id, call.name, call.output, call.is_error, span.seconds))


def _lock_for(call: ToolExecution) -> LockRequest:
    assert call.tool
    return LockRequest.of(call.tool, call.values, call.step.fork if call.in_fork else None)


def _conflict(earlier: LockRequest, later: LockRequest) -> bool:
    return not set(earlier.groups()).isdisjoint(later.rival_groups())
