"""The events of Anthropic's Messages API, read into a `Reply`."""

from __future__ import annotations

import json
from collections.abc import Mapping

from gearshift.backend import Reply, Usage
from gearshift.internal import Finish
from gearshift_adapters.models.failures import failure, stream_failure
from gearshift_adapters.models.history import Json
from gearshift_adapters.models.messages_request import BLOCK_ORDER
from gearshift_adapters.models.stream_reader import StreamReader, token_count
from gearshift_adapters.models.target import ProviderTarget

_FINISHES: Mapping[str, Finish] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "compaction": "length",
    "server_timeout": "length",
    "refusal": "refused",
}


class MessagesReader(StreamReader):
    """The reader of a Messages stream. Blocks of a kind that we did not ask for are passed over."""

    def __init__(self, reply: Reply, target: ProviderTarget) -> None:
        super().__init__(reply, target)
        self._counts: Json = {}
        self._thoughts: dict[int, Json] = {}
        self._calls: set[int] = set()
        self._order: list[str | int] = []
        self._text_from: int | None = None
        """How long the answer was when the open text block began."""

    def read(self, event: Json) -> bool | None:
        kind = event.get("type")
        if kind == "content_block_delta":
            delta = event["delta"]
            if "text" in delta:
                self._text.add(delta["text"])
            else:
                self._read_delta(event["index"], delta)
        elif kind == "content_block_start":
            self._begin(event["index"], event["content_block"])
        elif kind == "message_start":
            self._read_usage(event["message"].get("usage"))
        elif kind == "message_delta":
            self._read_stop(event["delta"])
            self._read_usage(event.get("usage"))
        elif error := event.get("error"):
            raise stream_failure(self._target, error)
        return kind == "message_stop"

    def read_whole(self, body: Json) -> None:
        self.read(body)
        for index, block in enumerate(body["content"]):
            self._begin(index, block)
        self._read_stop(body)
        self._read_usage(body.get("usage"))

    def _begin(self, index: int, block: Json) -> None:
        reply, kind = self._reply, block["type"]
        if self._text_from is not None:
            self._order.append(len(reply.text) - self._text_from)
            self._text_from = None
        if index - 1 in self._calls and not reply.calls[-1].fragments:  # it was not cut, so it has no arguments
            reply.add_call(index=index - 1, arguments="{}")
        if kind == "text":
            self._text_from = len(reply.text)
            self._text.add(block.get("text") or "")
        elif kind == "tool_use":
            self._calls.add(index)
            self._order.append(kind)
            arguments = json.dumps(block["input"]) if block.get("input") else None
            reply.add_call(index=index, id=block["id"], name=block["name"], arguments=arguments)
        elif kind in ("thinking", "redacted_thinking"):
            if len(self._order) > len(self._thoughts):
                reply.opaque[BLOCK_ORDER] = self._order
            self._order.append("thinking")
            self._thoughts[index] = dict(block)
            reply.add_reasoning(block.get("thinking") or "")

    def _read_delta(self, index: int, delta: Json) -> None:
        if index in self._calls:
            self._reply.add_call(index=index, arguments=delta.get("partial_json"))
        elif thought := self._thoughts.get(index):
            for name in delta.keys() & {"thinking", "signature"}:
                thought[name] = (thought.get(name) or "") + delta[name]
            self._reply.add_reasoning(delta.get("thinking") or "")

    def _read_stop(self, stop: Json) -> None:
        if not (reason := stop.get("stop_reason")):
            return
        if reason == "schema_enforcement_failed":  # Anthropic says to discard the reply and not run its calls
            raise failure(self._target, "incomplete", "sent a reply that does not fit its schema", reason)
        if reason == "refusal":
            self._read_refusal((stop.get("stop_details") or {}).get("explanation") or "")
        self.finish = _FINISHES.get(reason, "stop")
        # Thinking that was cut short has no signature, and would be refused.
        thoughts = [each for each in self._thoughts.values() if self.finish == "stop" or each.get("signature") != ""]
        if thoughts:
            self._reply.opaque["thinking_blocks"] = thoughts

    def _read_usage(self, usage: Json | None) -> None:
        """Running totals, of which a later event may repeat only some. The input leaves out what was cached."""
        if not usage:
            return
        counts = self._counts
        counts.update((name, value) for name, value in usage.items() if value)
        cached = token_count(counts.get("cache_read_input_tokens"))
        written = token_count(counts.get("cache_creation_input_tokens"))
        if read := token_count(counts.get("input_tokens")) + cached + written:
            output = token_count(counts.get("output_tokens"))
            self._reply.usage = Usage(
                input=read, output=output, cached=cached, cache_written=written, estimated=self.finish is None
            )
        if speed := usage.get("speed"):
            self._read_lane(speed)
