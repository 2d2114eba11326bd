"""Anthropic's own SDK in the bare loop."""

from contextlib import asynccontextmanager

from anthropic import AsyncAnthropic
from benchmarks.speed.contenders.loops import messages_loop


@asynccontextmanager
async def connect(url, tools):
    async with AsyncAnthropic(base_url=url.removesuffix("/v1"), api_key="none") as client:

        async def turn(**request):
            async with client.messages.stream(**request) as stream:
                return [block.to_dict() for block in (await stream.get_final_message()).content]

        yield messages_loop(turn, tools)
