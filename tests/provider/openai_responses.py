"""The OpenAI Responses dialect."""

from tests.provider import openai_chat
from tests.provider.script import event, require, require_strict, sign

NAME = "responses"
PATH = "/v1/responses"
KEEPALIVE = b": ping\n\n"

_PARAMETERS = {
    *("model", "input", "instructions", "stream", "stream_options", "tools", "tool_choice", "parallel_tool_calls"),
    *("text", "max_output_tokens", "reasoning", "include", "store", "service_tier", "user", "metadata"),
    *("temperature", "top_p", "prompt_cache_key"),
}

_ID_PREFIXES = {"reasoning": "rs", "message": "msg", "function_call": "fc"}

error = openai_chat.error


def _event(kind, **fields):
    return event({"type": kind, "sequence_number": 0, **fields}, kind)


STREAM_ERROR = _event("error", error={"type": "server_error", "code": "server_error", "message": "upstream failed"})


def check(exchange):
    body = exchange.body
    require(body.keys() <= _PARAMETERS, f"unknown parameters {body.keys() - _PARAMETERS}")
    require("include_usage" not in (body.get("stream_options") or {}), "unknown parameter stream_options.include_usage")
    require(body.get("max_output_tokens", 16) >= 16, "max_output_tokens must be at least 16")
    named = body.get("text", {}).get("format", {})
    if named.get("strict"):
        require_strict(named["schema"])
    unanswered = set()
    items, stored = body["input"], body.get("store") is not False
    held = len(items) - len(exchange.event["input"]) if exchange.event else 0
    ids = [item["id"] for item in items[held:] if "id" in item]
    require(stored or not ids, "Items are not persisted when `store` is set to false", 404)
    require(len(set(ids)) == len(ids), "duplicate item")
    for at, item in enumerate(items):
        if item.get("type") == "function_call":
            require(0 < len(item["call_id"]) <= 64, "call ids have 1 to 64 characters")
            unanswered.add(item["call_id"])
        elif item.get("type") == "function_call_output":
            require(item["call_id"] in unanswered, "no tool call found for the output")
            unanswered.remove(item["call_id"])
        elif item.get("type") == "reasoning" and at >= held:
            following = items[at + 1] if at + 1 < len(items) else {}
            is_reply = following.get("type") in ("reasoning", "function_call") or following.get("role") == "assistant"
            paired = is_reply and ("id" in following if "id" in item else not stored)
            require(paired, "an item of type 'reasoning' was provided without its required following item")
            text = "".join(part["text"] for part in item["summary"])
            require(item["encrypted_content"] == sign(body["model"], text), "invalid encrypted content")
    require(not unanswered, "no tool output found for a function call")


def frames(answer, exchange):
    """The events that open the reply, its deltas, and the events that close it."""
    model, items = exchange.body["model"], []
    if answer.reasoning:
        summary = [{"type": "summary_text", "text": answer.reasoning}]
        item = {"type": "reasoning", "summary": summary}
        if "reasoning.encrypted_content" in exchange.body.get("include", ()):
            item["encrypted_content"] = sign(model, answer.reasoning)
        items.append((item, {"summary": []}, "reasoning_summary_text", [answer.reasoning]))
    for phase, pieces in (("commentary", answer.commentary.splitlines(True)), ("final_answer", answer.pieces())):
        if pieces:
            content = [{"type": "output_text", "text": "".join(pieces), "annotations": []}]
            item = {"type": "message", "role": "assistant", "status": "completed", "content": content}
            item |= {"phase": phase} if answer.commentary else {}
            items.append((item, {"content": []}, "output_text", pieces))
    for index, call in enumerate(answer.calls):
        item = {"type": "function_call", "name": call.name, "arguments": "".join(call.fragments())}
        item["call_id"] = call.id or f"call_{exchange.number}_{index}"
        item["status"] = "incomplete" if answer.finish == "length" and call is answer.calls[-1] else "completed"
        items.append((item, {"arguments": ""}, "function_call_arguments", call.fragments()))
    deltas = []
    for index, (item, blank, kind, parts) in enumerate(items):
        item["id"] = f"{_ID_PREFIXES[item['type']]}_{exchange.number}_{index}"
        place = {"item_id": item["id"], "output_index": index, "content_index": 0, "summary_index": 0}
        events = [_event(f"response.{kind}.delta", delta=part, **place) for part in parts] or [b""]
        events[0] = _event("response.output_item.added", output_index=index, item={**item, **blank}) + events[0]
        events[-1] += _event("response.output_item.done", output_index=index, item=item)
        deltas += events
    started = {
        "id": f"resp_{exchange.number}",
        "store": exchange.body.get("store", True),
        "object": "response",
        "created_at": 1,
        "model": model,
        "status": "in_progress",
        "output": [],
    }
    ended = {**started, "status": "completed", "output": [item for item, *_ in items]}
    if answer.finish != "stop":
        reason = "max_output_tokens" if answer.finish == "length" else "content_filter"
        ended |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    if answer.lane:
        ended["service_tier"] = "default" if answer.lane == "standard" else answer.lane
    if tokens := answer.tokens:
        ended["usage"] = {
            "input_tokens": tokens.input,
            "output_tokens": tokens.output,
            "total_tokens": tokens.input + tokens.output,
            "input_tokens_details": {"cached_tokens": tokens.cached},
        }
    return (
        [_event("response.created", response=started)],
        deltas,
        [_event(f"response.{ended['status']}", response=ended)],
    )
