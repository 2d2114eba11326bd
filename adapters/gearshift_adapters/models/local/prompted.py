"""Tool calls through the prompt and a JSON schema, for models that have no tool format of their own.

Each reply is one envelope: `{"tool": NAME, "arguments": {...}}` or `{"answer": ...}`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gearshift import Message, ToolCall
from gearshift.backend import Request, ToolSpec
from gearshift.internal import paragraphs, prompt

_TOOLS = """\
You have these tools:
{tools}
To use a tool, reply {{"tool": "name", "arguments": {{...}}}}
When you have what you need, reply {{"answer": {answer}}}"""
_NEXT = 'If that is enough, reply with the "answer". If not, use another tool.'
_CLOCK = re.compile(r"\n\[[^\n]*\d s( left until the deadline)?\]\Z")  # the note of time that ends a result


def with_prompted_tools(request: Request) -> Request:
    """The same request as plain chat. If it has tools, the new schema is that of an envelope."""
    messages = list(_plain_history(request))
    if not request.tools:
        return replace(request, messages=messages)
    guide = _TOOLS.format(tools="\n".join(map(_describe, request.tools)), answer="{...}" if request.schema else '"..."')
    advice = prompt("tools")  # to make calls together, which an envelope cannot hold
    system = paragraphs(*(part for part in request.system.split("\n\n") if part != advice), guide)
    settings = request.settings and replace(request.settings, stop=None)  # it would cut the envelope
    schema = _envelope_schema(request)
    return replace(request, system=system, messages=messages, tools=(), schema=schema, settings=settings)


def _describe(tool: ToolSpec) -> str:
    """A signature, which takes a third of the tokens of the JSON schema. The grammar holds the model to the rest."""
    properties = {name: part for name, part in tool.parameters.get("properties", {}).items() if isinstance(part, dict)}
    required = tool.parameters.get("required", ())
    signature = ", ".join(_parameter(name, part, name in required) for name, part in properties.items())
    notes = [f"{name}: {part['description']}" for name, part in properties.items() if part.get("description")]
    if definitions := tool.parameters.get("$defs"):
        notes += [f"{name} is {_type(part)}" for name, part in definitions.items()]
    return " ".join([f"- {tool.name}({signature}):", *tool.description.split(), *notes])


def _parameter(name: str, schema: Mapping[str, Any], required: bool) -> str:
    """Small models fill in every parameter, so they need its default to copy."""
    if "default" in schema:
        return f"{name}: {_type(schema)} = {_json(schema['default'])}"
    return f"{name}{'' if required else '?'}: {_type(schema)}"


def _type(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "any"
    if "$ref" in schema:
        return str(schema["$ref"]).rpartition("/")[2]
    if "enum" in schema:
        return "|".join(map(_json, schema["enum"]))
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return "|".join(map(_type, options))
    if "items" in schema:
        return f"[{_type(schema['items'])}]"
    if "properties" in schema:
        return "{" + ", ".join(f"{name}: {_type(part)}" for name, part in schema["properties"].items()) + "}"
    return str(schema.get("type", "any"))


def _plain_history(request: Request) -> Iterator[Message]:
    """Calls become envelopes and results become the user's words. Earlier turns never change, so they stay cached."""
    calls: dict[str | None, ToolCall] = {}
    for message in request.messages:
        calls.update({call.id: call for call in message.calls})
        if message.role == "tool":
            call = calls.get(message.call_id) or ToolCall("", "tool")
            outcome = "failed" if message.is_error else "returned"
            if request.tools:
                yield Message("assistant", f'{{"tool": {_json(call.name)}, "arguments": {call.arguments}}}')
                yield Message("user", paragraphs(f"{call.name} {outcome}:\n{message.text}", _NEXT), message.images)
            else:
                yield Message("user", f"{call.name}({call.arguments}) {outcome}:\n{message.text}", message.images)
        elif message.role != "assistant":
            yield message
        elif not request.tools:
            if message.text:
                yield Message("assistant", message.text)
        elif not message.calls:
            as_is = request.schema and message.text.startswith("{")
            yield Message("assistant", f'{{"answer": {message.text if as_is else _json(message.text)}}}')


def _envelope_schema(request: Request) -> dict[str, Any]:
    definitions: dict[str, Any] = {}

    def embed(schema: Mapping[str, Any]) -> dict[str, str]:
        name = f"part{len(definitions)}"
        definitions[name] = _rebase(schema, f"#/$defs/{name}")
        return {"$ref": f"#/$defs/{name}"}

    must_call = request.params.get("tool_choice") == "required"
    withheld = _going_in_circles(request.messages)
    options = [
        _object(tool={"const": tool.name}, arguments=embed({"type": "object", **tool.parameters}))
        for tool in request.tools
        if must_call or (tool.name not in withheld and not _told_to_finish(request.messages))
    ]
    if not must_call:
        options.append(_object(answer=embed(request.schema or {"type": "string", "minLength": 1})))
    return {"anyOf": options, "$defs": definitions}


def _told_to_finish(messages: Sequence[Message]) -> bool:
    """Whether it has just been asked for its final answer. A small model heeds that only if it has no choice."""
    return any(last.role == "notice" and last.text.endswith(prompt("finish")) for last in messages[-1:])


def _going_in_circles(messages: Sequence[Message]) -> set[str]:
    """The tools whose calls have only repeated earlier calls and results since anything new was learned.

    Small models would repeat them for ever, so they are withheld until a call or the user brings something new.
    """
    calls = {call.id: call for message in messages for call in message.calls}
    seen: set[tuple[str, str, str]] = set()
    repeated: set[str] = set()
    for message in messages:
        if call := calls.get(message.call_id or ""):
            outcome = call.name, call.arguments, _CLOCK.sub("", message.text)
            repeated = repeated | {call.name} if outcome in seen else set()
            seen.add(outcome)
        elif message.role != "assistant" and message.text != prompt("looping"):
            seen, repeated = set(), set()
    return repeated


def _rebase(node: Any, root: str) -> Any:
    """A schema with its own references pointed at its new place."""
    if isinstance(node, list | tuple):
        return [_rebase(item, root) for item in node]
    if not isinstance(node, Mapping):
        return node
    moved = {key: _rebase(value, root) for key, value in node.items()}
    if isinstance(reference := node.get("$ref"), str) and reference.startswith("#"):
        moved["$ref"] = root + reference[1:]
    return moved


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
