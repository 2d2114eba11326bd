"""One request to one model: admitted, streamed, judged whole, costed and learned from."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import anyio

from gearshift.errors import KEY_FAULTS, Fault, GearshiftError, ModelError
from gearshift.inference.stopping import StoppingReply
from gearshift.models.call import Completion, ModelCall
from gearshift.models.endpoints import Endpoint, Needs
from gearshift.models.health import Target
from gearshift.models.rate_limits import Permit
from gearshift.models.spending import CutShort, OverBudget, Reservation
from gearshift.prompts import clip
from gearshift.telemetry.spans import Span, Usage, current_step
from gearshift.types.backend import Request
from gearshift.types.reply import Reply

if TYPE_CHECKING:
    from gearshift.inference.client import ModelClient

USUAL_REPLY_TOKENS = 500
_CHARACTERS_PER_TOKEN = 4
_MODEST_TOKEN_LIMIT = 2_048
_REASON_CHARACTERS = 500
_SHORTEST_KEY = 4
_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")


class InFlightRequest:
    """One request to one endpoint. Once admitted it holds money and a permit, which `stream` gives back."""

    def __init__(self, client: ModelClient, target: Target, call: ModelCall, needs: Needs, cut_at: int = 0) -> None:
        """`cut_at` is the limit that the `usd` budget set on an earlier reply to the call, which was too low."""
        self.target = target
        self.health = client.health[target]
        self.marks: dict[str, object] = {}
        """Attributes for its span."""
        self.started = client.run.now()
        self.reply: Reply | None = None
        self.outrun = False
        """It was still silent, past what is usual for it, when a later request began to answer."""
        self._client = client
        self._run = client.run
        self._call = call
        self._needs = needs
        self._cut_at = cut_at
        self._key = client.keys.get(target.endpoint)
        self._limiter = client.limiters.of(target.endpoint)
        self._most_tokens = _most_tokens(target.endpoint, call)
        self._permit = Permit(target.endpoint, needs.tokens + int(min(self._most_tokens, USUAL_REPLY_TOKENS)))
        self._reservation: Reservation
        self._scope: anyio.CancelScope | None = None
        self._closed = False
        self._timeout: str | None = None

    def try_admit(self) -> bool:
        """Admit it only if that takes no waiting."""
        try:
            return self._reserve() and (self._limiter.try_enter(self._permit) or self._refund())
        except OverBudget:
            return False

    async def admit(self) -> bool:
        """Wait for the endpoint's cool-down, for money and for a place. False means that it is cooling down again."""
        run, cool_down, model = self._run, self.health.cool_down, self.target.endpoint.model.id
        turn = cool_down.take_turn(run.deadline)
        if turn > run.now():
            with run.span("wait", "backoff", model=model):
                await anyio.sleep_until(turn)
        if not self._reserve():
            with run.span("wait", "money", model=model):
                while not self._reserve():
                    await self._client.spend.settlement()
        if not self._limiter.try_enter(self._permit):
            try:
                with run.span("wait", "queue", model=model):
                    await self._limiter.wait(self._permit, self._client.priority, run.deadline)
            except BaseException:
                self._refund()
                raise
        if cool_down.until > max(run.now(), turn):
            self._limiter.leave(self._permit, None)
            return self._refund()
        return True

    def close(self, timeout: str | None = None) -> None:
        """Hang up. With `timeout`, which says what took too long, the request has failed."""
        if not self._closed:
            self._closed, self._timeout = True, timeout
            if self._scope:
                self._scope.cancel()

    async def stream(self, on_start: Callable[[], bool]) -> Completion | None:
        """None means that it was closed. `on_start` is asked, at the first content, if it may be heard."""
        run, endpoint, span = self._run, self.target.endpoint, None
        request = self._request()
        paid_for = math.inf if self._reservation.tokens is None else self._reservation.tokens * _CHARACTERS_PER_TOKEN
        listener, limit = self._call._listener, int(min(run.limits.reply, paid_for))
        stops = request.settings and request.settings.stop
        reply = self.reply = (partial(StoppingReply, stops) if stops else Reply)(
            limit=limit,
            on_start=on_start,
            on_text=listener.text,
            on_calling=self._call._on_tool_call,
            on_call=listener.call,
        )
        try:
            for account in self._client.spend.accounts:
                await account.secure()
            await anyio.lowlevel.checkpoint_if_cancelled()
            if self._closed:
                return None
            self.started = run.now()
            with run.span("model", endpoint.model.id, tier=self._call.tier, purpose=self._call.purpose) as span:
                usage = await self._observe(request, reply, span, paid_for)
            if span.status == "cancelled":
                return None
            budget_set_limit = request.max_tokens != self._call.max_tokens
            if reply.finished == "length" and (budget_set_limit or reply.size > paid_for):
                raise CutShort(self._reservation.tokens or 0)
            return Completion(reply.text, reply.calls, reply.finished or "stop", usage, reply.opaque, endpoint)
        finally:
            reply._detach()
            self._limiter.leave(self._permit, span.usage.input + span.usage.output if span and span.usage else None)
            self._client.spend.settle(self._reservation, span)
            if span and not self._is_keys_fault(span):
                self._client.stats.observe_call(endpoint, request, span, self._needs.history)

    async def _observe(self, request: Request, reply: Reply, span: Span, paid_for: float) -> Usage:
        """Receive the reply. However that ends, tell the span and the breaker."""
        breaker = self.health.breaker
        number, failed = breaker.begin(self.started), False
        try:
            with self._run.new_scope() as self._scope:
                await self._receive(request, reply, paid_for)
            if not self._scope.cancelled_caught:
                breaker.succeed()
            elif self._timeout:
                raise ModelError(self._timeout, fault="timeout")
            else:
                span.status = "cancelled"
        except ModelError as error:
            span.attributes["fault"] = error.fault
            failed = (error.retryable or error.fault in KEY_FAULTS) and not self._is_keys_fault(span)
            cause = None if self._key else error.__cause__  # a logged traceback would repeat its words
            raise _named(error, self.target.endpoint, self._key) from cause
        finally:
            if failed or self.outrun:
                breaker.fail(number, self._run.now())
            usage = self._account(span, reply)
        return usage

    def _is_keys_fault(self, span: Span) -> bool:
        """Whether it failed in a way that tells of the run's own key, and nothing of the model that others share."""
        return self._key is not None and span.attributes.get("fault") in KEY_FAULTS

    async def _receive(self, request: Request, reply: Reply, paid_for: float) -> None:
        backend, stopping = self.target.endpoint.backend, isinstance(reply, StoppingReply)
        try:
            await (
                reply.receive(backend, request) if isinstance(reply, StoppingReply) else backend.stream(request, reply)
            )
        except ModelError as error:
            if self._refused_our_limit(request, error):
                self.health.safe_tokens = _MODEST_TOKEN_LIMIT
                raise ModelError(str(error), status=error.status) from None  # the next try is without it
            if error.fault != "too_long" or reply.size <= paid_for:
                raise
            reply.finish("length")  # the server did not keep to the token limit
        except (GearshiftError, AssertionError):  # an assertion is a test double's complaint
            raise
        except Exception as error:
            fault: Fault = "connection" if isinstance(error, OSError) else "bad_request"
            raise ModelError(f"its backend raised {type(error).__name__}: {error}", fault=fault) from error
        finally:
            for kind, text in reply.notices.items():
                self._run.notice(kind, text)
            if reply.listener_error:
                raise reply.listener_error from reply.listener_error.__cause__
        if reply.finished is None:
            raise ModelError("the stream ended before the reply did", fault="incomplete")
        if reply.finished == "refused":
            reason = f": {clip(reply.refusal.strip(), _REASON_CHARACTERS)}" if reply.refusal.strip() else ""
            raise ModelError(f"it declined to answer{reason}", fault="refused")
        if reply.finished == "stop" and not (reply.calls or reply.text or stopping):
            raise ModelError("the reply was empty", fault="incomplete")

    def _refused_our_limit(self, request: Request, error: ModelError) -> bool:
        """Whether the provider may have objected to a token limit that only the `usd` budget called for."""
        guessed = self._most_tokens == math.inf and (request.max_tokens or 0) > _MODEST_TOKEN_LIMIT
        return guessed and error.fault in ("bad_request", "window") and "token" in str(error)

    def _request(self) -> Request:
        call, (endpoint, lane) = self._call, self.target
        max_tokens, paid_for = call.max_tokens, self._reservation.tokens
        # Where a high limit would use up the rate limit, the reply is cut on our side alone.
        if paid_for is not None and not (endpoint.profile.reserves_output and paid_for > _MODEST_TOKEN_LIMIT):
            room = (endpoint.profile.window or math.inf) - 1.25 * self._needs.tokens
            if self._most_tokens < math.inf or paid_for <= min(room, self.health.safe_tokens):
                max_tokens = paid_for
        return Request(
            model=endpoint.model,
            messages=tuple(call.messages),
            system=call.system,
            tools=call.tools,
            schema=call.schema,
            max_tokens=max_tokens,
            lane=lane,
            purpose=call.purpose,
            step_id=current_step(),
            settings=call.settings,
            api_key=self._key,
        )

    def _reserve(self) -> bool:
        call, endpoint, spend = self._call, self.target.endpoint, self._client.spend
        state = call._scope and call._scope.state
        fan_out, among = (state.step.id, state.item.among) if state and state.item else (None, 1)
        price, kind = endpoint.price(self.target.lane), (endpoint, call.purpose, fan_out)
        if reservation := spend.reserve(price, self._needs.tokens, self._most_tokens, kind, self._cut_at, among):
            self._reservation = reservation
        return reservation is not None

    def _refund(self) -> bool:
        self._client.spend.settle(self._reservation, None)
        return False

    def _account(self, span: Span, reply: Reply) -> Usage:
        """Put the request's tokens and cost on its span. One that was turned away before any content is free."""
        free = span.attributes.get("fault", "timeout") != "timeout" and not reply.size
        written = math.ceil(reply.size / _CHARACTERS_PER_TOKEN)
        usage = reply.usage or (Usage() if free else Usage(input=self._needs.tokens, output=written, estimated=True))
        if (reply.finished is None or usage.estimated) and usage.output < written:  # a count from early in the stream
            usage = replace(usage, output=written, usd=None, estimated=True)
        lane = reply.lane or self.target.lane
        price = self.target.endpoint.price(lane)
        finish = "tool_call" if reply.finished == "stop" and reply.calls else reply.finished
        span.attributes.update(self.marks, lane=lane, finish=finish)
        span.first_token = None if reply.first_at is None else reply.first_at - self.started
        span.usage = usage
        span.usd = usage.usd if usage.usd is not None else price.of(usage) if price else 0.0 if free else None
        return usage


def _most_tokens(endpoint: Endpoint, call: ModelCall) -> float:
    """The longest reply that the request could get if money were no object."""
    stated = (call.max_tokens, endpoint.profile.max_output, *map(endpoint.model.params.get, _TOKEN_LIMITS))
    return min((tokens for tokens in stated if isinstance(tokens, int) and tokens > 0), default=math.inf)


def _named(error: ModelError, endpoint: Endpoint, key: str | None) -> ModelError:
    """The error as one sentence that names the model, and does not quote the run's key."""
    text = str(error) if endpoint.model.id in str(error) else f"{endpoint.model.id} failed: {error}"
    if key and len(key) >= _SHORTEST_KEY:
        text = text.replace(key, "[hidden]")
    return ModelError(
        text if text.endswith((".", "?", "!")) else f"{text}.",
        fault=error.fault,
        model=endpoint.model.id,
        status=error.status,
        retry_after=error.retry_after,
    )
