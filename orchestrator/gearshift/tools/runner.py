"""One call of one tool, from its arguments to its result. It runs at most once."""

from __future__ import annotations

import asyncio
import json
import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio

from gearshift._util import threads
from gearshift._util.text import as_text
from gearshift._util.validation import unknown
from gearshift.errors import ToolError
from gearshift.events import ToolFinished, ToolStarted
from gearshift.prompts import clip
from gearshift.runtime.locks import LockRequest, held_lock
from gearshift.runtime.run import enclosing_step
from gearshift.tools.approval import refusal
from gearshift.tools.calling import call_in_thread, describe, is_our_cancellation, was_being_stopped
from gearshift.types.result import Effect
from gearshift.types.tool import Tool, Toolset

if TYPE_CHECKING:
    from gearshift.strategies.context import StepContext


class ToolExecution:
    """Its steps are `record`, `seek_approval`, `join_line` and `perform`. Once it has a result they do nothing."""

    def __init__(
        self, ctx: StepContext, tools: Toolset, name: str, arguments: dict[str, Any], *, own: bool = False
    ) -> None:
        self.own = own
        """It is one of the session's own tools, which take no lock and no slot."""
        self.seconds = 0.0
        self.id = ctx.run.call_id()
        self.name = name
        self.arguments = arguments
        self.value: Any = None
        self.output = "Not started: the run was stopped first."
        self.is_error = True
        self.pending = True
        """It has no result yet, and is not in line."""
        self._ctx = ctx
        self.over = False
        self._done: anyio.Event | None = None
        self._scope: anyio.CancelScope | None = None
        self._lock: LockRequest | None = None
        self._effect: Effect | None = None
        self._twin: ToolExecution | None = None
        self._status: str | None = None
        """What its result says of its effect, once that result is worth journalling."""
        tool = tools.get(name)
        self.in_fork = bool(tool and ctx.fork and name in ctx.fork.tools)
        self.has_effects = bool(tool and not tool.read_only)
        self.needs_approval = bool(tool and tool.approval)
        self.background = bool(tool and tool.background)
        if tool is None:
            self.refuse(unknown("tool", name, tools))
            return
        self._tool: Tool[..., Any] = ctx.fork.tools[name] if ctx.fork and self.in_fork else tool
        try:
            self._values = self._tool.signature.validate(arguments)
        except Exception as error:  # a validator of the user's may raise anything
            self.refuse(describe(error))

    @property
    def is_step(self) -> bool:
        """Whether it is a plan's tool step, not a model's call."""
        return self._ctx.state.step.tool is not None

    def record(self, *, chosen: bool = False) -> None:
        """List a call with effects in the run's ledger. A draft's call is only a proposal until the draft is chosen."""
        ctx = self._ctx
        if ctx.run.replay and not chosen:
            self.id = ctx.run.replay.same("call", self.id, "fact")
        if self.has_effects and self.pending and (chosen or self.in_fork or ctx.draft is None):
            self._effect = Effect(self.name, self.arguments, "not_started", ctx.step_id, self.id)
            ctx.run.effects.append(self._effect)
            ctx.state.effects.append(self._effect)
            if ctx.fork and self.in_fork:
                ctx.fork.effects.append(self._effect)

    async def seek_approval(self) -> None:
        """A call that ended before the run was resumed needs none: it ends now, as it did then."""
        if (replay := self._ctx.run.replay) and self.pending and (ending := replay.tool_calls.recall(self)):
            self._settle(ending.output, is_error=ending.is_error, status=ending.status)
            self.value, self.seconds, self._status = ending.typed_value(self._tool.function), ending.seconds, None
            self._end()
        if (
            self.pending
            and self.needs_approval
            and (reason := await refusal(self._ctx, self.id, self.name, self._values))
        ):
            self.refuse(reason)

    def enqueue(self) -> None:
        if not self.pending or self.own:
            return
        try:
            lock = LockRequest.of(self._tool, self._values, self._ctx.fork if self.in_fork else None)
            self._ctx.run.locks.join(lock)
        except Exception as error:
            self.refuse(describe(error))
        else:
            self._lock, self.pending, self._twin = lock, False, self._find_twin()

    async def perform(self) -> None:
        if self.over:
            return
        try:
            with anyio.CancelScope() as self._scope:
                if self.own:
                    await self._run()
                elif not await self._borrow_result():
                    await self._wait_for_turn()
                    try:
                        await self._run()
                    finally:
                        self._ctx.run.tool_slots.release()
        finally:
            self._end()

    async def wait(self) -> None:
        if not self.over:
            self._done = self._done or anyio.Event()
            await self._done.wait()

    def has_landed(self) -> bool:
        """Whether it is over. In a resumed run, a background call lands no sooner than it did the first time."""
        return (not self.background or self._ctx.run.same(f"landed {self.id}", self.over)) and self.over

    def refuse(self, reason: str) -> None:
        self._settle(reason, is_error=True)
        self._end()

    def abandon(self) -> None:
        """Stop it, or see that it never starts."""
        if self._scope is None:
            self._end()
        elif not self.over:
            self._scope.cancel()

    def _find_twin(self) -> ToolExecution | None:
        """The same read by another draft since the last effect. One that can see its draft's fork has no twin."""
        ctx = self._ctx
        sees_fork = self.in_fork or (ctx.fork and self._tool.signature.wants_context)
        if ctx.draft is None or ctx.draft.chosen.is_set() or self.has_effects or sees_fork:
            return None
        return ctx.draft.share((self._tool, json.dumps(self.arguments, sort_keys=True), ctx.run.locks.writes), self)

    async def _borrow_result(self) -> bool:
        """Take the result of the same read by another draft, unless that one fails or is stopped."""
        if twin := self._twin:
            with self._ctx.run.span("wait", "shared read", tool=self.name, call_id=self.id):
                await twin.wait()
            if not twin.is_error:
                self.value, self.output, self.is_error, self.seconds = twin.value, twin.output, False, twin.seconds
                self._status = "done"
        return not self.is_error

    async def _wait_for_turn(self) -> None:
        run = self._ctx.run
        if self._lock and self._lock.turn:
            with run.span("wait", "conflict", tool=self.name, call_id=self.id):
                await self._lock.turn.wait()
        await anyio.lowlevel.checkpoint_if_cancelled()
        try:
            run.tool_slots.acquire_nowait()
        except anyio.WouldBlock:
            with run.span("wait", "tool slot", tool=self.name, call_id=self.id):
                await run.tool_slots.acquire()

    async def _run(self) -> None:
        ctx, tool, run = self._ctx, self._tool, self._ctx.run
        context = run.context(ctx.fork, ctx.step_id, self.id) if tool.signature.wants_context else None
        function = tool.signature.bind(tool.function, self._values, context)
        doubt = " It may have taken effect." if self.has_effects else ""
        if run.replay and self._effect and not self.in_fork:
            await run.replay.tool_calls.starting(self._effect)
        self._settle(f"Interrupted while running.{doubt}", is_error=True, status="unknown")
        self._status = None
        run.emit(ToolStarted(ctx.step_id, self.id, self.name, self.arguments))
        inside = held_lock.set(self._lock), enclosing_step.set(ctx)
        try:
            with run.span("wait" if self.own else "tool", self.name, call_id=self.id) as span:
                if self.background:
                    span.attributes["background"] = True
                assert self._scope
                self._scope.deadline = math.inf if tool.timeout is None else run.now() + tool.timeout
                try:
                    self.value = await self._call(function)
                    self._settle("Done." if self.value is None else as_text(self.value), is_error=False, status="done")
                except (Exception, SystemExit, asyncio.CancelledError) as error:
                    if is_our_cancellation(error):
                        raise
                    stopped = was_being_stopped()
                    uncertain = stopped or (isinstance(error, ToolError) and error.uncertain)
                    output = describe(error) + (doubt if stopped else "")
                    self._settle(output, is_error=True, status="unknown" if uncertain else "done")
                    span.status, span.attributes["error"] = "error", type(error).__name__
        except anyio.get_cancelled_exc_class():
            if tool.timeout is not None and span.seconds >= tool.timeout - 1e-6:
                span.attributes["timed_out"] = True
                self._settle(f"Timed out after {tool.timeout:g} s.{doubt}", is_error=True, status="unknown")
            raise
        finally:
            self.seconds, span.content = span.seconds, {"arguments": self.arguments, "output": self.output}
            held_lock.reset(inside[0])
            enclosing_step.reset(inside[1])
            run.emit(ToolFinished(ctx.step_id, self.id, self.name, self.output, self.is_error, span.seconds))

    async def _call(self, function: Callable[[], Any]) -> Any:
        run = self._ctx.run
        if not threads.is_async(self._tool.function):
            assert self._lock
            function = partial(call_in_thread, function, run.locks, self._lock)
        if self._effect and not (self.in_fork or self.own):
            return await run.request.host.carry(function, self._effect, self._tool.timeout)
        return await function()

    def _settle(self, output: str, *, is_error: bool, status: Any = "not_started") -> None:
        self.output, self.is_error, self._status = output, is_error, status
        if effect := self._effect:
            effect.status, effect.output, effect.is_error = status, clip(output, 1_000), is_error

    def _end(self) -> None:
        if self.over:
            return
        self.over, self.pending = True, False
        if (replay := self._ctx.run.replay) and self._status and not self.own:
            replay.tool_calls.ended(self, self._status, self._lock)
        if self._lock:
            self._ctx.run.locks.leave(self._lock)
        if self._done:
            self._done.set()
