"""The tool loops that the bare clients and the SDKs share. They import no HTTP client."""

import json

_TYPES = {int: "integer", str: "string"}


def messages_loop(turn, tools):
    named = {tool.__name__: tool for tool in tools}
    specs = [function_spec(tool) for tool in tools]
    for each in specs:
        each["input_schema"] = each.pop("parameters")

    async def use(call):
        result = await named[call["name"]](**call["input"])
        return {"type": "tool_result", "tool_use_id": call["id"], "content": str(result)}

    async def ask(task, streamed):
        messages = [{"role": "user", "content": task}]
        while True:
            blocks = await turn(model="claude-sonnet-5-5", max_tokens=32_000, messages=messages, tools=specs)
            if not (results := [await use(block) for block in blocks if block["type"] == "tool_use"]):
                return "".join(block.get("text", "") for block in blocks)
            messages += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]

    return ask


def responses_loop(turn, tools):
    named = {tool.__name__: tool for tool in tools}
    specs = [{"type": "function", **function_spec(tool)} for tool in tools]
    options = {"model": "gpt-6.2-sol", "tools": specs, "include": ["reasoning.encrypted_content"], "stream": True}

    async def use(call):
        result = await named[call["name"]](**json.loads(call["arguments"]))
        return {"type": "function_call_output", "call_id": call["call_id"], "output": str(result)}

    async def ask(task, streamed):
        history = [{"role": "user", "content": task}]
        while True:
            text, items = await turn(input=history, **options)
            if not (results := [await use(item) for item in items if item["type"] == "function_call"]):
                return text
            history += items + results

    return ask


def function_spec(tool):
    fields = {name: {"type": _TYPES[kind]} for name, kind in tool.__annotations__.items() if name != "return"}
    parameters = {"type": "object", "properties": fields, "required": list(fields)}
    return {"name": tool.__name__, "description": tool.__doc__, "parameters": parameters}
