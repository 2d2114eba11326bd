"""The chunks of a chat completion, read into a `Reply`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from gearshift.backend import Reply, Usage
from gearshift.internal import Finish, Lane
from gearshift_adapters.models.chat_request import STARTS_THINKING
from gearshift_adapters.models.failures import failure, stream_failure
from gearshift_adapters.models.history import CALL_FIELDS, Json
from gearshift_adapters.models.target import ProviderTarget
from gearshift_adapters.models.think_tags import ThinkFilter

_FINISHES: Mapping[str, Finish] = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "content_filter": "refused",
    "refusal": "refused",
}
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")
_LANES: Mapping[str, Lane] = {"priority": "priority", "fast": "priority", "flex": "flex"}


class ChatReader:
    """A reader of decoded chunks, then `end`. It raises `ModelError` for an error that the stream reports."""

    def __init__(self, reply: Reply, target: ProviderTarget) -> None:
        self._reply = reply
        self._target = target
        self._text = ThinkFilter(reply, starts_thinking=bool(target.model.params.get(STARTS_THINKING)))
        self._block_open = False
        self.finish: Finish | None = None

    def read(self, chunk: Json) -> None:
        if chunk.get("error"):
            raise stream_failure(self._target, chunk["error"])
        for choice in chunk.get("choices") or ():
            if choice.get("index"):
                continue
            if delta := choice.get("delta"):
                if text := delta.get("content"):
                    if isinstance(text, str):
                        self._text.add(text)
                    else:
                        self._read_parts(text)
                if len(delta) > 1 or not text:
                    self._read_rest(delta)
            if reason := choice.get("finish_reason"):
                if reason in _BROKEN_OFF:
                    raise stream_failure(self._target, choice.get("error") or f"it stopped with the reason {reason!r}")
                self.finish = self.finish or _FINISHES.get(reason, "stop")
        if usage := chunk.get("usage") or ("x_groq" in chunk and chunk["x_groq"].get("usage")):
            self.read_usage(usage)
        if tier := chunk.get("service_tier"):
            self._reply.lane = _LANES.get(tier, "standard")

    def read_usage(self, usage: Json) -> None:
        """Running totals: each replaces the last."""
        details = usage.get("prompt_tokens_details") or {}
        cost = usage.get("cost") if self._target.prefix == "openrouter" else None
        if usage.get("prompt_tokens") or usage.get("completion_tokens"):
            read, written = _count(usage.get("prompt_tokens")), _count(usage.get("completion_tokens"))
            reasoned = (usage.get("completion_tokens_details") or usage).get("reasoning_tokens")
            # Most providers count reasoning within the output. The total shows when one does not.
            outside = min(_count(reasoned), max(0, _count(usage.get("total_tokens")) - read - written))
            self._reply.usage = Usage(
                input=read,
                output=written + outside,
                cached=_count(details.get("cached_tokens")),
                cache_written=_count(details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens")),
                usd=float(cost) if isinstance(cost, int | float) and 0 <= cost < 1e6 else None,
            )
        if speed := usage.get("speed"):
            self._reply.lane = _LANES.get(speed, "standard")

    def end(self) -> None:
        """The stream is over."""
        if self.finish is None:
            raise failure(self._target, "incomplete", "was cut off", "the stream ended before the reply did")
        self._reply.finish("refused" if self._reply.refusal else self.finish)
        self._text.end()

    def _read_rest(self, delta: Json) -> None:
        reasoning = delta.get("reasoning_content") or delta.get("reasoning")
        if isinstance(reasoning, str):
            self._reply.add_reasoning(reasoning)
        for call in delta.get("tool_calls") or ():
            function = call.get("function") or {}
            arguments = function.get("arguments")
            self._reply.add_call(
                index=call.get("index"),
                id=str(call.get("id") or ""),
                name=str(function.get("name") or ""),
                arguments=arguments if arguments is None or isinstance(arguments, str) else json.dumps(arguments),
                opaque={name: call[name] for name in CALL_FIELDS if call.get(name)},
            )
        if refusal := delta.get("refusal"):
            self._reply.add_reasoning(refusal)
            self._reply.refusal += refusal
        for block in delta.get("thinking_blocks") or ():
            self._keep_thinking(block)
        for detail in delta.get("reasoning_details") or ():
            self._keep_detail(detail)
        if items := delta.get("reasoning_items"):
            kept = self._reply.opaque.setdefault("reasoning_items", [])
            kept += [item for item in items if item not in kept]
        if signatures := (delta.get("provider_specific_fields") or {}).get("thought_signatures"):
            self._reply.opaque["provider_specific_fields"] = {"thought_signatures": signatures}

    def _read_parts(self, parts: list[Json]) -> None:
        for part in parts:
            if part.get("type") == "text":
                self._text.add(part["text"])
            else:
                self._reply.add_reasoning(json.dumps(part))

    def _keep_thinking(self, block: Json) -> None:
        """Anthropic's blocks: text in pieces, closed by a signature."""
        blocks = self._reply.opaque.setdefault("thinking_blocks", [])
        if block.get("type") == "redacted_thinking":
            blocks.append(block)
            self._block_open = False
            return
        if not self._block_open:
            blocks.append({"type": "thinking", "thinking": "", "signature": ""})
        text, signature = block.get("thinking") or "", block.get("signature") or ""
        if not (signature and text == blocks[-1]["thinking"]):  # the closing piece may repeat the whole text
            blocks[-1]["thinking"] += text
        blocks[-1]["signature"] = signature
        self._block_open = not signature

    def _keep_detail(self, detail: Json) -> None:
        """OpenRouter's blocks: pieces with the same type and index are one."""
        details = self._reply.opaque.setdefault("reasoning_details", [])
        last = details[-1] if details else {}
        if "data" in detail or not last or any(last.get(name) != detail.get(name) for name in ("type", "index")):
            details.append(dict(detail))
            return
        for name, value in detail.items():
            if value:
                last[name] = (last.get(name) or "") + value if name in ("text", "summary") else value


def _count(value: Any) -> int:
    return int(value) if isinstance(value, int | float) and 0 < value < 1e12 else 0
