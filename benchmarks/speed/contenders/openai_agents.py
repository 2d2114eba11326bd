from contextlib import asynccontextmanager

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI


@asynccontextmanager
async def connect(url, tools):
    set_tracing_disabled(True)
    async with AsyncOpenAI(base_url=url, api_key="none") as client:
        model = OpenAIChatCompletionsModel("standard", client)
        agent = Agent(name="agent", model=model, tools=list(map(function_tool, tools)))

        async def ask(task, streamed):
            if not streamed:
                return (await Runner.run(agent, task, max_turns=20)).final_output
            events = Runner.run_streamed(agent, task, max_turns=20).stream_events()
            raw = (event.data async for event in events if event.type == "raw_response_event")
            return "".join([each.delta async for each in raw if each.type == "response.output_text.delta"])

        yield ask
