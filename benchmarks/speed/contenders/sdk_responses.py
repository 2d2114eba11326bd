"""OpenAI's own SDK in the bare loop."""

from contextlib import asynccontextmanager

from benchmarks.speed.contenders.loops import responses_loop
from openai import AsyncOpenAI


@asynccontextmanager
async def connect(url, tools):
    async with AsyncOpenAI(base_url=url, api_key="none") as client:

        async def turn(**request):
            text, items = [], []
            async for event in await client.responses.create(**request):
                if event.type == "response.output_text.delta":
                    text.append(event.delta)
                elif event.type == "response.output_item.done":
                    items.append(event.item.to_dict())
            return "".join(text), items

        yield responses_loop(turn, tools)
