"""aiohttp and a loop, on OpenAI's Responses API."""

import json
from contextlib import asynccontextmanager

import aiohttp
from benchmarks.speed.contenders.loops import responses_loop


@asynccontextmanager
async def connect(url, tools):
    async with aiohttp.ClientSession(headers={"authorization": "Bearer none"}) as session:

        async def turn(**request):
            text, items = [], []
            async with session.post(f"{url}/responses", json=request) as response:
                response.raise_for_status()
                async for line in response.content:
                    if line.startswith(b"data: "):
                        event = json.loads(line[6:])
                        if event["type"] == "response.output_text.delta":
                            text.append(event["delta"])
                        elif event["type"] == "response.output_item.done":
                            items.append(event["item"])
            return "".join(text), items

        yield responses_loop(turn, tools)
