from contextlib import asynccontextmanager

from agno.agent import Agent, RunEvent
from agno.models.openai import OpenAIChat


@asynccontextmanager
async def connect(url, tools):
    agent = Agent(model=OpenAIChat(id="standard", base_url=url, api_key="none"), tools=list(tools), telemetry=False)

    async def ask(task, streamed):
        if not streamed:
            return (await agent.arun(task)).content
        events = agent.arun(task, stream=True)
        return "".join([event.content or "" async for event in events if event.event == RunEvent.run_content])

    yield ask
