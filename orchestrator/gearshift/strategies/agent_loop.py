"""The one loop of model turns and tool calls. Every other strategy is built from it."""

from __future__ import annotations

import re

import anyio
from anyio.abc import TaskGroup

from gearshift.errors import ModelError
from gearshift.models.call import Completion, Listener, ModelCall
from gearshift.models.spending import OverBudget
from gearshift.prompts import prompt
from gearshift.runtime.step import Attempt
from gearshift.strategies.context import StepContext
from gearshift.strategies.text_stream import TextStream
from gearshift.tools.batch import ToolBatch
from gearshift.tools.session import ToolSession
from gearshift.types.messages import Message
from gearshift.types.output import InvalidOutput
from gearshift.types.reply import CallDraft
from gearshift.types.routes import Single

_WRITTEN_CALL = re.compile(
    r'\s*(?:```\w*|<tool_call>)?\s*\{\s*"(?:name|tool)"\s*:\s*"([^"]+)"\s*,\s*"(?:arguments|parameters|args|input)"'
)


class AgentLoop(Listener):
    """One attempt at a step: the model takes turns and uses tools until it answers, and the answer is checked."""

    def __init__(self, route: Single, ctx: StepContext) -> None:
        self._ctx = ctx
        self._run = ctx.run
        self._route = route
        self._system = ctx.system(route.tier)
        self._session = ToolSession(ctx.run, ctx.toolset(route.tier))
        self._attempt = Attempt(
            number=next(ctx.run.draft_numbers),
            tier=route.tier,
            purpose=ctx.purpose,
            messages=list(ctx.messages),
            fork=ctx.fork,
        )
        self._sample = len(ctx.state.attempts)
        self._prefer = ctx.models.serving(route)
        self._text: TextStream
        self._batch: ToolBatch
        self._model_seconds = 0.0
        """How long the last turn's reply took."""

    async def run(self) -> Attempt:
        ctx, attempt = self._ctx, self._attempt
        ctx.state.attempts.append(attempt)
        if ctx.gate.draft is None:
            ctx.state.lead = attempt
        with self._run.span("attempt", attempt.tier, purpose=ctx.purpose) as span:
            try:
                if self._session.tools:
                    async with anyio.create_task_group() as tasks:
                        await self._take_turns(tasks)
                        tasks.cancel_scope.cancel()
                else:
                    await self._take_turns(None)
                if attempt.valid and attempt.status == "cancelled":  # which it is until something ends it
                    await self._check_answer()
            finally:
                attempt.messages += [*self._batch.close(), *self._session.close()]  # every call gets its result
                attempt.seconds = self._run.recorder.elapsed() - span.start
                span.attributes["outcome"] = attempt.status
                span.content = {"system": self._system, "messages": attempt.messages}
                if not attempt.accepted and not attempt.final:
                    ctx.drop(attempt, attempt.reason or "It was cancelled.")
        return attempt

    async def _take_turns(self, tasks: TaskGroup | None) -> None:
        """Go on until the attempt has valid output, or has ended without."""
        attempt, limits = self._attempt, self._run.limits
        reasks = 0
        while attempt.turns < limits.turns:
            if (reply := await self._ask_model(tasks)) is None:
                return
            if reply.calls:
                await self._use_tools()
                if not self._session.stuck:
                    continue
                attempt.end("limit", "It kept repeating tool calls that gave the same results.")
                return
            attempt.text = reply.text
            if reply.finish == "length":
                attempt.end("limit", "The answer was cut off at the model's token limit.")
                return
            try:
                attempt.value, attempt.valid = self._parse(reply.text), True
                if not await self._session.await_background(self._model_seconds):
                    return
                attempt.messages += self._session.notices((), self._model_seconds)
            except InvalidOutput as error:
                if (reasks := reasks + 1) > limits.reasks:
                    attempt.end("check_failed", f"The output was not valid: {error}")
                    return
                self._ctx.drop(attempt, f"The output was not valid: {error}")
                attempt.messages.append(Message("notice", prompt("reask", reason=error)))
        attempt.end("limit", f"There was no answer after {limits.turns} turns (Limits.turns).")

    async def _ask_model(self, tasks: TaskGroup | None) -> Completion | None:
        """One turn's reply, now in the history. None means that the attempt has ended for want of one."""
        ctx, attempt, started = self._ctx, self._attempt, self._run.now()
        self._text = TextStream(ctx, attempt, has_tools=bool(self._session.tools))
        self._batch = ToolBatch(ctx, ctx.runner, self._session, tasks)
        attempt.turns += 1
        for brief in self._run.briefings:
            await brief(attempt.messages)
            started = self._run.now()
        self._run.checkpoints.before_turn(attempt.messages)
        try:
            reply = await ctx.models.complete(self._next_call())
        except ModelError as error:
            attempt.error = error
            attempt.end("failed", str(error))
            return None
        except OverBudget as error:
            attempt.final = True
            attempt.end("limit", str(error))
            return None
        self._model_seconds = self._run.now() - started
        self._text.finish(answered=not reply.calls)
        attempt.endpoint = reply.endpoint
        attempt.turns -= reply.origin == "format"
        attempt.made_by_hook |= reply.origin == "hook"
        self._prefer = reply.endpoint if reply.origin == "model" else self._prefer
        attempt.output_tokens += reply.usage.output
        attempt.messages.append(reply.as_message(self._batch.issue(reply)))
        return reply

    def _next_call(self) -> ModelCall:
        ctx, draft = self._ctx, self._ctx.gate.draft
        chosen = draft and draft.chosen.is_set()  # it now writes the answer, which must not be cut like a draft
        return ModelCall(
            tier=self._route.tier,
            messages=self._attempt.messages,
            system=self._system,
            tools=self._session.specs,
            schema=ctx.output.schema,
            max_tokens=None if chosen else ctx.max_tokens,
            purpose=ctx.purpose,
            lane=self._route.lane,
            scope=ctx,
            listener=self,
            sample=self._sample,
            prefer=self._prefer,
            backed=ctx.backed,
        )

    async def _use_tools(self) -> None:
        attempt, calls = self._attempt, self._batch.issued
        if await self._batch.wait_at_gate():
            self._ctx.state.lead = attempt
        started = self._run.now()
        await self._batch.run()
        attempt.tool_seconds += self._run.now() - started
        attempt.messages += self._batch.close()
        last_turn = attempt.turns == self._run.limits.turns - 1
        attempt.messages += self._session.notices(calls, self._model_seconds, last_turn=last_turn)

    def _parse(self, text: str) -> object:
        if (written := _WRITTEN_CALL.match(text)) and written[1] in self._session.tools:
            raise InvalidOutput("it is a tool call written as text, so nothing ran. Make a real tool call.")
        return self._ctx.output.parse(text)

    async def _check_answer(self) -> None:
        attempt, started = self._attempt, self._run.now()
        verdict = await self._ctx.judge(attempt.value, attempt)
        if self._ctx.check:
            attempt.verdict, attempt.check_seconds = bool(verdict), self._run.now() - started
        attempt.end("ok" if verdict else "check_failed", "" if verdict else verdict.feedback)

    # The model's reply arrives through these while it streams.

    def text(self, delta: str) -> None:
        self._text.add(delta)

    def call(self, draft: CallDraft) -> None:
        self._batch.start_early(draft)

    def said(self) -> str:
        return self._text.said

    def failed(self) -> str:
        self._batch.restart()
        return self._text.fail()
