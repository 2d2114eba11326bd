"""Replies in the form of OpenAI's chat completions."""

from __future__ import annotations

import time
from typing import Any

from pydantic_core import to_json

from gearshift import ToolCall
from gearshift_adapters.server.errors import ApiError
from gearshift_adapters.server.replies import TurnReply
from gearshift_adapters.server.requests import ChatRequest


class ChatWriter:
    """The `Writer` of `POST /v1/chat/completions`."""

    prefix = "chatcmpl-"

    def __init__(self, asked: ChatRequest, run_id: str) -> None:
        kind = "chat.completion.chunk" if asked.stream else "chat.completion"
        self._head = {"id": self.prefix + run_id, "object": kind, "created": int(time.time()), "model": asked.model}
        self._wants_usage = bool(asked.stream_options and asked.stream_options.include_usage)

    def whole(self, reply: TurnReply) -> bytes:
        message: dict[str, Any] = {"role": "assistant", "content": reply.text, "refusal": reply.refusal}
        if reply.calls or reply.refusal:
            message["content"] = reply.text or None
        if reply.calls:
            message["tool_calls"] = list(map(_call, reply.calls))
        choice = {"index": 0, "message": message, "finish_reason": reply.finish, "logprobs": None}
        rest = {"model": reply.model, "choices": [choice], "usage": _usage(reply), "gearshift": reply.account}
        return to_json(self._head | rest)

    def opening(self) -> bytes:
        return self._chunk({"role": "assistant", "content": ""})

    def text(self, delta: str) -> bytes:
        return self._chunk({"content": delta})

    def closing(self, reply: TurnReply) -> bytes:
        self._head["model"] = reply.model
        events = [self._chunk({"refusal": reply.refusal})] if reply.refusal else []
        events += (self._chunk({"tool_calls": [{"index": n, **_call(call)}]}) for n, call in enumerate(reply.calls))
        events.append(self._chunk({}, reply.finish, gearshift=reply.account))
        if self._wants_usage:
            events.append(b"data: %b\n\n" % to_json({**self._head, "choices": [], "usage": _usage(reply)}))
        return b"".join([*events, b"data: [DONE]\n\n"])

    def failure(self, error: ApiError) -> bytes:
        return b"data: %b\n\n" % to_json({"error": error.fields})

    def _chunk(self, delta: dict[str, Any], finish: str | None = None, **more: Any) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return b"data: %b\n\n" % to_json({**self._head, "choices": [choice], **more})


def _call(call: ToolCall) -> dict[str, Any]:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def _usage(reply: TurnReply) -> dict[str, Any]:
    usage = reply.usage
    return {
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
        "prompt_tokens_details": {"cached_tokens": usage.cached},
    }
