"""The export of finished runs to OpenTelemetry, as GenAI spans and metrics."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from gearshift import ConfigError, Trace
from gearshift.internal import Span, as_text, to_jsonable
from gearshift_adapters.extras import require_extra

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

__all__ = ["OpenTelemetry"]

_OPERATIONS = {"run": "invoke_agent", "model": "chat", "tool": "execute_tool"}
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "azure_ai": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex_ai": "gcp.vertex_ai",
    "watsonx": "ibm.watsonx.ai",
    "xai": "x_ai",
}
"""Where the conventions' name for a provider is not the prefix of its model ids."""
_METRIC_KEYS = ("gen_ai.operation.name", "gen_ai.provider.name", "gen_ai.request.model", "error.type")
_SECONDS = [0.01 * 2**power for power in range(14)]
_TOKENS = [4**power for power in range(14)]


class OpenTelemetry:
    """An exporter: `Orchestrator(exporters=[OpenTelemetry()])`. Runs nest under the span that was current in them.

    Args:
        name: The agent's name.
        content: Whether to send prompts, outputs, and tools' arguments and results.
        tracer_provider: By default the global one.
        meter_provider: Likewise.
    """

    def __init__(
        self,
        *,
        name: str = "gearshift",
        content: bool = False,
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
    ) -> None:
        require_extra("otel", "opentelemetry")
        from opentelemetry import metrics, trace

        if not isinstance(content, bool):
            raise ConfigError(f"content is {content!r}. Give True to send prompts and outputs, or False.")
        self._name = name
        self._content = content
        self._providers = tracer_provider, meter_provider
        self._tracer = trace.get_tracer("gearshift", tracer_provider=tracer_provider)
        meter = metrics.get_meter("gearshift", meter_provider=meter_provider)

        def histogram(name: str, unit: str, description: str) -> metrics.Histogram:
            bounds = _SECONDS if unit == "s" else _TOKENS
            return meter.create_histogram(name, unit, description, explicit_bucket_boundaries_advisory=bounds)

        self._duration = histogram("gen_ai.client.operation.duration", "s", "The length of a model call.")
        self._first_chunk = histogram("gen_ai.client.operation.time_to_first_chunk", "s", "Time to first content.")
        self._tokens = histogram("gen_ai.client.token.usage", "{token}", "The tokens of a model call.")
        self._time = histogram("gearshift.run.time", "s", "A run's wall time, and each of its five parts.")
        self._cost = meter.create_counter("gearshift.cost", "{USD}", "What model calls cost.")

    def __eq__(self, other: object) -> bool:
        """Two with the same providers are one exporter, so that a nested run is not sent by both."""
        return isinstance(other, OpenTelemetry) and self._providers == other._providers

    def __hash__(self) -> int:
        return hash(self._providers)

    def __call__(self, trace: Trace) -> None:
        from opentelemetry.trace import SpanKind, StatusCode, set_span_in_context

        origin = round(trace.started_at * 1e9)
        sent: list[Any] = []
        for span in trace.spans:
            name, attributes = self._describe(span, trace)
            made = self._tracer.start_span(
                name,
                context=None if span.parent is None else set_span_in_context(sent[span.parent]),
                kind=SpanKind.CLIENT if span.kind == "model" else SpanKind.INTERNAL,
                attributes=attributes,
                start_time=origin + round(span.start * 1e9),
            )
            if "error.type" in attributes:
                made.set_status(StatusCode.ERROR)
            made.end(origin + round(span.end * 1e9))
            sent.append(made)
            if span.kind == "model":
                self._measure(span, {key: attributes[key] for key in _METRIC_KEYS if key in attributes})
        run = {"gen_ai.agent.name": self._name, "gearshift.outcome": trace.spans[0].attributes.get("outcome", "")}
        for part, seconds in asdict(trace.timing).items():
            self._time.record(seconds, run | {"gearshift.part": part})

    def _describe(self, span: Span, trace: Trace) -> tuple[str, dict[str, Any]]:
        """A span's name and attributes."""
        own = {"kind": span.kind, "status": span.status, "step_id": span.step_id, "usd": span.usd, **span.attributes}
        subject, standard = span.name, {}
        if span.kind == "run":
            subject = self._name
            if span.parent is None:
                own |= {"run_id": trace.run_id, "usd": trace.cost.usd, "time": asdict(trace.timing)}
            own["status"] = own.get("outcome", span.status)
            standard = {"agent.name": subject, "conversation.id": span.attributes.get("conversation_id")}
        elif span.kind == "model":
            standard = _model_attributes(span)
            subject, own["usage_estimated"] = standard["request.model"], span.usage and span.usage.estimated
        elif span.kind == "tool":
            standard = {"tool.name": subject, "tool.type": "function", "tool.call.id": own.pop("call_id", None)}
        operation = standard["operation.name"] = _OPERATIONS.get(span.kind)
        if self._content and span.content:
            standard |= _content_attributes(span.kind, to_jsonable(span.content))
        attributes = dict(_flatten({"gen_ai": standard, "gearshift": own, "error.type": _error_type(span)}))
        return subject if subject == span.kind else f"{operation or span.kind} {subject}", attributes

    def _measure(self, span: Span, attributes: dict[str, Any]) -> None:
        if span.status != "cancelled":  # a call that we hung up on says nothing of how long calls take
            self._duration.record(span.seconds, attributes)
        if span.first_token is not None:
            self._first_chunk.record(span.first_token, attributes)
        if span.usage and (span.usage.input or span.usage.output):
            self._tokens.record(span.usage.input, attributes | {"gen_ai.token.type": "input"})
            self._tokens.record(span.usage.output, attributes | {"gen_ai.token.type": "output"})
        if span.usd:
            self._cost.add(span.usd, attributes)


def _model_attributes(span: Span) -> dict[str, Any]:
    prefix, _, model = span.name.partition("/")
    finish, usage = span.attributes.get("finish"), span.usage
    return {
        "provider.name": _PROVIDERS.get(prefix, prefix) if model else "unknown",
        "request.model": model or span.name,
        "response.finish_reasons": finish and ["content_filter" if finish == "refused" else finish],
        "response.time_to_first_chunk": span.first_token,
        "usage.input_tokens": usage and usage.input,
        "usage.output_tokens": usage and usage.output,
        "usage.cache_read.input_tokens": usage and usage.cached,
        "usage.cache_creation.input_tokens": usage and usage.cache_written,
    }


def _error_type(span: Span) -> str | None:
    """Work that was cancelled is no error, and nor is an answer that a check refused, unless the run ends on it."""
    attributes = span.attributes
    if attributes.get("timed_out"):
        return "timeout"
    outcome = attributes.get("outcome") if span.kind == "run" else None
    if span.status == "error":
        return str(attributes.get("fault") or attributes.get("error") or outcome or "_OTHER")
    return outcome if span.status == "ok" and outcome not in ("ok", "paused") else None


def _content_attributes(kind: str, content: Mapping[str, Any]) -> dict[str, str]:
    if kind == "tool":
        return {"tool.call.arguments": as_text(content["arguments"]), "tool.call.result": content["output"]}
    values: dict[str, Any] = {}
    if content.get("system"):
        values["system_instructions"] = _text_parts(content["system"])
    if content.get("task"):
        values["input.messages"] = [{"role": "user", "parts": _text_parts(content["task"])}]
    if messages := [_message(each) for each in content.get("messages", ())]:
        if messages[-1]["role"] == "assistant":
            values["output.messages"] = [messages.pop() | {"finish_reason": "stop"}]
        values["input.messages"] = messages
    if (output := content.get("output")) is not None:
        values["output.messages"] = [{"role": "assistant", "parts": _text_parts(output), "finish_reason": "stop"}]
    return {key: json.dumps(value, ensure_ascii=False) for key, value in values.items()}


def _message(message: Mapping[str, Any]) -> dict[str, Any]:
    """Images and signed reasoning are left out."""
    if message["role"] == "tool":
        result = {"type": "tool_call_response", "id": message["call_id"], "response": message["text"]}
        return {"role": "tool", "parts": [result]}
    calls = [
        {"type": "tool_call", "id": call["id"], "name": call["name"], "arguments": call["arguments"]}
        for call in message["calls"]
    ]
    role = "user" if message["role"] == "notice" else message["role"]
    return {"role": role, "parts": [*_text_parts(message["text"]), *calls]}


def _text_parts(value: Any) -> list[dict[str, Any]]:
    return [{"type": "text", "content": text}] if (text := as_text(value)) else []


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Attributes cannot nest or be None, and one piece of broken Unicode would cost a whole batch of spans."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, value.encode(errors="replace").decode() if isinstance(value, str) else value
