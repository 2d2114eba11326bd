"""Replies in the form of OpenAI's Responses API."""

from __future__ import annotations

import time
from collections.abc import Iterator
from itertools import count
from typing import Any

from pydantic_core import to_json

from gearshift import ToolCall
from gearshift_adapters.server.errors import ApiError
from gearshift_adapters.server.replies import TurnReply
from gearshift_adapters.server.requests import ChatRequest

Json = dict[str, Any]


class ResponsesWriter:
    """The `Writer` of `POST /v1/responses`. A reply is at most one message, and then its calls."""

    prefix = "resp_"

    def __init__(self, asked: ChatRequest, run_id: str) -> None:
        self._head = {
            "id": self.prefix + run_id,
            "object": "response",
            "created_at": int(time.time()),
            "model": asked.model,
            "status": "in_progress",
            "output": [],
            "error": None,
            "incomplete_details": None,
            "parallel_tool_calls": asked.parallel_tool_calls is not False,
            "tool_choice": asked.tool_choice if isinstance(asked.tool_choice, str) else "auto",
            "tools": [{"type": "function", **each["function"]} for each in asked.tools or ()],
            "store": False,
        }
        self._message = {"id": f"msg_{run_id}", "type": "message", "role": "assistant"}
        self._place = {"item_id": self._message["id"], "output_index": 0, "content_index": 0}
        self._said: list[str] = []
        self._numbers = count()

    def whole(self, reply: TurnReply) -> bytes:
        return to_json(self._response(reply, reply.text))

    def opening(self) -> bytes:
        return self._event("response.created", response=self._head) + self._event(
            "response.in_progress", response=self._head
        )

    def text(self, delta: str) -> bytes:
        before = b"" if self._said else self._message_added() + self._part_event("added", _text(""), 0)
        self._said.append(delta)
        return before + self._event("response.output_text.delta", **self._place, delta=delta, logprobs=[])

    def closing(self, reply: TurnReply) -> bytes:
        response = self._response(reply, "".join(self._said))
        events: list[bytes] = []
        for index, item in enumerate(response["output"]):
            events += self._message_events(item) if item["type"] == "message" else self._call_events(item, index)
            events.append(self._event("response.output_item.done", output_index=index, item=item))
        return b"".join([*events, self._event(f"response.{response['status']}", response=response)])

    def failure(self, error: ApiError) -> bytes:
        """The flat fields are the documented ones. The official clients raise on `error`."""
        return self._event("error", code=error.code, message=str(error), param=error.param, error=error.fields)

    def _response(self, reply: TurnReply, text: str) -> Json:
        cut = "max_output_tokens" if reply.finish == "length" else "content_filter" if text and reply.refusal else None
        status, usage = "incomplete" if cut else "completed", reply.usage
        parts = [_text(text)] * bool(text) + [{"type": "refusal", "refusal": reply.refusal}] * bool(reply.refusal)
        messages = [{**self._message, "status": status, "content": parts}] if parts else []
        return self._head | {
            "model": reply.model,
            "status": status,
            "incomplete_details": {"reason": cut} if cut else None,
            "output": [*messages, *map(_call, reply.calls)],
            "usage": {
                "input_tokens": usage.input,
                "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": usage.cache_written},
                "output_tokens": usage.output,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": usage.input + usage.output,
            },
            "gearshift": reply.account,
        }

    def _message_events(self, item: Json) -> Iterator[bytes]:
        if not self._said:
            yield self._message_added()
        for index, part in enumerate(item["content"]):
            if "text" in part:
                yield self._event("response.output_text.done", **self._place, text=part["text"], logprobs=[])
            else:
                yield self._part_event("added", part, index)
            yield self._part_event("done", part, index)

    def _call_events(self, item: Json, index: int) -> Iterator[bytes]:
        place, begun = {"item_id": item["id"], "output_index": index}, {"arguments": "", "status": "in_progress"}
        yield self._event("response.output_item.added", output_index=index, item=item | begun)
        yield self._event("response.function_call_arguments.delta", **place, delta=item["arguments"])
        yield self._event(
            "response.function_call_arguments.done", **place, name=item["name"], arguments=item["arguments"]
        )

    def _message_added(self) -> bytes:
        item = {**self._message, "status": "in_progress", "content": []}
        return self._event("response.output_item.added", output_index=0, item=item)

    def _part_event(self, stage: str, part: Json, index: int) -> bytes:
        return self._event(f"response.content_part.{stage}", **self._place | {"content_index": index}, part=part)

    def _event(self, kind: str, **fields: Any) -> bytes:
        data = to_json({"type": kind, "sequence_number": next(self._numbers), **fields})
        return b"event: %b\ndata: %b\n\n" % (kind.encode(), data)


def _text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _call(call: ToolCall) -> Json:
    item = {"id": f"fc_{call.id.removeprefix('call_')}", "type": "function_call", "status": "completed"}
    return {**item, "call_id": call.id, "name": call.name, "arguments": call.arguments}
