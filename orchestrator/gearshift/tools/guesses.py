"""Reads that start on a guess, before the working model has asked for them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from uuid import uuid4

import anyio
from anyio.abc import TaskGroup

from gearshift.runtime.locks import LockQueue, LockRequest, held_lock
from gearshift.runtime.nesting import Caller
from gearshift.runtime.step import StepScope
from gearshift.runtime.tool_call import ToolExecution
from gearshift.tools.calling import call_tool, is_our_cancellation
from gearshift.types.tool import Toolset


class Guess:
    """One guessed read. It holds no lock or slot, and is dropped as soon as an effect could change its result."""

    def __init__(self, call: ToolExecution, locks: LockQueue) -> None:
        self._call = call
        self._locks = locks
        self._scope = anyio.CancelScope()
        self._ended = anyio.Event()
        self._error: BaseException | None = None
        self._deferred: list[Callable[[], object]] = []
        self._started = call.step.run.now()
        self._attributes: dict[str, Any] = {"background": True, "guess": True}
        locks.watchers[self.drop] = call.step.fork

    def matches(self, real: ToolExecution) -> bool:
        call = self._call
        same = call.tool is real.tool and call.canonical_arguments == real.canonical_arguments
        return same and self.drop in self._locks.watchers

    def give_to(self, real: ToolExecution) -> None:
        """Make it the work of a real call, whose lock keeps later effects behind it."""
        del self._locks.watchers[self.drop]
        self._attributes["used"] = True
        done = self._call.seconds if self._ended.is_set() else real.step.run.now() - self._started
        real.guessed, real.head_start = self._result, done
        if real.lock and self._call.lock:
            self._call.lock.parent = real.lock  # a run inside the tool must not wait for it

    def drop(self) -> None:
        self._locks.watchers.pop(self.drop, None)
        self._scope.cancel()

    async def run(self) -> None:
        call, run = self._call, self._call.step.run
        assert call.tool
        try:
            with (
                self._scope,
                run.span("tool", f"{call.name} (guess)", **self._attributes) as span,
                Caller(run, span, call),
            ):
                self._attributes = span.attributes
                context = replace(call.step.context(call.id), _deferred=self._deferred)
                try:
                    call.value = await call_tool(call, call.tool, run.hooks.tool_call, context)
                except (Exception, SystemExit, asyncio.CancelledError) as error:
                    if is_our_cancellation(error):
                        raise
                    self._error, span.status = error, "error"
                    self._locks.watchers.pop(self.drop, None)  # so that a call which has yet to be made tries again
        finally:
            call.seconds = run.now() - self._started
            self._ended.set()

    async def _result(self) -> Any:
        try:
            await self._ended.wait()
        finally:
            self._scope.cancel()
        if self._error:
            raise self._error
        for action in self._deferred:
            action()
        return self._call.value


class Guesses:
    """The guesses for one turn."""

    def __init__(self, step: StepScope, tools: Toolset, locks: LockQueue, tasks: TaskGroup) -> None:
        self._step = step
        self._tools = tools
        self._locks = locks
        self._tasks = tasks
        self._open: list[Guess] = []
        self._seen: set[tuple[str, str]] = set()

    def start(self, name: str, arguments: dict[str, Any]) -> None:
        step, tool = self._step, self._tools.get(name)
        if not (tool and tool.guessable and self._locks.is_quiet(step.fork)):
            return
        tool = step.fork.tools.get(name, tool) if step.fork else tool
        call = ToolExecution(
            step, f"guess_{uuid4().hex}", name, arguments, tool, lock=LockRequest(parent=held_lock.get())
        )
        key = name, call.canonical_arguments
        if key in self._seen or len(self._open) >= step.run.limits.concurrent_tools:
            return
        self._seen.add(key)
        try:
            call.values = tool.signature.validate(arguments)
        except Exception:  # a validator of the user's may raise anything
            return
        self._open.append(guess := Guess(call, self._locks))
        self._tasks.start_soon(guess.run)

    def offer(self, real: ToolExecution) -> None:
        """Let a call that is being queued take over the guess at it."""
        self._seen.add((real.name, real.canonical_arguments))
        if guess := next((each for each in self._open if each.matches(real)), None):
            self._open.remove(guess)
            guess.give_to(real)

    def close(self) -> None:
        while self._open:
            self._open.pop().drop()
