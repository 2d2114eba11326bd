"""One model's attempt at a single turn, whose tool calls go back to the caller and are not run."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import replace
from os import urandom

from pydantic_core import from_json

from gearshift._util.validation import unknown
from gearshift.errors import ConfigError, ModelError
from gearshift.models.call import Completion, Listener, ModelCall
from gearshift.models.spending import OverBudget
from gearshift.prompts import paragraphs, prompt
from gearshift.runtime.step import Attempt
from gearshift.runtime.turn import AUTHOR, TurnTerms
from gearshift.strategies.context import StepContext
from gearshift.strategies.text_stream import TextStream
from gearshift.types.messages import Message, ToolCall
from gearshift.types.output import TEXT, InvalidOutput
from gearshift.types.reply import CallDraft
from gearshift.types.routes import Single


class SingleTurn(Listener):
    """An attempt whose value is an answer or a list of tool calls, so that routes weigh and compare either alike."""

    def __init__(self, route: Single, ctx: StepContext, terms: TurnTerms) -> None:
        self._ctx = ctx
        self._route = route
        self._terms = terms
        self._choice = terms.settings.tool_choice if terms.settings else None
        self._must_call = self._choice not in (None, "auto", "none")
        self._sample = len(ctx.state.attempts)
        self._prefer = ctx.models.serving(route) or terms.author(
            each for each in ctx.models.pool.own(route.tier) if each in ctx.models.allowed
        )
        self._attempt = Attempt(
            number=next(ctx.run.draft_numbers), tier=route.tier, purpose=ctx.purpose, messages=list(ctx.messages)
        )
        self._text: TextStream
        self._said = ""
        """What the caller was given of a reply that was then refused. It stands, so the next is not streamed."""

    async def run(self) -> Attempt:
        ctx, attempt = self._ctx, self._attempt
        with ctx.run.span("attempt", attempt.tier, purpose=ctx.purpose) as span:
            ctx.begin_attempt(attempt, span)
            try:
                await self._answer()
            except ModelError as error:
                attempt.error = error
                attempt.end("failed", str(error))
            except OverBudget as error:
                attempt.final = True
                attempt.end("limit", str(error))
            finally:
                ctx.end_attempt(attempt, span, ctx.system(attempt.tier))
        return attempt

    async def _answer(self) -> None:
        ctx, attempt = self._ctx, self._attempt
        while True:
            if (reply := await self._ask_model()).finish == "length":
                return self._cut_off()
            try:
                attempt.value, attempt.valid = self._read(reply), True
                return await ctx.check_answer(attempt)
            except InvalidOutput as fault:
                self._refuse(prompt("reask", reason=fault))
                reason = f"The output was not valid: {fault}"
            if attempt.turns > ctx.run.limits.reasks:
                attempt.end("check_failed", reason)
                return None
            ctx.drop(attempt, reason)

    async def _ask_model(self) -> Completion:
        ctx, attempt, draft = self._ctx, self._attempt, self._ctx.gate.draft
        tools = [each.spec for each in self._terms.tools.values()]
        limits = self._terms.max_tokens, None if draft and draft.chosen.is_set() else ctx.max_tokens
        attempt.turns += 1
        self._text = TextStream(ctx, attempt, has_tools=False, live=ctx.live and not (self._must_call or self._said))
        reply = await ctx.models.complete(
            ModelCall(
                tier=self._route.tier,
                messages=attempt.messages,
                system=ctx.system(self._route.tier),
                tools=tools,
                schema=ctx.output.schema,
                max_tokens=min(filter(None, limits), default=None),
                settings=self._terms.settings,
                purpose=ctx.purpose,
                lane=self._route.lane,
                _scope=ctx,
                _listener=self,
                sample=self._sample,
                _prefer=self._prefer,
                _due=ctx.due,
                _backed=ctx.backed,
            )
        )
        self._text.finish(answered=True)
        if reply.finish == "length":
            reply = replace(reply, calls=())
        elif self._terms.settings and self._terms.settings.parallel_tool_calls is False:
            reply = replace(reply, calls=reply.calls[:1])
        if self._said:  # calls need no second preamble
            attempt.final, attempt.spoken = True, bool(reply.calls) or reply.text.strip() == self._said.strip()
        self._said = self._said or self._text.said
        if reply.calls and reply._endpoint:
            reply = replace(reply, opaque={**reply.opaque, AUTHOR: reply._endpoint.name})
        self._prefer = reply._endpoint if reply._origin == "model" else self._prefer
        attempt.add_reply(reply, calls := tuple(map(_as_call, reply.calls)))
        attempt.text = paragraphs(reply.text, *(f"It proposes to call {c.name}({c.arguments})." for c in calls))
        return reply

    def _cut_off(self) -> None:
        """End with a reply that was cut off. At the caller's own limit it stands, as no model would have more room."""
        ctx, attempt, most = self._ctx, self._attempt, self._terms.max_tokens
        attempt.cut = True
        if most and not ctx.check and most <= (ctx.max_tokens or most):
            attempt.mixed = True
            attempt.end("ok")
        else:
            attempt.end("limit", "The answer was cut off at the model's token limit.")

    def _read(self, reply: Completion) -> object:
        if reply.calls:
            return [self._vet(each) for each in reply.calls]
        if self._must_call:
            raise InvalidOutput(f"it must be a call of {getattr(self._choice, 'name', 'a tool')}.")
        if self._ctx.output is TEXT and self._terms.settings and self._terms.settings.stop:
            return reply.text  # which is empty if it began with a stop sequence
        return self._ctx.output.parse(reply.text)

    def _vet(self, call: CallDraft) -> ToolCall:
        """The call in the form in which it is compared with another draft's."""
        if self._choice == "none":
            raise InvalidOutput("no tool may be called now.")
        allowed = [self._choice.name] if self._choice and not isinstance(self._choice, str) else self._terms.tools
        if call.name not in allowed:
            raise InvalidOutput(unknown("tool", call.name, allowed))
        if (arguments := call.arguments()) is None:
            raise InvalidOutput(f"the arguments of {call.name} are not one whole JSON object.")
        try:
            self._terms.tools[call.name].signature.validate(arguments)
        except ConfigError:
            raise
        except Exception as error:  # a validator of the user's may raise anything
            raise InvalidOutput(f"in the call of {call.name}: {error}") from None
        return ToolCall("", call.name, json.dumps(arguments, sort_keys=True))

    def _refuse(self, notice: str) -> None:
        messages = self._attempt.messages
        messages += [Message("tool", "Not run.", call_id=call.id, is_error=True) for call in messages[-1].calls]
        messages.append(Message("notice", notice))

    # The model's reply arrives through these while it streams.

    def text(self, delta: str) -> None:
        self._text.add(delta)

    def said(self) -> str:
        return self._text.said

    def failed(self) -> str:
        return self._text.fail()


def _as_call(draft: CallDraft) -> ToolCall:
    """A call for the caller, with an id that cannot be guessed, and plain JSON arguments digit for digit."""
    opaque = draft.opaque | {"id": draft.provider_id} if draft.provider_id else draft.opaque
    id, written = f"call_{urandom(12).hex()}", "".join(draft.fragments)
    with suppress(ValueError, TypeError):
        if isinstance(from_json(written, allow_inf_nan=False), dict):
            return ToolCall(id, draft.name, written, opaque)
    return ToolCall(id, draft.name, json.dumps(draft.arguments() or {}), opaque)
