from contextlib import AsyncExitStack

import aiohttp
import openai
import pytest
from tests.provider import Provider

from gearshift import Model, Orchestrator
from gearshift_adapters.server import Server


@pytest.fixture
async def provider():
    async with Provider() as provider:
        yield provider


@pytest.fixture
async def serve(provider):
    """Starts a server, by default of one model at `provider`, and gives the official client of it."""
    async with AsyncExitStack() as stack:

        async def serve(agent=None, **options):
            large = Model("openai/large", base_url=f"{provider.url}/v1", api_key="sk-upstream-secret", price=(10, 30))
            agent = await stack.enter_async_context(agent or Orchestrator(standard=large))
            url = await stack.enter_async_context(Server(agent, **options).listen(grace=0))
            client = openai.AsyncOpenAI(base_url=url, api_key=options.get("key", "unused"), max_retries=0)
            return await stack.enter_async_context(client)

        yield serve


@pytest.fixture
async def http():
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        yield session
