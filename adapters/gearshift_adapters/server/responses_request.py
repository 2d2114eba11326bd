"""A request of OpenAI's Responses API, read as the chat request that asks the same. Nothing is stored between them."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from gearshift_adapters.server.errors import invalid, unsupported
from gearshift_adapters.server.requests import MOST_MESSAGES, ChatRequest, Strict, Tokens, asked_for, validated

Json = dict[str, Any]


class _Reasoning(Strict):
    """The server keeps reasoning itself and shows none, so `context` and the summaries are ignored."""

    effort: str | None = None
    mode: Literal["standard"] | None = None
    context: str | None = None
    summary: str | None = None
    generate_summary: str | None = None


class _Text(Strict):
    format: Json | None = None
    verbosity: str | None = None


class _Own(BaseModel):
    """The fields that a chat request spells otherwise. It judges the rest."""

    input: str | Annotated[list[Json], Field(max_length=MOST_MESSAGES)]
    instructions: str = ""
    include: list[str] = []
    max_output_tokens: Tokens | None = None
    reasoning: _Reasoning = _Reasoning()
    text: _Text = _Text()
    tools: list[Json] = []
    tool_choice: Any = None


def read_responses_request(body: bytes) -> ChatRequest:
    asked = asked_for(body)
    own = validated(_Own, asked)
    if "message.output_text.logprobs" in own.include:
        raise unsupported("include", "include cannot ask for logprobs.")
    told = [{"role": "system", "content": own.instructions}] if own.instructions else []
    items = [{"role": "user", "content": own.input}] if isinstance(own.input, str) else own.input
    form = own.text.format
    respelled = {
        "messages": [*told, *_messages(items)],
        "tools": list(map(_function, own.tools)),
        "tool_choice": _choice(own.tool_choice),
        "response_format": form and {"type": form.get("type"), "json_schema": form},
        "max_tokens": own.max_output_tokens,
        "reasoning_effort": own.reasoning.effort,
        "verbosity": own.text.verbosity,
    }
    shared = {name: each for name, each in asked.items() if name not in _Own.model_fields}
    if stray := next((name for name in respelled if name in shared), None):
        raise unsupported(stray, f"{stray} is a field of chat completions. The Responses API spells it otherwise.")
    return validated(ChatRequest, shared | respelled)


def _messages(items: list[Json]) -> list[Json]:
    """A reply's text and calls are items of their own, and become one message."""
    messages: list[Json] = []
    for number, item in enumerate(items):
        where, last = f"input[{number}]", messages[-1] if messages else {}
        match kind := item.get("type") or "message":
            case "message" if item.get("role") == "assistant" and "tool_calls" in last:
                last["content"] += _parts(item.get("content"), where)
            case "message":
                messages.append({"role": item.get("role"), "content": _parts(item.get("content"), where)})
            case "function_call":
                if last.get("role") != "assistant":
                    messages.append(last := {"role": "assistant", "content": []})
                last.setdefault("tool_calls", []).append({"id": item.get("call_id"), "function": item})
            case "function_call_output":
                parts = _parts(item.get("output"), where)
                messages.append({"role": "tool", "tool_call_id": item.get("call_id"), "content": parts})
            case "reasoning":  # another server's, since this one keeps its own
                pass
            case _:
                raise invalid(where, f"{where} has the type {kind!r:.80}, which is not supported.")
    return messages


def _parts(content: Any, where: str) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if not isinstance(content, list):
        raise invalid(where, f"{where} must hold text or a list of parts.")
    return [_part(each, where) for each in content]


def _part(part: Any, where: str) -> Json:
    match part:
        case {"type": "input_text" | "output_text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return {"type": "text", "text": text}
        case {"type": "input_image", "image_url": str(url)}:
            return {"type": "image_url", "image_url": {"url": url, "detail": part.get("detail")}}
        case {"type": "input_file", "file_data": str()}:
            return {"type": "file", "file": part}
    raise invalid(where, f"{where} has a part that is not text, an image_url or file_data.")


def _function(tool: Any, field: str = "tools") -> Json:
    match tool:
        case {"type": "function", **function}:
            return {"type": "function", "function": function}
    raise invalid(field, f"{field} can name only functions. A provider's own tools are not supported.")


def _choice(choice: Any) -> Any:
    match choice:
        case {"type": "allowed_tools", "mode": mode, "tools": [*tools]}:
            return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": list(map(_function, tools))}}
    return choice if isinstance(choice, str | None) else _function(choice, "tool_choice")
