"""The bare loop, with litellm in place of aiohttp."""

from contextlib import asynccontextmanager

import litellm
from benchmarks.speed.contenders.bare import add_to_call, tool_loop


@asynccontextmanager
async def connect(url, tools):
    async def turn(**request):
        text, calls = [], {}
        async for chunk in await litellm.acompletion("openai/standard", api_base=url, api_key="none", **request):
            for choice in chunk.choices:
                text.append(choice.delta.content or "")
                for part in choice.delta.tool_calls or ():
                    add_to_call(calls, part.index, part.id, part.function.name, part.function.arguments)
        return "".join(text), list(calls.values())

    yield tool_loop(turn, tools)
    await litellm.close_litellm_async_clients()
