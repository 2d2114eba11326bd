"""The answer to one utterance: an ordinary run, which may begin before the user has finished."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import anyio

from gearshift.conversation.background import START
from gearshift.conversation.detached_call import sparing_effects
from gearshift.conversation.filler import SilenceTimer
from gearshift.conversation.speech import Speech
from gearshift.conversation.state import ConversationState
from gearshift.conversation.transcript import as_heard
from gearshift.errors import ModelError
from gearshift.events import Event, TextDelta, ToolStarted
from gearshift.models.call import Completion, ModelCall
from gearshift.prompts import prompt
from gearshift.runtime.guard import Guards
from gearshift.runtime.hooks import Hooks, Next
from gearshift.runtime.request import RunRequest
from gearshift.runtime.run import Run
from gearshift.runtime.step import effects_notice
from gearshift.telemetry.spans import Span
from gearshift.telemetry.trace import Trace
from gearshift.types.backend import DISPENSABLE
from gearshift.types.conversation import PreparedReply
from gearshift.types.messages import Message, without_attachments
from gearshift.types.result import Effect, Result
from gearshift.types.tool import Toolset

_FAULTS_OF_A_PROMPT = ("bad_request", "window", "refused")
"""The faults that an attachment, once it has met one, would meet again in every later turn."""
_SLOW_TOOL_SECONDS = 0.3
_LAST_MOMENT = 0.8
"""The share of the first-token budget after which a turn that has called a tool waits no longer for the model."""


class Response:
    """The reply to one utterance: its run, the hooks on that run, and what the user has had of it."""

    def __init__(
        self,
        state: ConversationState,
        request: RunRequest,
        tools: Toolset,
        prepared: PreparedReply | None = None,
    ) -> None:
        self.request = request
        self.prepared = prepared
        self.speech = Speech()
        self.acknowledged = False
        self.asked = math.inf
        """When the user finished speaking, on the loop's clock."""
        self.first_text: float | None = None
        self.result: Result[str] | None = None
        self._state = state
        self._tools = tools
        self._utterance = request.task
        self._written: list[Message] | None = None
        self._run: Run | None = None
        self._effects: Sequence[Effect] = ()
        self._guards: Guards | None = None
        self._loop = asyncio.get_running_loop()
        self._called = math.inf
        """When the model first began a tool call."""
        self._mid_text = False
        self._patience = _SLOW_TOOL_SECONDS
        self._timer: asyncio.TimerHandle | None = None
        self._silence = SilenceTimer(state.filler.seconds, self._fill) if state.filler else None
        self._scope = anyio.CancelScope()
        if prepared and prepared.text:  # here, so that the text does not wait for a turn of a busy event loop
            self.speech.recite(prepared.text)
            self._keep(_unaided(request, prepared.text, state.attributes))
        self.task = state.tasks.start(self._work, self._scope)

    @property
    def interrupted(self) -> bool:
        speech = self.speech
        return self._scope.cancelled_caught or (speech.stopped and speech.heard < len(speech.text.rstrip()))

    @property
    def spent(self) -> bool:
        """Whether it has ended, or has only an error to give once it is confirmed."""
        attempts = [each for state in self._run.steps.values() for each in state.attempts] if self._run else []
        return self.task.done() or (bool(attempts) and all(each.error for each in attempts))

    @property
    def unjudged(self) -> Message | None:
        """The utterance, if the turn was interrupted before its guard had answered."""
        refused = self._guards and self._guards.refusal
        return self._utterance if self._withheld and self._scope.cancelled_caught and not refused else None

    @property
    def _withheld(self) -> bool:
        """Whether the utterance has yet to pass its guards, which may not have started."""
        if self._guards:
            return not self._guards.passed
        begun = self.prepared or self._run or self.result
        return not begun and self._utterance.role == "user" and self._state.engine.config.guard is not None

    def confirm(self, utterance: Message, asked: float) -> None:
        """Make this the answer to `utterance`, which the user finished saying at `asked`."""
        self._utterance, self.asked = utterance, asked
        self._time_first_text()
        if self._run:
            self._run.confirm(asked)
            self._time_silence(asked)
            self._time_acknowledgement()

    def stop(self, heard: int | None = None) -> None:
        self.speech.stop(heard)
        self._scope.cancel()
        self.amend_result()

    def messages(self) -> list[Message]:
        """What the turn adds to the history, as things stand."""
        if self._withheld:
            return []
        effects, written = self._effects, self._written
        if written is None:
            written = [Message("notice", done)] if (done := effects_notice(effects)) else []
        heard = as_heard(written, *self.speech.by_the_model())
        notes = {"talk_undone": any(each.discarded for each in effects), "talk_interrupted": self.interrupted}
        return [self._utterance, *heard, *(Message("notice", prompt(name)) for name, due in notes.items() if due)]

    def amend_result(self) -> None:
        if self.result:
            self.result.messages = [*self.request.history, *self.messages()]

    def _begin(self, run: Run) -> None:
        self._run, self._effects, self._guards = run, run.effects, run.guards
        if self.asked < math.inf:
            run.confirm(self.asked)
            self._time_silence(self.asked)

    def _steered(self) -> RunRequest:
        """The request with a conversation's hooks and tools. Those tools must not rule out a model that takes none."""
        allow, fast = self.request.allow, self._state.engine.pool.with_fallbacks("fast")
        takes_tools = next((each.profile.tools for each in fast if allow is None or allow(each.model)), False)
        return replace(
            self.request,
            hooks=Hooks(self._model_call, sparing_effects(self._state, lambda: self.speech.stopped)),
            on_start=self._begin,
            provisional=True,
            guidance=prompt("talk"),
            builtin_tools=self._tools if takes_tools else {},
        )

    def _calling(self) -> None:
        self.speech.pause()
        self._called = min(self._called, self._loop.time())
        self._mid_text = False
        self._time_silence()
        self._time_acknowledgement()

    async def _model_call(self, call: ModelCall, next: Next[ModelCall, Completion]) -> Completion:
        if call.purpose in DISPENSABLE:
            return await next(call)
        reply = await next(replace(call, _on_tool_call=self._calling))
        if reply.calls and self._mid_text:  # it wrote on after its last call
            self._calling()
        return reply

    async def _work(self) -> None:
        try:
            if not self.prepared:
                await self._state.engine.run(self._steered(), self._hear, self._keep)
        except Exception as error:
            self.speech.events.error = error
            if isinstance(error, ModelError) and error.fault in _FAULTS_OF_A_PROMPT:
                self._utterance = without_attachments(self._utterance, prompt("attachments_refused"))
        finally:
            if self._timer:
                self._timer.cancel()
            if self._silence:
                self._silence.stop()
            self._silence = None
            self._run = None  # it leads back here, and the cycle would be left to the garbage collector
            self.speech.pause()
            self.speech.events.close()

    def _keep(self, result: Result[str]) -> None:
        self.result, self._written = result, result.messages[len(self.request.history) + 1 :]

    def _hear(self, event: Event) -> None:
        if isinstance(event, ToolStarted):
            if event.name == START:
                self._patience = 0
            self._calling()
        elif isinstance(event, TextDelta):
            self._mid_text = True
            if self._silence:
                self._silence.stop()
        self.speech.add(event)
        self._time_first_text()

    def _time_first_text(self) -> None:
        if self.first_text is None and self.speech.began is not None and self.asked < math.inf:
            self.first_text = self._loop.time() - self.asked

    def _time_acknowledgement(self) -> None:
        """Once the user is waiting and a tool has been called, set the time at which to say something."""
        since = max(self.asked, self._called)
        if self._state.acknowledgement and self.speech.began is None and since < math.inf:
            if self._timer:
                self._timer.cancel()
            due = min(since + self._patience, self.asked + _LAST_MOMENT * (self.request.budget.first_token or 0))
            self._timer = self._loop.call_at(due, self._acknowledge)

    def _acknowledge(self) -> None:
        if self.speech.began is None and self._state.acknowledgement:
            self.acknowledged = self._say(self._state.acknowledgement)

    def _time_silence(self, since: float | None = None) -> None:
        if self._silence and self.asked < math.inf and not self._mid_text:
            self._silence.start(since)

    def _fill(self) -> None:
        if self._state.filler and not self.speech.is_behind:
            self._say(next(self._state.filler.phrases))

    def _say(self, words: str) -> bool:
        if self._run is None or self.speech.stopped:
            return False
        self._run.time_first_text()
        self._hear(self.speech.aside(words))  # not through the run, whose guard would put it behind the model's words
        self.speech.pause()
        self._mid_text = False
        self._time_silence()
        return True


def _unaided(request: RunRequest, text: str, attributes: Mapping[str, str]) -> Result[str]:
    """The result of a turn that called no model, so that feedback on it has nothing to teach."""
    span = Span(0, None, "run", "run", 0.0, 0.0, attributes={"outcome": "ok", "prepared": True, **attributes})
    result: Result[str] = Result.model_construct(
        output=text,
        status="ok",
        run_id=request.run_id,
        steps=[],
        messages=[*request.history, request.task, Message("assistant", text)],
        effects=[],
        risk=None,
        trace=Trace(request.run_id, [span], time.time()),
    )
    result._feedback = lambda run_id, correct: None
    return result
