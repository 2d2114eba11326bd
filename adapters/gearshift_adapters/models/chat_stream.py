"""The chunks of a chat completion, read into a `Reply`."""

from __future__ import annotations

import json
from collections.abc import Mapping

from gearshift.backend import Reply, Usage
from gearshift.internal import Finish
from gearshift_adapters.models.failures import stream_failure
from gearshift_adapters.models.history import CALL_FIELDS, Json
from gearshift_adapters.models.stream_reader import StreamReader, token_count
from gearshift_adapters.models.target import ProviderTarget

_FINISHES: Mapping[str, Finish] = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "content_filter": "refused",
    "refusal": "refused",
}
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")
_RARE = frozenset({"refusal", "thinking_blocks", "reasoning_details", "reasoning_items", "provider_specific_fields"})
"""The fields of a delta that most never have."""
_USUAL = frozenset({"index", "id", "type", "function"})
"""The fields of a tool call that every provider has."""


class ChatReader(StreamReader):
    """The reader of a chat completion's chunks."""

    def __init__(self, reply: Reply, target: ProviderTarget) -> None:
        super().__init__(reply, target)
        self._block_open = False
        self._keeps_reasoning = target.provider.reasoning != "refused"

    def read(self, event: Json) -> None:
        if event.get("error"):
            raise stream_failure(self._target, event["error"])
        for choice in event.get("choices") or ():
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
        if usage := event.get("usage") or ("x_groq" in event and event["x_groq"].get("usage")):
            self.read_usage(usage)
        if tier := event.get("service_tier"):
            self._read_lane(tier)

    def read_whole(self, body: Json) -> None:
        for choice in body.get("choices") or ():
            choice["delta"] = choice.get("message")
        self.read(body)

    def read_done(self) -> None:
        self.finish = self.finish or "stop"

    def read_usage(self, usage: Json) -> None:
        """Running totals: each replaces the last."""
        details = usage.get("prompt_tokens_details") or {}
        if usage.get("prompt_tokens") or usage.get("completion_tokens"):
            read, written = token_count(usage.get("prompt_tokens")), token_count(usage.get("completion_tokens"))
            reasoned = (usage.get("completion_tokens_details") or usage).get("reasoning_tokens")
            # Most providers count reasoning within the output. The total shows when one does not.
            outside = min(token_count(reasoned), max(0, token_count(usage.get("total_tokens")) - read - written))
            self._reply.usage = Usage(
                input=read,
                output=written + outside,
                cached=token_count(details.get("cached_tokens")),
                cache_written=token_count(
                    details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens")
                ),
                usd=_charge(usage) if self._target.prefix == "openrouter" else None,
            )
        if speed := usage.get("speed"):
            self._read_lane(speed)

    def _read_rest(self, delta: Json) -> None:
        name = "reasoning_content" if delta.get("reasoning_content") else "reasoning"
        if isinstance(reasoning := delta.get(name), str) and reasoning:
            self._reply.add_reasoning(reasoning)
            if self._keeps_reasoning:
                self._reply.opaque[name] = self._reply.opaque.pop(name, "") + reasoning
        for call in delta.get("tool_calls") or ():
            function = call.get("function") or {}
            arguments = function.get("arguments")
            self._reply.add_call(
                index=call.get("index"),
                id=str(call.get("id") or ""),
                name=str(function.get("name") or ""),
                arguments=arguments if arguments is None or isinstance(arguments, str) else json.dumps(arguments),
                opaque=None if call.keys() <= _USUAL else {name: call[name] for name in CALL_FIELDS if call.get(name)},
            )
        if not _RARE.isdisjoint(delta):
            self._read_rare(delta)

    def _read_rare(self, delta: Json) -> None:
        if refusal := delta.get("refusal"):
            self._read_refusal(refusal)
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


def _charge(usage: Json) -> float | None:
    """OpenRouter's own charge and, with the user's own key, what the provider behind it bills them."""
    upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost") if usage.get("is_byok") else 0
    parts = (usage.get("cost"), upstream)
    usable = [float(usd) for usd in parts if isinstance(usd, int | float) and 0 <= usd < 1e6]
    return sum(usable) if len(usable) == len(parts) else None
