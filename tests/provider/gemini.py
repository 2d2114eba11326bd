"""The Gemini dialect."""

import base64
import json

from tests.provider.script import event, require, sign

NAME = "gemini"
PATH = "/v1beta/models/{model}:streamGenerateContent"
KEEPALIVE = b": ping\n\n"

_PARAMETERS = {"contents", "system_instruction", "tools", "toolConfig", "generationConfig", "serviceTier"}
_STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
_FINISHES = {"stop": "STOP", "length": "MAX_TOKENS", "refused": "SAFETY"}
_NOT_GEMINIS = "skip_thought_signature_validator"
"""The documented stand-in for the signature of a call that Gemini did not make."""


def error(status, message):
    return {"error": {"code": status, "message": message, "status": _STATUSES.get(status, "UNAVAILABLE")}}


STREAM_ERROR = event(error(503, "The model is overloaded."))


def _encoded(text):
    return base64.b64encode(text.encode()).decode()


def signature(model, name):
    """The thought signature on a call of the tool `name`."""
    return _encoded(sign(model, name) * 4)


def _named(parts, *spellings):
    return [part[name]["name"] for part in parts for name in spellings if name in part]


def check(exchange):
    body = exchange.body
    require(body.keys() <= _PARAMETERS, f"unknown parameters {body.keys() - _PARAMETERS}")
    require(body.get("serviceTier", "standard") in ("standard", "priority", "flex"), "unknown serviceTier")
    require(body["contents"][-1].get("role", "user") == "user", "the last turn must be the user's")
    unanswered = []
    for turn in body["contents"]:
        parts = turn["parts"]
        require(turn.get("role", "user") in ("user", "model"), "a role is user or model")
        require(parts and all(part != {"text": ""} for part in parts), "a turn or part must not be empty")
        answered = _named(parts, "function_response", "functionResponse")
        require(answered == unanswered, "each function call needs its response in the next turn")
        unanswered = _named(parts, "function_call", "functionCall")
        if unanswered:
            first = next(part for part in parts if _named([part], "function_call", "functionCall"))
            valid = (signature(exchange.model, unanswered[0]), _NOT_GEMINIS, _encoded(_NOT_GEMINIS))
            require(first.get("thoughtSignature") in valid, "a function call lacks a valid thought_signature")


def frames(answer, exchange):
    """The events that open the reply, its deltas, and the events that close it. A call is sent whole."""

    def chunk(part, candidate=None, **rest):
        candidates = [{"content": {"role": "model", "parts": [part]}, "index": 0, **(candidate or {})}]
        return event({"candidates": candidates, "modelVersion": exchange.model, "responseId": "r1", **rest})

    parts = [{"text": answer.reasoning, "thought": True}] if answer.reasoning else []
    parts += [{"text": piece} for piece in answer.pieces()]
    for index, call in enumerate(answer.calls):
        function = {"name": call.name, "args": json.loads("".join(call.fragments()) or "{}")}
        function["id"] = call.id or f"fc_{exchange.number}_{index}"
        signed = {} if index else {"thoughtSignature": signature(exchange.model, call.name)}
        parts.append({"functionCall": function, **signed})
    usage = {}
    if tokens := answer.tokens:
        usage["usageMetadata"] = {
            "promptTokenCount": tokens.input,
            "cachedContentTokenCount": tokens.cached,
            "candidatesTokenCount": tokens.output,
            "totalTokenCount": tokens.input + tokens.output,
        }
    return [], list(map(chunk, parts)), [chunk({"text": ""}, {"finishReason": _FINISHES[answer.finish]}, **usage)]
