from contextlib import asynccontextmanager

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


@asynccontextmanager
async def connect(url, tools):
    model = OpenAIChatModel("standard", provider=OpenAIProvider(base_url=url, api_key="none"))
    async with Agent(model, tools=tools) as agent:

        async def ask(task, streamed):
            if not streamed:
                return (await agent.run(task)).output
            async with agent.run_stream(task) as run:
                return "".join([text async for text in run.stream_text(delta=True, debounce_by=None)])

        yield ask
