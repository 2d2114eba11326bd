"""aiohttp and a loop, on Anthropic's Messages API."""

import json
from contextlib import asynccontextmanager

import aiohttp
from benchmarks.speed.contenders.loops import messages_loop


@asynccontextmanager
async def connect(url, tools):
    async with aiohttp.ClientSession(headers={"x-api-key": "none", "anthropic-version": "2023-06-01"}) as session:

        async def turn(**request):
            blocks = []
            async with session.post(f"{url}/messages", json={**request, "stream": True}) as response:
                response.raise_for_status()
                async for line in response.content:
                    if line.startswith(b"data: "):
                        add_event(blocks, json.loads(line[6:]))
            return blocks

        yield messages_loop(turn, tools)


def add_event(blocks, event):
    if event["type"] == "content_block_start":
        blocks.append(event["content_block"])
    elif event["type"] == "content_block_delta":
        for name, value in event["delta"].items():
            if name != "type":
                blocks[-1][name] = blocks[-1].get(name, "") + value
    elif event["type"] == "content_block_stop" and "partial_json" in blocks[-1]:
        blocks[-1]["input"] = json.loads(blocks[-1].pop("partial_json"))
