"""One request to one model: admitted, streamed, judged whole, costed and learned from."""

from __future__ import annotations

from typing import TYPE_CHECKING

import anyio

from gearshift.errors import Fault, GearshiftError, ModelError
from gearshift.inference.backend import Request, Usage
from gearshift.inference.call import Call, Completion
from gearshift.inference.reply import Reply
from gearshift.inference.roster import Endpoint, Needs
from gearshift.telemetry.spans import Span, current_step

if TYPE_CHECKING:
    from gearshift.run import Run


async def exchange(run: Run, endpoint: Endpoint, call: Call, needs: Needs) -> Completion:
    gate = run.gates.of(endpoint)
    if not gate.try_enter():
        with run.span("wait", "queue", model=endpoint.model.id):
            await gate.wait(run.deadline)
    try:
        run.wallet.afford(endpoint.price(), needs.tokens)
        return await _stream(run, endpoint, call, needs)
    finally:
        gate.leave()


async def _stream(run: Run, endpoint: Endpoint, call: Call, needs: Needs) -> Completion:
    request = Request(
        model=endpoint.model,
        messages=tuple(call.messages),
        system=call.system,
        tools=call.tools,
        schema=call.schema,
        max_tokens=call.max_tokens,
        lane=endpoint.lane,
        purpose=call.purpose,
        step_id=current_step(),
    )
    reply = Reply(limit=run.limits.reply, on_text=call.listener.text, on_call=call.listener.call)
    await anyio.lowlevel.checkpoint_if_cancelled()
    started = run.now()
    try:
        with run.span("model", endpoint.model.id, tier=call.tier, purpose=call.purpose) as span:
            try:
                await _receive(endpoint, request, reply)
            except ModelError as error:
                span.attributes["fault"] = error.fault
                raise _named(error, endpoint) from error.__cause__
            finally:
                span.first_token = None if reply.first_at is None else reply.first_at - started
                usage = _account(run, endpoint, span, reply, needs)
    finally:
        run.experience.observe_call(endpoint, request, span)
    return Completion(endpoint, reply, reply.text, usage.output)


async def _receive(endpoint: Endpoint, request: Request, reply: Reply) -> None:
    try:
        await endpoint.backend.stream(request, reply)
    except (GearshiftError, AssertionError):  # an assertion is a test double's complaint
        raise
    except Exception as error:
        fault: Fault = "connection" if isinstance(error, OSError) else "bad_request"
        raise ModelError(f"its backend raised {type(error).__name__}: {error}", fault=fault) from error
    if reply.finished is None:
        raise ModelError("the stream ended before the reply did", fault="incomplete")
    if reply.finished == "refused":
        raise ModelError("it declined to answer", fault="refused")
    if reply.finished == "stop" and not reply.calls and not reply.text:
        raise ModelError("the reply was empty", fault="incomplete")


def _named(error: ModelError, endpoint: Endpoint) -> ModelError:
    """The error as one sentence that names the model."""
    text = str(error) if endpoint.model.id in str(error) else f"{endpoint.model.id} failed: {error}"
    return ModelError(
        text if text.endswith((".", "?", "!")) else f"{text}.",
        fault=error.fault,
        model=endpoint.model.id,
        status=error.status,
        retry_after=error.retry_after,
    )


def _account(run: Run, endpoint: Endpoint, span: Span, reply: Reply, needs: Needs) -> Usage:
    """Put the call's tokens and cost on its span. A request that failed before any content is taken to be free."""
    refused = "fault" in span.attributes and not reply.size
    usage = reply.usage or (
        Usage() if refused else Usage(input=needs.tokens, output=(reply.size + 3) // 4, estimated=True)
    )
    price = endpoint.price(reply.lane)
    span.usage = usage
    span.usd = usage.usd if usage.usd is not None else price.of(usage) if price else 0.0 if refused else None
    run.wallet.spend(span.usd or 0.0)
    return usage
