"""A turn's result as what a client is told, in neither API's form yet."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import quote

from pydantic_core import from_json

from gearshift import ModelError, Result, ToolCall
from gearshift.backend import Usage
from gearshift_adapters.server.errors import from_result

_WRITING = ("step", "draft", "refine")


@dataclass(frozen=True, slots=True)
class TurnReply:
    """A turn that a model answered, was cut off in, or declined."""

    finish: Literal["stop", "tool_calls", "length", "content_filter"]
    model: str
    usage: Usage
    """That of the call which wrote it, by which clients judge how full their context is."""
    account: dict[str, Any]
    """Its run, route, model, risk and cost. The cost is that of every call, the ones that lost too."""
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    refusal: str | None = None

    @classmethod
    def of(cls, result: Result[Any]) -> TurnReply:
        """Raises `ApiError` if there is none. One that was whole and waiting when the deadline passed is given."""
        finish: Any = result.trace.spans[0].attributes.get("finish")
        if finish is None or result.status not in ("ok", "limit", "deadline"):
            raise from_result(result)
        reply = result.messages[-1]
        text = _plain_json(reply.text, result.output) if isinstance(result.output, dict) else reply.text
        model = reply.model or ""
        return cls(finish, model, _usage(result, model), _account(result, model), text, reply.calls)

    @classmethod
    def declined(cls, result: Result[Any], error: ModelError) -> TurnReply:
        model = error.model or ""
        return cls("content_filter", model, _usage(result, model), _account(result, model), refusal=str(error))


def route_of(result: Result[Any]) -> str | None:
    decision = result.steps[0].decision if result.steps else None
    return str(decision.route) if decision else None


def as_headers(account: dict[str, Any]) -> dict[str, str]:
    return {
        f"x-gearshift-{name.replace('_', '-')}": _quoted(each) if isinstance(each, str) else f"{each:.8f}"
        for name, each in account.items()
        if each is not None
    }


def _quoted(name: str) -> str:
    """A name may hold anything, and so is percent-encoded where a header could not."""
    return quote(name, " /:,()[]=@#+")


def _account(result: Result[Any], model: str) -> dict[str, Any]:
    return {
        "run_id": result.run_id,
        "route": route_of(result),
        "model": model,
        "usd": result.cost.usd,
        "risk": result.risk,
    }


def _usage(result: Result[Any], model: str) -> Usage:
    calls = (span for span in reversed(result.trace.spans) if span.name == model and span.usage)
    writing = [span for span in calls if span.attributes["purpose"] in _WRITING]
    return (max(writing, key=lambda span: span.status == "ok").usage if writing else None) or Usage()


def _plain_json(written: str, value: Any) -> str:
    """What the model wrote, digit for digit, unless that had a fence or prose around it."""
    with suppress(ValueError):
        from_json(written)
        return written
    return json.dumps(value)
