"""Requests judged by the official SDKs' request types, with no field that they do not list."""

import json
from functools import cache

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from pydantic import TypeAdapter


def complaint(protocol, body):
    """What is wrong with a request, or None. `protocol` is "messages", "responses" or "websocket"."""
    error = best_match(_validator(protocol).iter_errors(body))
    return error and f"{error.json_path}: {error.message}"


@cache
def _validator(protocol):
    if protocol == "messages":  # the beta's, which has `block_binding`
        from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming as Params
    elif protocol == "responses":
        from openai.types.responses.response_create_params import ResponseCreateParamsStreaming as Params
    else:
        from openai.types.responses.responses_client_event_param import ResponseCreate as Params
    return Draft202012Validator(json.loads(json.dumps(TypeAdapter(Params).json_schema()), object_hook=_closed))


def _closed(node):
    return {"additionalProperties": False, **node} if node.get("type") == "object" and "properties" in node else node
