"""Each contender is an async context manager of a URL and a key. It gives `ask(task, check)`, which returns the answer.

With a check, a refused answer is sent back in the same transcript, and the answer is empty if none passes. The peers
run a turn's calls in parallel. They do not stream: none starts a call before the reply ends, so it would only cost CPU.
Each imports its own framework, since the peers are installed apart.
"""

from contextlib import asynccontextmanager

from benchmarks.speed.routed.tasks import REFUSAL, TOOLS, TRIES
from benchmarks.speed.routed.tiers import TIERS


@asynccontextmanager
async def gearshift(url, key, tiers=tuple(TIERS)):
    """One orchestrator, which learns from each task that ends."""
    from gearshift import Model, Orchestrator, Verdict, tool

    models = {tier: Model(f"openai/{tier}", base_url=url, api_key=key, price=TIERS[tier].price) for tier in tiers}
    async with Orchestrator(**models, tools=[tool(each, read_only=True, guessable=True) for each in TOOLS]) as agent:

        async def ask(task, check):
            def matches_books(answer):
                return Verdict(check(answer), REFUSAL)

            result = await agent.run(task, check=check and matches_books)
            return result.output if result.status == "ok" else ""

        yield ask


@asynccontextmanager
async def gearshift_cold(url, key, tiers=tuple(TIERS)):
    """A new orchestrator for every task. Making it and closing it are timed too."""
    async with gearshift(url, key, tiers):
        pass  # imports are not timed, for any contender

    async def ask(task, check):
        async with gearshift(url, key, tiers) as ask_once:
            return await ask_once(task, check)

    yield ask


def gearshift_standard(url, key):
    return gearshift_cold(url, key, ["standard"])


@asynccontextmanager
async def agno(url, key):
    from agno.agent import Agent
    from agno.models.message import Message
    from agno.models.openai import OpenAIChat

    agent = Agent(model=OpenAIChat(id="standard", base_url=url, api_key=key), tools=list(TOOLS), telemetry=False)

    async def say(history, text):
        run = await agent.arun([*history, Message(role="user", content=text)])
        return run.content, run.messages

    yield _retrying(say)


@asynccontextmanager
async def openai_agents(url, key):
    from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
    from openai import AsyncOpenAI

    set_tracing_disabled(True)
    async with AsyncOpenAI(base_url=url, api_key=key) as client:
        model = OpenAIChatCompletionsModel("standard", client)
        agent = Agent(name="agent", model=model, tools=list(map(function_tool, TOOLS)))

        async def say(history, text):
            run = await Runner.run(agent, [*history, {"role": "user", "content": text}])
            return run.final_output, run.to_input_list()

        yield _retrying(say)


@asynccontextmanager
async def langgraph(url, key):
    from benchmarks.speed.contenders.langgraph import tool_loop

    graph = tool_loop(url, TOOLS, key)

    async def say(history, text):
        messages = (await graph.ainvoke({"messages": [*history, ("user", text)]}))["messages"]
        return messages[-1].content, messages

    yield _retrying(say)


@asynccontextmanager
async def pydantic_ai(url, key):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("standard", provider=OpenAIProvider(base_url=url, api_key=key))
    async with Agent(model, tools=TOOLS) as agent:

        async def say(history, text):
            run = await agent.run(text, message_history=history)
            return run.output, run.all_messages()

        yield _retrying(say)


def _retrying(say):
    async def ask(task, check):
        history = []
        for text in [task, *[REFUSAL] * (TRIES - 1)]:
            answer, history = await say(history, text)
            if not check or check(answer):
                return answer
        return ""

    return ask
