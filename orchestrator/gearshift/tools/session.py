"""The tools of one attempt across its turns: what the model is offered, and what it hears back."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import anyio

from gearshift.prompts import prompt
from gearshift.runtime.run import Run
from gearshift.runtime.tool_call import ToolExecution
from gearshift.tools.background import BackgroundCalls
from gearshift.tools.outputs import LongOutputs, shares
from gearshift.types.messages import Message
from gearshift.types.tool import Tool, Toolset, tool

_WARN_AFTER, _STOP_AFTER = 2, 4
"""Turns in a row in which no call brought anything new."""
_POLL_SECONDS = 1.0
_NOTABLE_SECONDS = 0.05
_MARGIN = 1.5


class ToolSession:
    """The tools that one attempt offers its model, and the results and notices that the model hears back."""

    def __init__(self, run: Run, tools: Toolset) -> None:
        self.tools = tools
        self.specs = tuple(each.spec for each in tools.values())
        self.builtin = set(run.request.builtin_tools)
        """The tools that gearshift adds. They wait for no lock, since a background job may hold it."""
        self.background = BackgroundCalls()
        self.stuck = False
        self._run = run
        self._outputs = LongOutputs(run.limits.tool_output)
        self._seen: set[int] = set()
        self._stale_turns = 0
        self._hurried = False
        if any(each.background for each in tools.values()):
            self._offer(self.background.wait_for_job, self.background.cancel_job)

    def results(self, calls: Sequence[ToolExecution]) -> list[Message]:
        """One message for every call, whether it finished, runs on, was interrupted or never started."""
        limits = self._run.limits
        texts = [
            prompt("backgrounded", job=call.id) if call.id in self.background.jobs else call.output for call in calls
        ]
        rooms = shares([len(text) for text in texts], limits.tool_output, limits.turn_output)
        messages = []
        for call, text, room in zip(calls, texts, rooms, strict=True):
            running = call.id in self.background.jobs
            whole = running or (call.name == "read_output" and len(calls) == 1)
            shown = text if whole else self._fit(call.id, text, room)
            shown += self._clock(call, last=call is calls[-1])
            images = () if running else call.images
            messages.append(Message("tool", shown, images, call_id=call.id, is_error=call.is_error and not running))
        return messages

    def notices(
        self, calls: Sequence[ToolExecution], model_seconds: float, *, last_turn: bool = False
    ) -> list[Message]:
        """What the model should hear before its next turn. `model_seconds` is how long its last one took."""
        notices = []
        tool_seconds = max((call.seconds for call in calls), default=0.0)
        if calls and self._is_looping(calls, polling=tool_seconds >= _POLL_SECONDS):
            self._run.notice("loop", f"The model keeps calling {calls[-1].name} and getting the same result.")
            notices.append(prompt("looping"))
        left = self._run.seconds_left()
        if not self._hurried and left < _MARGIN * (2 * model_seconds + tool_seconds):
            self._hurried = True
            self._run.notice("hurry", "The deadline is near, so the model is asked for its final answer.")
            notices.append(prompt("hurry", seconds=f"{left:.1f}", finish=prompt("finish")))
        elif last_turn:  # work that ends without an answer is never checked, and so is wasted
            notices.append(prompt("finish"))
        return [*self._landings(), *(Message("notice", text) for text in notices)]

    async def await_background(self, model_seconds: float) -> bool:
        """The model has answered. Returns whether a job that it left running has landed in time for another turn."""
        run = self._run
        if not self.background.jobs:
            return False
        if run.checkpoints.awaits_jobs(not self._hurried):
            with run.span("wait", "background"), anyio.move_on_at(run.deadline - _MARGIN * model_seconds):
                await self.background.wait_for_any()
                return True
        run.checkpoints.answer_stands()
        return False

    def close(self) -> list[Message]:
        """The attempt is over. Says how its jobs ended, so that the history does not show them as still running."""
        return self._landings()

    def _landings(self) -> list[Message]:
        landings = []
        for call in self.background.landed() if self.background.jobs else ():
            output = self._fit(call.id, call.output, self._run.limits.tool_output) + self._clock(call)
            landings.append(
                Message("notice", prompt("landed", job=call.id, name=call.name, output=output), call.images)
            )
        return landings

    def _fit(self, call_id: str, text: str, room: int) -> str:
        if len(text) > room:
            self._offer(self._outputs.read_output)
        return self._outputs.fit(call_id, text, room)

    def _is_looping(self, calls: Sequence[ToolExecution], *, polling: bool) -> bool:
        """Whether to warn now. A call that takes a while may be waiting on the world, so it is never stopped."""
        marks = {hash((call.name, repr(call.arguments), call.output, call.images)) for call in calls}
        self._stale_turns = self._stale_turns + 1 if marks <= self._seen else 0
        self._seen |= marks
        self.stuck = self._stale_turns >= _STOP_AFTER and not polling
        return self._stale_turns == _WARN_AFTER

    def _clock(self, call: ToolExecution, *, last: bool = False) -> str:
        """Models do not sense time. It is told in the results, which never change, so that prompt caches hold."""
        notes = [f"took {call.seconds:.1f} s"] if call.seconds >= _NOTABLE_SECONDS else []
        if last and 0 < (left := self._run.seconds_left()) < math.inf:
            notes.append(f"{left:.1f} s left until the deadline")
        return f"\n[{'; '.join(notes)}]" if notes else ""

    def _offer(self, *methods: Callable[..., Any]) -> None:
        for method in methods:
            if method.__name__ not in self.tools:
                added = replace(_template(method.__name__), function=method)
                self.tools, self.specs = {**self.tools, added.name: added}, (*self.specs, added.spec)
                self.builtin.add(added.name)


@cache
def _template(name: str) -> Tool[..., Any]:
    return tool(getattr(LongOutputs(0) if name == "read_output" else BackgroundCalls(), name), read_only=True)
