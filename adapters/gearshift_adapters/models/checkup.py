"""A trial of each model by itself, with no retry and no failover, so that every fault shows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import anyio

from gearshift import GearshiftError, Message, ModelError
from gearshift.backend import Reply, Request, ToolSpec
from gearshift.internal import TIERS, Endpoint, ModelPool, prompt
from gearshift_adapters.models.target import MissingKeyError, ProviderTarget

_TOKENS = 400
_FEWEST_CHARACTERS_PER_TOKEN = 3
_SHORTEST_TIMED_SECONDS = 0.005
_WEATHER = ToolSpec(
    "weather",
    "Current weather in a city.",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)


@dataclass(slots=True)
class Finding:
    """What was seen of one model. None means that it could not be told."""

    model: str
    tiers: list[str]
    key: Literal["accepted", "refused", "missing", "none"] | None = None
    first_token: float | None = None
    tokens_per_second: float | None = None
    tools: bool | None = None
    problem: str | None = None


@dataclass(frozen=True, slots=True)
class Checkup:
    ok: bool
    models: list[Finding]


async def check_up(pool: ModelPool, seconds: float) -> Checkup:
    """Two short calls to each model, one model at a time, each call within `seconds`. Closes the pool."""
    findings = []
    try:
        pool = await pool.load()
        for endpoint in dict.fromkeys(each for tier in TIERS for each in pool.own(tier)):
            finding = Finding(endpoint.model.id, [tier for tier in TIERS if endpoint in pool.own(tier)])
            findings.append(finding)
            try:
                await _examine(endpoint, finding, seconds)
            except GearshiftError as error:
                finding.problem = str(error)
                if isinstance(error, MissingKeyError):
                    finding.key = "missing"
                elif isinstance(error, ModelError) and error.fault == "auth":
                    finding.key = "refused"
    finally:
        await pool.aclose()
    return Checkup(not any(finding.problem for finding in findings), findings)


async def _examine(endpoint: Endpoint, finding: Finding, seconds: float) -> None:
    await endpoint.backend.warm(endpoint.model)
    started = anyio.current_time()
    reply = await _ask(endpoint, prompt("doctor_speed"), (), seconds)
    finding.key = "accepted" if ProviderTarget.of(endpoint.model).key else "none"
    if reply.first_at is None or reply.last_at is None:
        raise ModelError(f"{endpoint.model.id} sent an empty reply.", fault="incomplete")
    finding.first_token = reply.first_at - started
    # A provider's count includes hidden reasoning, which was written before the first token.
    tokens = min(reply.usage.output, reply.size / _FEWEST_CHARACTERS_PER_TOKEN) if reply.usage else reply.size / 4
    if (writing := reply.last_at - reply.first_at) >= _SHORTEST_TIMED_SECONDS:
        finding.tokens_per_second = tokens / writing
    try:
        reply = await _ask(endpoint, prompt("doctor_tools"), [_WEATHER], seconds)
    except ModelError as error:
        if error.fault != "bad_request":
            raise
        finding.tools = False
    else:
        finding.tools = any(call.name == _WEATHER.name and "city" in (call.arguments() or ()) for call in reply.calls)


async def _ask(endpoint: Endpoint, text: str, tools: Sequence[ToolSpec], seconds: float) -> Reply:
    reply, model = Reply(), endpoint.model
    request = Request(model=model, messages=[Message("user", text)], tools=tools, max_tokens=_TOKENS)
    with anyio.move_on_after(seconds):
        await endpoint.backend.stream(request, reply)
        return reply
    raise ModelError(f"{model.id} did not finish a reply in {seconds:g} s. Raise --seconds.", fault="timeout")
