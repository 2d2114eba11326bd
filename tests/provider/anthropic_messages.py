"""The Anthropic Messages dialect."""

import json
import re

from tests.provider.script import Tokens, event, require, require_strict, sign

NAME = "anthropic"
PATH = "/v1/messages"

_ERRORS = {401: "authentication_error", 402: "billing_error", 429: "rate_limit_error", 529: "overloaded_error"}
_PARAMETERS = {
    *("model", "messages", "max_tokens", "system", "stream", "tools", "tool_choice", "thinking", "speed", "metadata"),
    *("output_config", "stop_sequences", "temperature", "top_p", "top_k"),
}


def _event(kind, **fields):
    return event({"type": kind, **fields}, kind)


def error(status, message):
    kind = _ERRORS.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


KEEPALIVE = _event("ping")
STREAM_ERROR = event(error(529, "Overloaded"), "error")


def _binding(body, messages):
    """What thinking is bound to: the system prompt, the tools and the messages before it, without cache markers."""

    def unmarked(fields):
        return {name: value for name, value in fields.items() if name != "cache_control"}

    prefix = json.loads(json.dumps([body.get("system"), body.get("tools"), messages]), object_hook=unmarked)
    return sign(body["model"], json.dumps(prefix, sort_keys=True))


def check(exchange):
    body = exchange.body
    forgiving = body.get("thinking", {}).get("block_binding", {}).get("prefix_mismatch_behavior") == "drop_block"
    require(not forgiving or "binding" in exchange.headers.get("anthropic-beta", ""), "block_binding needs its beta")
    require("speed" not in body or "fast-mode" in exchange.headers.get("anthropic-beta", ""), "speed needs its beta")
    require(body.keys() <= _PARAMETERS, f"unknown parameters {body.keys() - _PARAMETERS}")
    require(body.get("max_tokens"), "max_tokens is required")
    require(None not in body.values(), "a parameter must not be null")
    require("@" not in body.get("metadata", {}).get("user_id", ""), "user_id appears to contain an email address")
    if budget := body.get("thinking", {}).get("budget_tokens"):
        require(1024 <= budget < body["max_tokens"], "max_tokens must be greater than thinking.budget_tokens")
        require(body.get("tool_choice", {}).get("type") not in ("any", "tool"), "thinking cannot have a forced tool")
    require(exchange.headers.get("anthropic-version"), "anthropic-version is required")
    require(all(each.strip() for each in body.get("stop_sequences", ())), "a stop sequence must not be blank")
    require(json.dumps(body).count('"cache_control"') <= 4, "at most 4 blocks may have cache_control")
    require(body["messages"][-1]["role"] == "user", "the last message must be the user's")
    require_strict(body.get("output_config"))
    unanswered, seen = set(), set()
    for at, message in enumerate(body["messages"]):
        require(message["role"] in ("user", "assistant"), "a role is user or assistant")
        require(message["content"], "a message must not be empty")
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        results = {block.get("tool_use_id") for block in blocks[: len(unanswered)]}
        require(results == unanswered, "each tool_use needs its tool_result at the start of the next message")
        require(sum(block["type"] == "tool_result" for block in blocks) == len(results), "unexpected tool_result")
        unanswered = set()
        for block in blocks:
            if block["type"] == "text":
                require(block["text"].strip(), "text blocks must not be blank")
            elif block["type"] == "thinking":
                signature, _, binding = block["signature"].partition(".")
                require(signature == sign(body["model"], block["thinking"]), "invalid signature")
                unchanged = binding == _binding(body, body["messages"][:at])
                require(unchanged or forgiving, "the block is bound to a different conversation")
            elif block["type"] == "tool_use":
                require(re.fullmatch(r"[\w-]+", block["id"]) and block["id"] not in seen, "bad or repeated tool_use id")
                require(isinstance(block["input"], dict), "input must be an object")
                require(body.get("tools"), "a request with tool_use blocks must define tools")
                unanswered.add(block["id"])
                seen.add(block["id"])


def frames(answer, exchange):
    """The events that open the reply, its deltas, and the events that close it."""
    model, tokens = exchange.body["model"], answer.tokens or Tokens(0, 0)
    blocks = []
    if answer.reasoning:
        thoughts = [
            {"type": "thinking_delta", "thinking": part} for part in re.findall(r".{1,5}", answer.reasoning, re.S)
        ]
        binding = _binding(exchange.body, exchange.body["messages"])
        signature = {"type": "signature_delta", "signature": f"{sign(model, answer.reasoning)}.{binding}"}
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, [*thoughts, signature]))
    if answer.text:
        blocks.append(
            ({"type": "text", "text": ""}, [{"type": "text_delta", "text": part} for part in answer.pieces()])
        )
    for index, call in enumerate(answer.calls):
        start = {
            "type": "tool_use",
            "id": call.id or f"toolu_{exchange.number}_{index}",
            "name": call.name,
            "input": {},
        }
        blocks.append((start, [{"type": "input_json_delta", "partial_json": part} for part in ["", *call.fragments()]]))
    deltas = []
    for index, (start, parts) in enumerate(blocks):
        events = [_event("content_block_delta", index=index, delta=part) for part in parts]
        events[0] = _event("content_block_start", index=index, content_block=start) + events[0]
        events[-1] += _event("content_block_stop", index=index)
        deltas += events
    usage = {"input_tokens": tokens.input - tokens.cached, "cache_read_input_tokens": tokens.cached, "output_tokens": 1}
    if answer.lane:
        usage["speed"] = "fast" if answer.lane == "priority" else "standard"
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": model, "content": [], "usage": usage}
    reasons = {"stop": "tool_use" if answer.calls else "end_turn", "length": "max_tokens", "refused": "refusal"}
    closing = _event(
        "message_delta", delta={"stop_reason": reasons[answer.finish]}, usage={**usage, "output_tokens": tokens.output}
    )
    return [_event("message_start", message=message)], deltas, [closing, _event("message_stop")]
