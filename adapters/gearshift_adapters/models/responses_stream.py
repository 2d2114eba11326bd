"""The events of OpenAI's Responses API, read into a `Reply`."""

from __future__ import annotations

from gearshift.backend import Reply, Usage
from gearshift_adapters.models.failures import stream_failure
from gearshift_adapters.models.history import Json
from gearshift_adapters.models.responses_request import OUTLINE, REASONING, call_item, reply_items
from gearshift_adapters.models.stream_reader import StreamReader, token_count
from gearshift_adapters.models.target import ProviderTarget

_ENDS = ("response.completed", "response.incomplete", "response.failed")
_GAP = "\n\n"


class ResponsesReader(StreamReader):
    """The reader of a Responses stream.

    Commentary is held back until the next item shows what it is: the words that go with a tool call, which are text,
    or a preamble to the final answer, which is not.
    """

    def __init__(self, reply: Reply, target: ProviderTarget) -> None:
        super().__init__(reply, target)
        self.response_id: str | None = None
        self.error_code: object = None
        """The `code` of the last error event."""
        self._entries: dict[int, Json] = {}
        """The outline, by each item's index."""
        self._streamed: set[int] = set()
        self._done: set[int] = set()
        self._reasoning: list[Json] = []
        self._held: list[Json] = []
        self._speaking: Json | None = None
        """The message whose text is going into the answer."""
        self._spoken = 0

    @property
    def has_begun(self) -> bool:
        """Whether any of the reply's items has come."""
        return bool(self._entries or self._reply.size)

    def items(self) -> list[Json]:
        """The reply that has ended, as the next request would send it back."""
        reply = self._reply
        calls = [call_item(call.provider_id, call.name, "".join(call.fragments)) for call in reply.calls]
        return reply_items(reply.text, calls, reply.opaque)

    def read(self, event: Json) -> bool | None:
        kind = event.get("type") or ""
        if kind == "response.output_text.delta":
            self._read_text(event.get("output_index", 0), event["delta"])
        elif kind == "response.function_call_arguments.delta":
            self._streamed.add(event["output_index"])
            self._reply.add_call(index=event["output_index"], arguments=event["delta"])
        elif kind == "response.output_item.added":
            self._begin(event["output_index"], event["item"])
        elif kind == "response.output_item.done":
            self._complete(event["output_index"], event["item"])
        elif kind in ("response.reasoning_summary_text.delta", "response.reasoning_text.delta"):
            self._reply.add_reasoning(event["delta"])
        elif kind in _ENDS:
            self.read_whole({"status": kind.removeprefix("response."), **event["response"]})
            return True
        elif kind == "error" or event.get("error"):
            error = event.get("error") or event
            self.error_code = error.get("code") if isinstance(error, dict) else None
            raise stream_failure(self._target, error, event.get("status"))
        return False

    def read_whole(self, body: Json) -> None:
        if usage := body.get("usage"):
            self._read_usage(usage)
        status = body.get("status")
        if body.get("error") or status not in ("completed", "incomplete"):
            raise stream_failure(self._target, body.get("error") or f"its response ended as {status!r}")
        if not self._done:
            for index, item in enumerate(body.get("output") or ()):
                self._complete(index, item)
        if tier := body.get("service_tier"):
            self._read_lane(tier)
        self._release()
        cause = (body.get("incomplete_details") or {}).get("reason")
        self.finish = "stop" if status == "completed" else "refused" if cause == "content_filter" else "length"
        self.response_id = body.get("id")
        self._keep(with_ids=body.get("store") is not False)

    def end(self) -> None:
        super().end()
        self._speak(None)

    def _begin(self, index: int, item: Json) -> Json:
        entry = self._entries[index] = {name: item[name] for name in ("type", "id", "phase") if item.get(name)}
        if item["type"] == "function_call":
            self._release()
            self._reply.add_call(index=index, id=item["call_id"], name=item["name"])
        elif entry.get("phase") == "commentary":
            entry["text"] = ""
            self._held.append(entry)
        return entry

    def _complete(self, index: int, item: Json) -> None:
        """Some servers send an item whole, with no deltas."""
        entry = self._entries.get(index) or self._begin(index, item)
        self._done.add(index)
        if item["type"] == "reasoning" and item.get("encrypted_content"):
            kept: Json = {name: item[name] for name in ("type", "id", "encrypted_content") if name in item}
            self._reasoning.append({**kept, "summary": item.get("summary") or []})
        elif item["type"] == "function_call":
            if index not in self._streamed:
                is_whole = item.get("status") == "completed"
                self._reply.add_call(index=index, arguments=item.get("arguments") or ("{}" if is_whole else None))
        elif item["type"] == "message":
            entry.update({name: item[name] for name in ("id", "phase") if item.get(name)})
            parts = item.get("content") or ()
            self._read_refusal("".join(part.get("refusal") or "" for part in parts))
            if index not in self._streamed:
                self._read_text(index, "".join(part.get("text") or "" for part in parts))
        else:
            entry["type"] = None  # it cannot be replayed

    def _read_text(self, index: int, delta: str) -> None:
        entry = self._entries.get(index) or self._begin(index, {"type": "message"})
        if entry is self._speaking:
            self._text.add(delta)
        elif delta:
            self._streamed.add(index)
            if "text" in entry:
                entry["text"] += delta
                self._reply.add_reasoning(delta)
            else:
                self._held.clear()
                self._speak(entry)
                self._text.add(delta)

    def _release(self) -> None:
        """No final answer follows the commentary that is held, so it is the reply's text."""
        for entry in self._held:
            if text := entry.pop("text"):
                self._speak(entry)
                self._text.add(text)
        self._held.clear()

    def _speak(self, entry: Json | None) -> None:
        """Note how much of the answer the last message was, and part the next one from it."""
        if self._speaking:
            self._speaking["length"] = len(self._reply.text) - self._spoken
            self._spoken += self._speaking["length"]
            if entry:
                entry["gap"] = _GAP
                self._text.add(_GAP)
        self._speaking = entry

    def _keep(self, *, with_ids: bool) -> None:
        """Ids are kept only where reasoning needs them, and only of a response that the provider has stored."""
        outline = [
            entry
            for index, entry in self._entries.items()
            if entry["type"] == "function_call"
            or (entry["type"] == "reasoning" and index in self._done)
            or (entry["type"] == "message" and index in self._streamed)
        ]
        if not (with_ids and self._reasoning):
            for entry in outline:
                entry.pop("id", None)
        if self._reasoning:
            self._reply.opaque[REASONING] = self._reasoning
        if self._reasoning or any("phase" in entry for entry in outline):
            self._reply.opaque[OUTLINE] = outline

    def _read_usage(self, usage: Json) -> None:
        details = usage.get("input_tokens_details") or {}
        if usage.get("input_tokens") or usage.get("output_tokens"):
            self._reply.usage = Usage(
                input=token_count(usage.get("input_tokens")),
                output=token_count(usage.get("output_tokens")),
                cached=token_count(details.get("cached_tokens")),
                cache_written=token_count(details.get("cache_write_tokens")),
            )
