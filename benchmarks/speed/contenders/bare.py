"""aiohttp and a loop: no validation, retries, deadlines or records. It always streams."""

import asyncio
import json
from contextlib import asynccontextmanager

import aiohttp
from benchmarks.speed.contenders.loops import function_spec


@asynccontextmanager
async def connect(url, tools):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def turn(**request):
            text, calls = [], {}
            async with session.post(f"{url}/chat/completions", json={"model": "standard", **request}) as response:
                response.raise_for_status()
                async for line in response.content:
                    if not line.startswith(b"data: {"):
                        continue
                    for choice in json.loads(line[6:])["choices"]:
                        text.append(choice["delta"].get("content") or "")
                        for part in choice["delta"].get("tool_calls", ()):
                            add_to_call(calls, part["index"], part.get("id"), **part["function"])
            return "".join(text), list(calls.values())

        yield tool_loop(turn, tools)


def add_to_call(calls, index, id, name=None, arguments=None):
    if index not in calls:
        calls[index] = {"id": id, "type": "function", "function": {"name": name, "arguments": ""}}
    calls[index]["function"]["arguments"] += arguments or ""


def tool_loop(turn, tools):
    named = {tool.__name__: tool for tool in tools}
    specs = [{"type": "function", "function": function_spec(tool)} for tool in tools]
    options = {"tools": specs, "stream": True, "stream_options": {"include_usage": True}}

    async def use(call):
        result = named[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
        if asyncio.iscoroutine(result):
            result = await result
        return {"role": "tool", "tool_call_id": call["id"], "content": str(result)}

    async def ask(task, streamed):
        messages = [{"role": "user", "content": task}]
        while True:
            text, calls = await turn(messages=messages, **options)
            if not calls:
                return text
            messages.append({"role": "assistant", "tool_calls": calls})
            messages += [await use(calls[0])] if len(calls) == 1 else await asyncio.gather(*map(use, calls))

    return ask
