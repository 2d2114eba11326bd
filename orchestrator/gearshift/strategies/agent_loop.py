"""The one loop of model turns and tool calls. Every other strategy is built from it."""

from __future__ import annotations

import re

import anyio
from anyio.abc import TaskGroup

from gearshift.errors import ModelError
from gearshift.inference.window import complete_in_window
from gearshift.models.call import Completion, Listener, ModelCall
from gearshift.models.spending import OverBudget
from gearshift.prompts import prompt
from gearshift.runtime.step import Attempt
from gearshift.strategies.context import StepContext
from gearshift.strategies.text_stream import TextStream
from gearshift.tools.batch import ToolBatch
from gearshift.tools.session import ToolSession
from gearshift.types.messages import Message
from gearshift.types.model import Lane
from gearshift.types.output import InvalidOutput
from gearshift.types.reply import CallDraft
from gearshift.types.routes import Single

_WRITTEN_CALL = re.compile(
    r'\s*(?:```\w*|<tool_call>)?\s*\{\s*"(?:name|tool)"\s*:\s*"([^"]+)"\s*,\s*"(?:arguments|parameters|args|input)"'
)


async def single(route: Single, ctx: StepContext) -> Attempt:
    run = ctx.run
    attempt = Attempt(number=next(run.draft_numbers), tier=route.tier, purpose=ctx.purpose, messages=list(ctx.messages))
    attempt.fork = ctx.fork
    ctx.state.attempts.append(attempt)
    if ctx.draft is None:
        ctx.state.lead = attempt
    loop = AgentLoop(ctx, attempt, route.lane)
    with run.span("attempt", route.tier, purpose=ctx.purpose) as span:
        try:
            if loop.session.tools:
                async with anyio.create_task_group() as tasks:
                    await loop.answer(tasks)
                    tasks.cancel_scope.cancel()
            else:
                await loop.answer(None)
            if attempt.valid and attempt.status == "cancelled":  # which it is until something ends it
                await _judge(ctx, attempt)
        finally:
            loop.close_batch()
            attempt.messages += loop.session.close()
            attempt.seconds = run.recorder.elapsed() - span.start
            span.attributes["outcome"] = attempt.status
            span.content = {"system": ctx.system(route.tier), "messages": attempt.messages}
            if not attempt.accepted and not attempt.final:
                ctx.drop(attempt, attempt.reason or "It was cancelled.")
    return attempt


async def _judge(ctx: StepContext, attempt: Attempt) -> None:
    started = ctx.run.now()
    verdict = await ctx.judge(attempt.value)
    if ctx.check:
        attempt.verdict, attempt.check_seconds = bool(verdict), ctx.run.now() - started
    attempt.end("ok" if verdict else "check_failed", "" if verdict else verdict.feedback)


class AgentLoop(Listener):
    def __init__(self, ctx: StepContext, attempt: Attempt, lane: Lane | None) -> None:
        self.session = ToolSession(ctx, ctx.toolset(attempt.tier))
        self._model_seconds = 0.0
        self._ctx = ctx
        self._attempt = attempt
        self._batch: ToolBatch | None = None
        self._lane = lane
        self._system = ctx.system(attempt.tier)

    async def answer(self, tasks: TaskGroup | None) -> None:
        """Take turns until the attempt has valid output, or has ended without."""
        attempt, limits = self._attempt, self._ctx.run.limits
        reasks = 0
        while attempt.turns < limits.turns:
            if (completion := await self._turn(tasks)) is None:
                return
            if completion.reply.calls:
                if await self._use_tools():
                    continue
                attempt.end("limit", "It kept repeating tool calls that gave the same results.")
                return
            attempt.text = completion.text
            if completion.reply.finished == "length":
                attempt.end("limit", "The answer was cut off at the model's token limit.")
                return
            try:
                attempt.value, attempt.valid = self._read(completion.text), True
                if not await self.session.await_background(self._model_seconds):
                    return
                attempt.messages += self.session.notices((), self._model_seconds)
            except InvalidOutput as error:
                if (reasks := reasks + 1) > limits.reasks:
                    attempt.end("check_failed", f"The output was not valid: {error}")
                    return
                self._ctx.drop(attempt, f"The output was not valid: {error}")
                attempt.messages.append(Message("notice", prompt("reask", reason=error)))
        attempt.end("limit", f"There was no answer after {limits.turns} turns (Limits.turns).")

    async def _turn(self, tasks: TaskGroup | None) -> Completion | None:
        attempt = self._attempt
        self._text = TextStream(self._ctx, attempt, has_tools=bool(self.session.tools))
        self._batch = ToolBatch(self._ctx, attempt, self.session, tasks)
        started = self._ctx.run.now()
        attempt.turns += 1
        if self._ctx.draft:
            self._ctx.draft.writing.clear()
        if replay := self._ctx.run.replay:
            replay.before_turn(attempt.messages)
        try:
            completion = await complete_in_window(self._ctx.run, self._next_call())
        except ModelError as error:
            attempt.error = error
            attempt.end("failed", str(error))
            return None
        except OverBudget as error:
            attempt.final = True
            attempt.end("limit", str(error))
            return None
        self._model_seconds = self._ctx.run.now() - started
        self._text.finish(answered=not completion.reply.calls)
        attempt.endpoint = completion.endpoint
        attempt.output_tokens += completion.output_tokens
        calls = self._batch.issue(completion.reply)
        model = completion.endpoint.model.id
        attempt.messages.append(
            Message("assistant", completion.text, calls=calls, model=model, opaque=completion.reply.opaque)
        )
        return completion

    def _next_call(self) -> ModelCall:
        ctx, attempt = self._ctx, self._attempt
        chosen = ctx.draft and ctx.draft.chosen.is_set()  # it now writes the answer, which must not be cut like a draft
        return ModelCall(
            tier=attempt.tier,
            messages=attempt.messages,
            system=self._system,
            tools=self.session.specs,
            schema=ctx.output.schema,
            max_tokens=None if chosen else ctx.max_tokens,
            purpose=ctx.purpose,
            lane=self._lane,
            listener=self,
            prefer=attempt.endpoint,
        )

    async def _use_tools(self) -> bool:
        """Returns whether it is worth going on."""
        assert self._batch
        await self._batch.await_confirmation()
        started, calls = self._ctx.run.now(), self._batch.issued
        await self._batch.run()
        self._attempt.tool_seconds += self._ctx.run.now() - started
        self.close_batch()
        last_turn = self._attempt.turns == self._ctx.run.limits.turns - 1
        self._attempt.messages += self.session.notices(calls, self._model_seconds, last_turn=last_turn)
        return not self.session.stuck

    def close_batch(self) -> None:
        """Give every call of the turn its result, however the turn ended, so that the history stays valid."""
        if self._batch:
            self._attempt.messages += self._batch.close()
            self._batch = None

    def _read(self, text: str) -> object:
        if (written := _WRITTEN_CALL.match(text)) and written[1] in self.session.tools:
            raise InvalidOutput("it is a tool call written as text, so nothing ran. Make a real tool call.")
        return self._ctx.output.parse(text)

    def text(self, delta: str) -> None:
        if self._ctx.draft:
            self._ctx.draft.writing.append(delta)
        self._text.hear(delta)

    def calling(self) -> None:
        self._ctx.run.request.host.calling()

    def call(self, draft: CallDraft) -> None:
        assert self._batch
        self._batch.start_early(draft)

    def failed(self) -> str:
        assert self._batch
        self._batch.restart()
        return self._text.fail()
