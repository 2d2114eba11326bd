"""The OpenAI chat dialect, as strict as the strictest of the servers that speak it."""

import json

from tests.provider.script import event, require, require_strict

NAME = "chat"
PATH = "/v1/chat/completions"
KEEPALIVE = b": ping\n\n" + event({"choices": [{"index": 0, "delta": {"role": "assistant"}}]})
STREAM_ERROR = event({"choices": [], "error": {"code": 502, "message": "upstream failed"}}) + event("[DONE]")

_FIELDS = {
    "system": {"role", "content"},
    "developer": {"role", "content"},
    "user": {"role", "content"},
    "assistant": {"role", "content", "tool_calls", "reasoning", "reasoning_content"},
    "tool": {"role", "content", "tool_call_id"},
}
_PARAMETERS = {
    *("model", "messages", "stream", "stream_options", "tools", "tool_choice", "parallel_tool_calls", "seed", "stop"),
    *("response_format", "max_tokens", "max_completion_tokens", "temperature", "top_p", "reasoning_effort", "n"),
    *("service_tier", "user", "verbosity", "frequency_penalty", "presence_penalty"),
}


def error(status, message):
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def check(exchange):
    body = exchange.body
    require(body.keys() <= _PARAMETERS, f"unknown parameters {body.keys() - _PARAMETERS}")
    require(body.get("messages"), "messages must not be empty")
    require(body.get("tools") != [], "tools must not be empty")
    require("tools" in body or "tool_choice" not in body, "tool_choice needs tools")
    named = body.get("response_format", {}).get("json_schema", {})
    if named.get("strict"):
        require_strict(named["schema"])
    unanswered, seen = set(), set()
    for message in body["messages"]:
        require(message.keys() <= _FIELDS.get(message["role"], set()), f"unknown message fields in {list(message)}")
        if message["role"] == "tool":
            require(message["tool_call_id"] in unanswered, "a tool message must answer a call just before it")
            unanswered.remove(message["tool_call_id"])
            continue
        require(not unanswered, "every tool call needs a tool message")
        require(message.get("content") or message.get("tool_calls"), "a message must not be empty")
        for call in message.get("tool_calls", ()):
            require(call.keys() == {"id", "type", "function"}, f"unknown call fields in {list(call)}")
            require(0 < len(call["id"]) <= 40 and call["id"] not in seen, "call ids are unique, of 1 to 40 characters")
            require(isinstance(json.loads(call["function"]["arguments"]), dict), "arguments must be an object")
            unanswered.add(call["id"])
            seen.add(call["id"])
    require(not unanswered, "every tool call needs a tool message")


def frames(answer, exchange):
    """The events that open the reply, its deltas, and the events that close it."""
    shared = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": exchange.body["model"]}
    if answer.lane:
        shared["service_tier"] = "default" if answer.lane == "standard" else answer.lane

    def chunk(delta, finish=None):
        return event({**shared, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    field = "reasoning" if ":" in exchange.model else "reasoning_content"  # Ollama's names have a tag
    deltas = [chunk({field: answer.reasoning})] if answer.reasoning else []
    deltas += [chunk({"content": piece}) for piece in answer.pieces()]
    for index, call in enumerate(answer.calls):
        opening = {
            "id": _id(call, exchange, index),
            "type": "function",
            "function": {"name": call.name, "arguments": ""},
        }
        parts = [opening, *({"function": {"arguments": fragment}} for fragment in call.fragments())]
        deltas += [chunk({"tool_calls": [{"index": index, **part}]}) for part in parts]
    closing = [chunk({}, _finish(answer))]
    if answer.tokens and (exchange.body.get("stream_options") or {}).get("include_usage"):
        closing.append(event({**shared, "choices": [], "usage": _usage(answer.tokens)}))
    return [chunk({"role": "assistant", "content": ""})], deltas, [*closing, event("[DONE]")]


def whole(answer, exchange):
    """The reply to a request that did not ask for a stream."""
    message = {"role": "assistant", "content": "".join(answer.pieces()) or None}
    for index, call in enumerate(answer.calls):
        function = {"name": call.name, "arguments": "".join(call.fragments())}
        entry = {"id": _id(call, exchange, index), "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(entry)
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": exchange.body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": _finish(answer)}],
        "usage": answer.tokens and _usage(answer.tokens),
    }


def _id(call, exchange, index):
    return f"call_{exchange.number}_{index}" if call.id is None else call.id


def _finish(answer):
    return {"stop": "tool_calls" if answer.calls else "stop", "refused": "content_filter"}.get(answer.finish, "length")


def _usage(tokens):
    return {
        "prompt_tokens": tokens.input,
        "completion_tokens": tokens.output,
        "total_tokens": tokens.input + tokens.output,
        "prompt_tokens_details": {"cached_tokens": tokens.cached},
    }
