"""How much tool time hides behind inference and other tools, on the real clock and over a real socket.

python -m benchmarks.tool_overlap
"""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable

from tests.provider import Answer, Call, Provider

from gearshift import Model, Orchestrator, Plan, Step, tool

REPEATS = 5


@tool(read_only=True)
async def look(seconds: float) -> str:
    """Take this long."""
    await asyncio.sleep(seconds)
    return "seen"


async def timed(run: Callable[[], Awaitable[object]]) -> float:
    times = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        await run()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


async def main() -> None:
    calls = [Call("look", {"seconds": seconds}) for seconds in [2.0, *[0.2] * 7]]
    deltas = sum(1 + len(call.fragments()) for call in calls)
    reading = Answer(calls=calls, gap=2 / deltas)
    plan = Plan(
        [
            Step(id="a", tool="look", args={"seconds": 0.1}),
            Step(id="b", tool="look", args={"seconds": 1}),
            Step(id="c", tool="look", args={"seconds": 1}, needs=["a"]),
        ]
    )
    async with Provider(*[reading, "done"] * 2 * REPEATS, *["done"] * REPEATS) as provider:
        model = Model("openai/test", base_url=f"{provider.url}/v1")
        undeclared = tool(look, read_only=False)
        async with (
            Orchestrator(standard=model, tools=[look]) as early,
            Orchestrator(standard=model, tools=[undeclared]) as late,
        ):
            started_early = await timed(lambda: early.run("Look.", route="standard"))
            started_late = await timed(lambda: late.run("Look.", route="standard"))
            graph = await timed(lambda: early.run("Look.", plan=plan, route="standard"))
    print(f"Eight reads streamed over 2 s: {started_early:.2f} s, against {started_late:.2f} s after the reply ends")
    print(f"A (0.1 s) then C (1 s), beside B (1 s): {graph:.2f} s, or {graph / 1.1:.2f} times the critical path")


if __name__ == "__main__":
    asyncio.run(main())
