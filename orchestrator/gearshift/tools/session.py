"""The tools of one attempt across its turns: what the model is offered, and what it hears back."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import anyio

from gearshift.prompts import prompt
from gearshift.runtime.run import Run
from gearshift.runtime.tool_call import ToolExecution
from gearshift.tools.background import BackgroundCalls
from gearshift.tools.outputs import LongOutputs, shares
from gearshift.types.backend import ToolSpec
from gearshift.types.messages import Message
from gearshift.types.signature import Signature
from gearshift.types.tool import Tool, Toolset, tool

_WARN_AFTER, _STOP_AFTER = 2, 4
"""Turns in a row in which no call brought anything new."""
_described: dict[str, tuple[ToolSpec, Signature]] = {}
_POLL_SECONDS = 1.0
_NOTABLE_SECONDS = 0.05
_MARGIN = 1.5
_LANDING_SECONDS = 600


class ToolSession:
    """The tools that one attempt offers its model, and the results and notices that the model hears back."""

    def __init__(self, run: Run, tools: Toolset, outputs: LongOutputs, extra: Sequence[Callable[..., Any]]) -> None:
        """The offer never changes, so that prompt caches hold. `extra` are more methods of gearshift's own."""
        self.builtin = set(run.request.builtin_tools)
        """The tools that gearshift adds. They wait for no lock, since a background job may hold it."""
        self.background = BackgroundCalls()
        self.stuck = False
        self.patience = _STOP_AFTER
        self.failed_turns = self.stale_turns = 0
        """The latest turns in a row in which every call failed, and in which none brought anything new."""
        self.urged = False
        """The model has been asked for its final answer."""
        self._run = run
        self._outputs = outputs
        self._seen: set[int] = set()
        self._hurried = False
        jobs = (self.background.wait_for_job, self.background.cancel_job)
        methods = (*(jobs if any(each.background for each in tools.values()) else ()), outputs.read_output, *extra)
        added = {each.__name__: _builtin(each) for each in methods if tools and each.__name__ not in tools}
        self.tools = {**tools, **added}
        self.specs = tuple(each.spec for each in self.tools.values())
        self.builtin |= added.keys()
        self._tool_seconds = 0.0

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
            shown = text if whole else self._outputs.fit(call.id, text, room)
            shown += self._clock(call, last=call is calls[-1])
            message = Message("tool", shown, call_id=call.id, is_error=call.is_error and not running)
            messages.append(message if running else message.attach(call.attachments))
        return messages

    def review(self, calls: Sequence[ToolExecution]) -> list[Message]:
        """What the model should hear after a turn with these calls."""
        notices = self._landings()
        self._tool_seconds = max((call.seconds for call in calls), default=0.0)
        failed = bool(calls) and all(call.is_error and not call.denied for call in calls)
        self.failed_turns = self.failed_turns + 1 if failed else 0
        if calls and self._is_looping(calls, polling=self._tool_seconds >= _POLL_SECONDS):
            self._run.notice("loop", f"The model keeps calling {calls[-1].name} and getting the same result.")
            notices.append(Message("notice", prompt("looping")))
        return notices

    def forgive(self) -> None:
        """Forget the bad turns so far, since the model that has taken over is not to blame for them."""
        self.failed_turns = self.stale_turns = 0

    def is_short_of_time(self, model_seconds: float) -> bool:
        """Whether there is too little for another round of tools and an answer."""
        return self._run.seconds_left() < _MARGIN * (2 * model_seconds + self._tool_seconds)

    def urge(self, model_seconds: float, *, last_turn: bool) -> list[Message]:
        """The request for a final answer, if time or turns are running out. A reply takes about `model_seconds`."""
        left = self._run.seconds_left()
        if not self._hurried and self.is_short_of_time(model_seconds):
            self._hurried = self.urged = True
            self._run.notice("hurry", "The deadline is near, so the model is asked for its final answer.")
            return [Message("notice", prompt("hurry", seconds=f"{left:.1f}", finish=prompt("finish")))]
        self.urged |= last_turn  # work that ends without an answer is never checked, and so is wasted
        return [Message("notice", prompt("finish"))] if last_turn else []

    async def wait_after_answer(self, model_seconds: float) -> bool:
        """Wait for a job that the model left running. Returns whether one landed in time for another turn."""
        run = self._run
        if not self.background.jobs:
            return False
        if run.checkpoints.awaits_jobs(not self._hurried):
            with run.span("wait", "background"), anyio.move_on_at(run.deadline - _MARGIN * model_seconds):
                await self.background.wait_for_any()
                return True
        run.checkpoints.answer_stands()
        return False

    async def let_jobs_land(self) -> None:
        """Wait for the background jobs before a hand-over or a pause, which would stop them half-way."""
        run = self._run
        if self.background.jobs:
            with run.span("wait", "background"), anyio.move_on_after(min(_LANDING_SECONDS, run.seconds_left() / 2)):
                for call in list(self.background.jobs.values()):
                    await call.wait()

    def close(self) -> list[Message]:
        """The notices of how the last jobs ended, so that the history does not show them as still running."""
        return self._landings()

    def _landings(self) -> list[Message]:
        landings = []
        for call in self.background.landed() if self.background.jobs else ():
            output = self._outputs.fit(call.id, call.output, self._run.limits.tool_output) + self._clock(call)
            landings.append(
                Message("notice", prompt("landed", job=call.id, name=call.name, output=output)).attach(call.attachments)
            )
        return landings

    def _is_looping(self, calls: Sequence[ToolExecution], *, polling: bool) -> bool:
        """Whether to warn now. A call that takes a while may be waiting on the world, so it is never stopped."""
        marks = {hash((call.name, repr(call.arguments), call.output, call.attachments)) for call in calls}
        self.stale_turns = self.stale_turns + 1 if marks <= self._seen else 0
        self._seen |= marks
        self.stuck = self.stale_turns >= self.patience and not polling
        return self.stale_turns == _WARN_AFTER

    def _clock(self, call: ToolExecution, *, last: bool = False) -> str:
        """A note of the time, which models do not sense. It goes in a result, which never changes, so caches hold."""
        notes = [f"took {call.seconds:.1f} s"] if call.seconds >= _NOTABLE_SECONDS else []
        if last and 0 < (left := self._run.seconds_left()) < math.inf:
            notes.append(f"{left:.1f} s left until the deadline")
        return f"\n[{'; '.join(notes)}]" if notes else ""


def _builtin(method: Callable[..., Any]) -> Tool[..., Any]:
    """A method as a tool. Its schema is slow to build, so that is done once, without keeping the instance alive."""
    if (name := method.__name__) not in _described:
        made = tool(method)
        _described[name] = made.spec, made.signature
    return Tool(method, *_described[name], read_only=True)
