"""gearshift with its defaults: the direct backend, the adaptive policy over two tiers, and a trace of every run."""

from contextlib import asynccontextmanager

from gearshift import Model, Orchestrator, tool
from gearshift.events import TextDelta

_DECLARED = {
    "search": {"read_only": True},
    "read_file": {"reads": "path"},
    "edit_file": {"writes": "path"},
    "run_tests": {"read_only": True},
    "lint": {"read_only": True},
}


def orchestrator(url, tools, backend="auto", **options):
    tiers = {
        tier: Model(f"openai/{tier}", base_url=url, api_key="none", backend=backend, price=price)
        for tier, price in (("fast", (0.1, 0.5)), ("standard", (2, 10)))
    }
    return Orchestrator(**tiers, tools=[tool(each, **_DECLARED.get(each.__name__, {})) for each in tools], **options)


@asynccontextmanager
async def connect(url, tools, backend="auto"):
    async with orchestrator(url, tools, backend) as agent:

        async def ask(task, streamed):
            if not streamed:
                return (await agent.run(task)).output
            async with agent.stream(task) as run:
                return "".join([event.text async for event in run if isinstance(event, TextDelta)])

        yield ask
