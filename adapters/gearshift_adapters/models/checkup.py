"""A trial of each model, with no retry and no failover, so that every fault shows."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import anyio

from gearshift import GearshiftError, Message, ModelError, ToolCall
from gearshift.backend import Reply, Request, ToolSpec
from gearshift.internal import TIERS, Endpoint, InvalidOutput, ModelPool, output_type, prompt
from gearshift_adapters.models.history import Json
from gearshift_adapters.models.target import MissingKeyError, ProviderTarget
from gearshift_adapters.models.wire_log import wire_log

_TOKENS = 2_048
"""Room for reasoning before a short answer."""
_FEWEST_CHARACTERS_PER_TOKEN = 3
_SHORTEST_TIMED_SECONDS = 0.005
_WEATHER = ToolSpec(
    "weather",
    "Current weather in a city.",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)
_DEGREES = "17"


@dataclass(slots=True)
class Finding:
    """What was seen of one model. None means that it could not be told."""

    model: str
    tiers: list[str]
    key: Literal["accepted", "refused", "missing", "none"] | None = None
    first_token: float | None = None
    tokens_per_second: float | None = None
    tools: bool | None = None
    follow_up: bool | None = None
    """Whether it answered from the result of its own tool call."""
    typed_output: bool | None = None
    hand_over: bool | None = None
    """Whether it answered from the result of another model's tool call."""
    problem: str | None = None
    notices: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Checkup:
    """The findings on every model. It is `ok` if no call failed."""

    ok: bool
    models: list[Finding]


@dataclass(frozen=True, slots=True)
class Capital:
    city: str
    country: str


async def check_up(pool: ModelPool, seconds: float, calls: list[Json] | None = None) -> Checkup:
    """Up to five short calls to each model, one at a time, each within `seconds`. Closes the pool.

    Each call is added to `calls`, with what was sent and received.
    """
    trials: list[_ModelTrial] = []
    try:
        pool = await pool.load()
        for endpoint in dict.fromkeys(each for tier in TIERS for each in pool.own(tier)):
            finding = Finding(endpoint.model.id, [tier for tier in TIERS if endpoint in pool.own(tier)])
            trials.append(_ModelTrial(endpoint, finding, seconds, [] if calls is None else calls))
            await trials[-1].alone()
        able = [trial for trial in trials if trial.mid_loop]
        if len(able) > 1:
            for giver, taker in zip([able[-1], *able], able, strict=False):
                await taker.take_over(giver)
    finally:
        await pool.aclose()
    findings = [trial.finding for trial in trials]
    return Checkup(not any(finding.problem for finding in findings), findings)


@dataclass(slots=True)
class _ModelTrial:
    """The calls to one model."""

    endpoint: Endpoint
    finding: Finding
    seconds: float
    calls: list[Json]
    mid_loop: Sequence[Message] = ()
    """The history once its tool call has been answered."""

    async def alone(self) -> None:
        finding = self.finding
        if not await self._passes("", self._speed()):
            return
        finding.tools = await self._passes("Tool call: ", self._tool_call())
        if finding.tools:
            finding.follow_up = await self._passes("Follow-up: ", self._goes_on("follow-up", self.mid_loop))
        finding.typed_output = await self._passes("Typed output: ", self._typed_output())

    async def take_over(self, other: _ModelTrial) -> None:
        label = f"Hand-over from {other.finding.model}: "
        self.finding.hand_over = await self._passes(label, self._goes_on("hand-over", other.mid_loop))

    async def _passes(self, label: str, test: Awaitable[bool]) -> bool:
        """A call that fails is a problem. A reply that misses the point is only a no."""
        finding = self.finding
        try:
            return await test
        except GearshiftError as error:
            finding.problem = f"{finding.problem or ''} {label}{error}".strip()
            if isinstance(error, MissingKeyError):
                finding.key = "missing"
            elif isinstance(error, ModelError) and error.fault == "auth":
                finding.key = "refused"
            return False

    async def _speed(self) -> bool:
        finding, model = self.finding, self.endpoint.model
        await self.endpoint.warm()
        started = anyio.current_time()
        reply = await self._ask("speed", messages=[Message("user", prompt("doctor_speed"))])
        finding.key = "accepted" if ProviderTarget.of(model).key else "none"
        if reply.first_at is None or reply.last_at is None:
            raise ModelError(f"{model.id} sent an empty reply.", fault="incomplete")
        finding.first_token = reply.first_at - started
        # A provider's count includes hidden reasoning, which was written before the first token.
        tokens = min(reply.usage.output, reply.size / _FEWEST_CHARACTERS_PER_TOKEN) if reply.usage else reply.size / 4
        if (writing := reply.last_at - reply.first_at) >= _SHORTEST_TIMED_SECONDS:
            finding.tokens_per_second = tokens / writing
        return True

    async def _tool_call(self) -> bool:
        question = Message("user", prompt("doctor_tools"))
        try:
            reply = await self._ask("tool call", messages=[question], tools=[_WEATHER])
        except ModelError as error:
            if error.fault != "bad_request":
                raise
            self.finding.notices.append(f"Tool call: {error}")
            return False
        if not any(call.name == _WEATHER.name and "city" in (call.arguments() or ()) for call in reply.calls):
            return False
        calls = tuple(
            ToolCall(
                f"call_{n}", call.name, json.dumps(call.arguments() or {}), {**call.opaque, "id": call.provider_id}
            )
            for n, call in enumerate(reply.calls)
        )
        said = Message("assistant", reply.text, calls=calls, model=self.endpoint.model.id, opaque=reply.opaque)
        results = (Message("tool", f"{_DEGREES} °C and dry", call_id=call.id) for call in calls)
        self.mid_loop = [question, said, *results, Message("notice", prompt("doctor_follow_up"))]
        return True

    async def _goes_on(self, name: str, history: Sequence[Message]) -> bool:
        return _DEGREES in (await self._ask(name, messages=history, tools=[_WEATHER])).text

    async def _typed_output(self) -> bool:
        """Beside tools if it has them, since some providers refuse the two together."""
        wanted = output_type(Capital)
        reply = await self._ask(
            "typed output",
            system=prompt("output_schema", schema=json.dumps(wanted.schema)),
            messages=[Message("user", prompt("doctor_typed"))],
            tools=[_WEATHER] if self.finding.tools else [],
            schema=wanted.schema,
        )
        try:
            wanted.parse(reply.text)
        except InvalidOutput:
            return False
        return True

    async def _ask(self, name: str, **request: Any) -> Reply:
        reply, model = Reply(), self.endpoint.model
        with wire_log() as requests:
            call: Json = {"model": model.id, "trial": name, "requests": requests}
            self.calls.append(call)
            try:
                with anyio.move_on_after(self.seconds):
                    await self.endpoint.backend.stream(Request(model=model, max_tokens=_TOKENS, **request), reply)
                    return reply
                late = f"{model.id} did not finish a reply in {self.seconds:g} s. Raise --seconds."
                raise ModelError(late, fault="timeout")
            except ModelError as error:
                call["error"] = {"fault": error.fault, "status": error.status, "message": str(error)}
                raise
            finally:
                self.finding.notices += reply.notices.values()
