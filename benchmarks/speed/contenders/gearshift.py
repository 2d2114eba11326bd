"""gearshift with its defaults: the direct backend, the adaptive policy over two tiers, and a trace of every run."""

from contextlib import asynccontextmanager

from gearshift import Model, Orchestrator, tool
from gearshift.events import TextDelta

_NAMES = ("openai/fast", "openai/standard")
_DECLARED = {
    "search": {"read_only": True},
    "read_file": {"reads": "path"},
    "edit_file": {"writes": "path"},
    "run_tests": {"read_only": True},
    "lint": {"read_only": True},
}


def orchestrator(url, tools, backend="auto", names=_NAMES, **options):
    tiers = {
        tier: Model(name, base_url=url, api_key="none", backend=backend, price=price)
        for tier, name, price in zip(("fast", "standard"), names, ((0.1, 0.5), (2, 10)), strict=True)
    }
    return Orchestrator(**tiers, tools=[tool(each, **_DECLARED.get(each.__name__, {})) for each in tools], **options)


@asynccontextmanager
async def connect(url, tools, backend="auto", names=_NAMES):
    async with orchestrator(url, tools, backend, names) as agent:

        async def ask(task, streamed):
            if not streamed:
                return (await agent.run(task)).output
            async with agent.stream(task) as run:
                return "".join([event.text async for event in run if isinstance(event, TextDelta)])

        yield ask
