"""Hard work that a conversation hands over, done by ordinary runs in the background."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextvars import Context, copy_context
from dataclasses import dataclass, field, replace
from functools import cache, partial
from os import urandom
from typing import Any

import anyio

from gearshift._util.task_set import join
from gearshift._util.validation import unknown
from gearshift.conversation.detached_call import sparing_effects
from gearshift.conversation.saved import SavedWork
from gearshift.conversation.state import ConversationState
from gearshift.conversation.transcript import retold
from gearshift.errors import ConfigError, ToolError
from gearshift.events import WorkFinished
from gearshift.prompts import clip, paragraphs, prompt
from gearshift.runtime.hooks import Hooks
from gearshift.runtime.request import RunOptions, RunRequest
from gearshift.runtime.run import Run
from gearshift.runtime.step import effects_notice
from gearshift.types.messages import Message
from gearshift.types.result import Effect, Result
from gearshift.types.tool import Tool, Toolset, tool, toolset

START, CANCEL = "work_in_background", "cancel_background_work"
_MOST_AT_ONCE = 8
_STOPPING_SECONDS = 0.05


@dataclass(eq=False)
class _BackgroundTask:
    """One piece of background work."""

    id: str
    task: str
    earlier: Sequence[Effect] = ()
    """What it did before the conversation was restored."""
    current: Sequence[Effect] = ()
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    worker: asyncio.Task[None] | None = None
    result: Result[str] | None = None
    cancelled: bool = False
    """It was stopped by the user, rather than by the end of the conversation."""
    note: str = ""

    def begin(self, run: Run) -> None:
        self.current = run.effects

    def effects(self) -> list[Effect]:
        return [*self.earlier, *self.current]


class BackgroundWork:
    """A conversation's background tasks, and the two tools with which its model starts and cancels them."""

    def __init__(self, state: ConversationState, options: RunOptions, *, offered: bool) -> None:
        self.pending: dict[str, _BackgroundTask] = {}
        self._state = state
        self._options = options
        self._context = Context()
        names = (START, CANCEL) if offered else ()
        self.tools: Toolset = {name: replace(_template(name), function=getattr(self, name)) for name in names}
        config = state.engine.config.with_tools(toolset(options.get("tools") or ()))
        toolsets = config.tools, *config.specialist_tools.values()
        if taken := [name for name in names if any(name in each for each in toolsets)]:
            raise ConfigError(f"A conversation has its own tool named {taken[0]!r}. Rename yours: tool(f, name=...).")
        self._only_reads = all(each.read_only for tools in toolsets for each in tools.values())

    def open(self, saved: Sequence[SavedWork]) -> None:
        """Take up saved work. All work runs in this context, since a turn's would lend it that deadline and money."""
        self._context = copy_context()
        for each in saved:
            work = _BackgroundTask(each.id, each.task, each.effects)
            if each.resumable:
                self._start(work)
            else:
                self._report(work, WorkFinished(work.id, work.task, "failed", reason=prompt("work_lost")))

    async def work_in_background(self, task: str) -> str:
        """Hand over a task that needs careful thought, research or many steps, and go on talking meanwhile.

        Args:
            task: The whole task, with every detail that it needs.
        """
        if len(self.pending) >= _MOST_AT_ONCE:
            raise ToolError(f"Not started: {_MOST_AT_ONCE} pieces of work are running. Wait, or cancel one.")
        self._start(work := _BackgroundTask(urandom(3).hex(), task))
        return prompt("work_started", id=work.id)

    async def cancel_background_work(self, id: str = "") -> str:
        """Stop background work that the user no longer wants.

        Args:
            id: The work to stop. Leave it out to stop all.
        """
        if id and id not in self.pending:
            raise ToolError(unknown("running work", id, self.pending))
        stopping = [self.pending[each] for each in self.cancel(id or None)]
        for work in stopping:
            assert work.worker
            await join(work.worker)
        return paragraphs(*(work.note for work in stopping)) or "No work is running."

    def cancel(self, id: str | None) -> list[str]:
        chosen = [work for work in self.pending.values() if id in (None, work.id)]
        for work in chosen:
            work.cancelled = True
            work.scope.cancel()
        return [work.id for work in chosen]

    def suspend(self) -> list[asyncio.Task[None]]:
        """Stop all the work of a conversation that has closed, and leave it pending. Returns what is stopping."""
        for work in self.pending.values():
            work.scope.cancel()
        return [work.worker for work in self.pending.values() if work.worker]

    async def settle(self) -> None:
        """Give work that has just been cancelled a moment to stop, so that the next reply knows of it."""
        if stopping := [work.worker for work in self.pending.values() if work.cancelled and work.worker]:
            await asyncio.wait(stopping, timeout=_STOPPING_SECONDS)

    def saved(self) -> list[SavedWork]:
        """The work to save. It can be taken up again only if it has stopped, or can have no effects."""
        return [
            SavedWork(work.id, work.task, work.effects(), not work.cancelled and self._is_known(work))
            for work in self.pending.values()
        ]

    def _is_known(self, work: _BackgroundTask) -> bool:
        return self._only_reads or bool(work.worker and work.worker.done())

    def _start(self, work: _BackgroundTask) -> None:
        history = retold(self._state.transcript.messages(), without=(START, CANCEL))
        if done := effects_notice(work.earlier):
            history.append(Message("notice", done))
        request = replace(
            self._state.request(work.task, {**self._options, "history": history}),
            on_start=work.begin,
            hooks=Hooks(tool_call=sparing_effects(self._state)),
        )
        self.pending[work.id] = work
        work.worker = self._state.tasks.start(partial(self._do, work, request), work.scope, self._context.copy())

    async def _do(self, work: _BackgroundTask, request: RunRequest) -> None:
        event = WorkFinished(work.id, work.task, "cancelled")
        try:
            result = await self._state.engine.run(request, None, partial(setattr, work, "result"))
            event.status, event.output, event.reason = result.status, result.output, result.reason
        except Exception as error:  # nobody is awaiting it, so the event is the only way to be heard
            event.status, event.reason = "failed", str(error) or type(error).__name__
        finally:
            if work.cancelled or event.status == "ok" or not self._state.closed:  # or it stays pending, to be saved
                del self.pending[work.id]
                event.result = work.result
                self._report(work, event)

    def _report(self, work: _BackgroundTask, event: WorkFinished) -> None:
        output = clip(event.output or "", self._state.engine.config.limits.tool_output)
        outcome = paragraphs(event.reason, output, effects_notice(work.effects()))
        work.note = prompt("work_ended", id=work.id, task=clip(work.task, 300), status=event.status, outcome=outcome)
        self._state.announce(event, work.note)


@cache
def _template(name: str) -> Tool[..., Any]:
    return tool(getattr(object.__new__(BackgroundWork), name))
