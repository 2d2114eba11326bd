"""The one loop of model turns and tool calls. Every other strategy is built from it."""

from __future__ import annotations

import math
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

import anyio
from anyio.abc import TaskGroup

from gearshift.errors import ModelError
from gearshift.models.call import Completion, Listener, ModelCall
from gearshift.models.spending import OverBudget
from gearshift.prompts import prompt
from gearshift.runtime.handoffs import recipient
from gearshift.runtime.step import Attempt
from gearshift.strategies.context import StepContext, TurnState
from gearshift.strategies.forced_answer import ForcedAnswer
from gearshift.strategies.lookahead import Lookahead, time_tools
from gearshift.strategies.stint import Stint
from gearshift.strategies.text_stream import TextStream
from gearshift.tools.batch import ToolBatch
from gearshift.tools.guesses import Guesses
from gearshift.tools.session import ToolSession
from gearshift.types.messages import Message
from gearshift.types.output import InvalidOutput
from gearshift.types.reply import CallDraft
from gearshift.types.routes import Single

_BAD_TURNS = 3
"""Turns in a row that fail or bring nothing new, after which a relay's next tier takes over."""
_WRITTEN_CALL = re.compile(
    r'\s*(?:```\w*|<tool_call>)?\s*\{\s*"(?:name|tool)"\s*:\s*"([^"]+)"\s*,\s*"(?:arguments|parameters|args|input)"'
)


class AgentLoop(Listener):
    """One attempt at a step: the model takes turns and uses tools until it answers, and the answer is checked."""

    def __init__(self, route: Single, ctx: StepContext, stint: Stint) -> None:
        self._ctx = ctx
        self._run = ctx.run
        self._route = route
        self._stint = stint
        self._system = ctx.system(route.tier)
        builtins = (*stint.tools(), *ctx.builtins)
        self._session = ToolSession(ctx.run, ctx.toolset(route.tier), ctx.runner.outputs, builtins)
        if stint.helper:
            self._session.patience = _BAD_TURNS
        self._attempt = Attempt(
            number=next(ctx.run.draft_numbers),
            tier=route.tier,
            purpose=ctx.purpose,
            messages=list(ctx.messages),
            fork=ctx.fork,
            earlier_turns=stint.earlier_turns,
        )
        limits = ctx.run.limits
        spent = sum(each.turns for each in ctx.state.attempts if each.status != "cancelled")
        self._turns_left = limits.step_turns - spent if limits.step_turns else math.inf
        """What is left of the turns of the whole step."""
        self._reasks = 0
        self._forced = ForcedAnswer(ctx, self._session, self._attempt)
        self._sample = len(ctx.state.attempts)
        self._prefer = ctx.models.serving(route)
        self._text: TextStream
        self._batch = ToolBatch(ctx, ctx.runner, self._session, None)
        self._model_seconds = 0.0
        """How long the last turn's reply took."""

    async def run(self) -> Attempt:
        ctx, attempt = self._ctx, self._attempt
        with self._run.span("attempt", attempt.tier, purpose=ctx.purpose) as span:
            ctx.begin_attempt(attempt, span)
            try:
                if self._session.tools:
                    async with anyio.create_task_group() as tasks:
                        await self._take_turns(tasks)
                        if self._stint.successor and attempt.status != "cancelled" and not attempt.final:
                            await self._session.let_jobs_land()
                        tasks.cancel_scope.cancel()
                else:
                    await self._take_turns(None)
                if attempt.valid and attempt.status == "cancelled":  # which it is until something ends it
                    await ctx.check_answer(attempt)
                    if not attempt.accepted and self._forced.binding and await self._forced.unchecked_work():
                        attempt.ran_out_of = self._forced.out_of
            finally:
                attempt.messages += [*self._batch.close(), *self._session.close()]  # every call gets its result
                attempt.final |= not attempt.accepted and attempt.turns >= self._turns_left
                ctx.end_attempt(attempt, span, self._system)
                if attempt.saved_seconds is not None:
                    span.attributes["saved"] = attempt.saved_seconds
        return attempt

    async def _take_turns(self, tasks: TaskGroup | None) -> None:
        """Go on until the attempt has valid output, or has ended without."""
        attempt, limits = self._attempt, self._run.limits
        most = min(limits.turns, self._turns_left)
        if self._stint.helper and limits.step_turns:  # a weaker tier must leave the next enough to work with
            most = min(most, math.ceil(self._turns_left / 3))
        handed_on = self._stint.successor is not None and most < self._turns_left
        while attempt.turns < most:
            if tasks:
                await self._prepare_turn(last=attempt.turns == most - 1 and not handed_on)
            if (reply := await self._ask_model(tasks)) is None:
                return
            if not await (self._use_tools(reply) if reply.calls else self._take_answer(reply)):
                return
        name, allowed = ("turns", most) if most < self._turns_left else ("step_turns", limits.step_turns)
        attempt.ran_out_of, attempt.outdone = "turns", self._stint.helper
        attempt.end("limit", f"There was no answer after {allowed} turns (Limits.{name}).")

    async def _prepare_turn(self, *, last: bool) -> None:
        """Let the policy move the turn to another tier, and then see whether that has time for more than an answer."""
        attempt, session, checkpoints = self._attempt, self._session, self._run.checkpoints
        if self._ctx.choose_tier and (tier := checkpoints.turn_tier(await self._ask_policy(self._ctx.choose_tier))):
            self._shift_to(tier)
        if attempt.turns or attempt.earlier_turns:
            attempt.messages += session.urge(self._model_seconds, last_turn=last)

    async def _ask_policy(self, choose: Callable[[TurnState], Awaitable[tuple[str, float] | None]]) -> str | None:
        if self._run.checkpoints.replays_turn():
            return None
        session = self._session
        bad_turns = max(session.failed_turns, session.stale_turns)
        hurried = session.is_short_of_time(self._model_seconds)
        turn = TurnState(self._attempt, self._route.tier, bad_turns, hurried, self._stint.successor)
        if choice := await choose(turn):
            tier, self._model_seconds = choice
            return tier
        return None

    def _shift_to(self, tier: str) -> None:
        attempt = self._attempt
        self._run.notice("shift", f"Turn {attempt.earlier_turns + attempt.turns + 1} goes to {tier}.")
        self._route, self._prefer = replace(self._route, tier=tier, index=0, lane=None), None
        attempt.mixed |= attempt.turns > 0
        self._session.forgive()
        if span := attempt.span:
            span.attributes["shifts"] = span.attributes.get("shifts", 0) + 1

    async def _ask_model(self, tasks: TaskGroup | None) -> Completion | None:
        """One turn's reply, now in the history. None means that the attempt has ended for want of one."""
        ctx, attempt, started = self._ctx, self._attempt, self._run.now()
        self._batch = ToolBatch(ctx, ctx.runner, self._session, tasks)
        attempt.turns += 1
        for brief in self._run.briefings:
            await brief(attempt.messages)
            started = self._run.now()
        self._run.checkpoints.before_turn(attempt.messages)
        self._forced.listen()
        live = ctx.live and self._forced.out_of != "turns"  # an unfinished answer may yet be handed on
        self._text = TextStream(ctx, attempt, has_tools=tasks is not None, live=live)
        call = self._next_call()
        lookahead = self._look_ahead(call, guesser, tasks) if tasks and (guesser := self._route.lookahead) else None
        try:
            reply = await ctx.models.complete(call)
        except ModelError as error:
            attempt.error = error
            attempt.end("failed", str(error))
            return None
        except OverBudget as error:
            attempt.final = True
            attempt.end("limit", str(error))
            return None
        finally:
            if lookahead:
                lookahead.scope.cancel()
        self._model_seconds = self._run.now() - started
        self._text.finish(answered=not reply.calls)
        attempt.turns -= reply._origin == "format"
        self._prefer = reply._endpoint if reply._origin == "model" else self._prefer
        attempt.add_reply(reply, self._batch.issue(reply))
        return reply

    def _next_call(self) -> ModelCall:
        ctx, draft = self._ctx, self._ctx.gate.draft
        chosen = draft and draft.chosen.is_set()  # it now writes the answer, which must not be cut like a draft
        return ModelCall(
            tier=self._route.tier,
            messages=self._attempt.messages,
            system=self._system,
            tools=self._session.specs,
            schema=None if self._forced.out_of else ctx.output.schema,  # so that it can say that work remains
            max_tokens=None if chosen else ctx.max_tokens,
            purpose=ctx.purpose,
            lane=self._route.lane,
            _scope=ctx,
            _listener=self,
            sample=self._sample,
            _prefer=self._prefer,
            _due=ctx.due,
            _backed=ctx.backed,
        )

    def _look_ahead(self, call: ModelCall, tier: str, tasks: TaskGroup) -> Lookahead | None:
        ctx, tools = self._ctx, self._session.tools
        if self._forced.out_of or self._run.checkpoints.replays_turn() or not any(t.guessable for t in tools.values()):
            return None
        self._batch.guesses = Guesses(ctx, tools, ctx.runner.locks, tasks)
        self._attempt.saved_seconds = self._attempt.saved_seconds or 0.0
        lookahead = Lookahead(ctx.models, self._batch.guesses)
        tasks.start_soon(lookahead.run, call, tier)
        return lookahead

    async def _use_tools(self, reply: Completion) -> bool:
        """Run a reply's calls. Returns whether to take another turn."""
        attempt, session, calls = self._attempt, self._session, self._batch.issued
        self._forced.overran = self._forced.out_of is not None
        if self._forced.binding and reply.text.strip():
            with suppress(InvalidOutput):  # it stands as the answer unless a later one comes
                attempt.value, attempt.valid = self._parse(self._forced.answer_in(reply.text)), True
        if await self._batch.wait_at_gate():
            self._ctx.state.lead = attempt
        started = self._run.now()
        await self._batch.run()
        time_tools(self._run, attempt, calls, self._run.now() - started, self._model_seconds)
        attempt.messages += [*self._batch.close(), *session.review(calls)]
        self._forced.lift()
        if self._stint.wants_clean_start and self._stint.fresh_fork:
            session.background.stop_in_fork()
            self._stint.wants_clean_start = False
            self._ctx.fork = attempt.fork = await self._stint.fresh_fork()
        if name := recipient(calls):
            self._stint.passed_to = name
            await session.let_jobs_land()
            attempt.end("limit", f"It handed the conversation to {name}.")
            return False
        if trouble := self._trouble():
            attempt.stuck = attempt.outdone = True
            attempt.end("limit", trouble)
        return not trouble

    def _trouble(self) -> str | None:
        """Why the model should not go on, if it is stuck."""
        if (plea := self._stint.plea) is not None:
            return f"It asked for help. {plea}".strip()
        if self._session.stuck:
            return "It kept repeating tool calls that gave the same results."
        if self._stint.helper and self._session.failed_turns >= _BAD_TURNS:
            return f"Every call failed in its last {_BAD_TURNS} turns."
        return None

    async def _take_answer(self, reply: Completion) -> bool:
        """Read a reply as the answer. Returns whether to take another turn."""
        attempt = self._attempt
        attempt.text, attempt.valid = self._forced.answer_in(reply.text), False
        if reply.finish == "length":
            attempt.end("limit", "The answer was cut off at the model's token limit.")
            return False
        fault = None
        try:
            attempt.value, attempt.valid = self._parse(attempt.text), True
        except InvalidOutput as error:
            fault = error
        if sign := await self._forced.work_left(reply.text):
            if self._forced.binding:
                self._forced.end(sign)
            self._forced.lift()
            return not self._forced.binding
        if fault:
            return self._ask_again(fault)
        if landed := await self._session.wait_after_answer(self._model_seconds):
            attempt.messages += self._session.review(())
        return landed

    def _ask_again(self, fault: InvalidOutput) -> bool:
        attempt, reason = self._attempt, f"The output was not valid: {fault}"
        self._reasks += 1
        if self._reasks > self._run.limits.reasks:
            attempt.end("check_failed", reason)
            return False
        self._ctx.drop(attempt, reason)
        attempt.messages.append(Message("notice", prompt("reask", reason=fault)))
        return True

    def _parse(self, text: str) -> object:
        if (written := _WRITTEN_CALL.match(text)) and written[1] in self._session.tools:
            raise InvalidOutput("it is a tool call written as text, so nothing ran. Make a real tool call.")
        return self._ctx.output.parse(text)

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
