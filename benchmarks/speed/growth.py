"""How gearshift's CPU time and memory grow with the size of a job, and with the number of runs that it has done."""

import asyncio
import gc
import json
import resource
import sys
import time
import tracemalloc
from functools import partial

from benchmarks.speed import tools
from benchmarks.speed.contenders.gearshift import orchestrator
from benchmarks.speed.processes import Process
from benchmarks.speed.worker import count, expect, words

from gearshift import Budget, Limits, Orchestrator, Plan, Step, tool
from gearshift.events import TextDelta
from gearshift.testing import Call, ScriptedBackend, Turn

_LINEAR = 15
"""The most that ten times the size may cost. Quadratic growth would be a hundred."""
_CPU_LIMITS = {"Model steps side by side": 12, "Concurrent runs": 12}
_RUNS = 20_000
_FLAT = 1.05


@tool(writes="path")
async def touch(path: str) -> str:
    """Touch a file."""
    await asyncio.sleep(0)
    return path


async def chain(agent: Orchestrator, size: int) -> None:
    steps = [Step(id=f"s{n}", tool="add", args={"a": f"${{s{n - 1}}}" if n else 0, "b": 1}) for n in range(size)]
    expect((await agent.run("words 1", plan=Plan(steps))).output, str(size))


async def planned(agent: Orchestrator, size: int) -> None:
    expect((await agent.run(f"steps {size}", plan=True, output=int)).output, size)


async def fan(step, agent: Orchestrator, size: int, **options) -> None:
    steps = [Step(id=f"s{n}", **step(n)) for n in range(size)]
    last = Step(id="last", tool="add", args={"a": 1, "b": 1}, needs=[each.id for each in steps])
    result = await agent.run("words 1", plan=Plan([*steps, last]), **options)
    expect([each.status for each in result.steps], ["ok"] * (size + 1))


async def reply(agent: Orchestrator, size: int) -> None:
    async with agent.stream(f"words {size}") as run:
        expect("".join([event.text async for event in run if isinstance(event, TextDelta)]), words(size))


async def long_call(agent: Orchestrator, size: int) -> None:
    expect((await agent.run(f"long_call {size}")).output, "done")


async def crowd(agent: Orchestrator, size: int) -> None:
    await asyncio.gather(*(count(partial(_ask, agent), 1, start, milliseconds=300) for start in range(size)))


async def priced_fan(_: Orchestrator, size: int) -> None:
    """The money covers a few dozen calls at once, so most steps wait for it."""
    model = ScriptedBackend(then=Turn("ok", first_token=0.01)).model(price=(1, 5))
    agent = Orchestrator(standard=model, tools=[tools.add])
    await fan(lambda _: {"task": "words 1"}, agent, size, budget=Budget(usd=1))


async def long_loop(_: Orchestrator, size: int) -> None:
    async def read(page: int) -> str:
        return f"{page} {'x' * 14_000}"

    model = ScriptedBackend(*(Call("read", page=page) for page in range(size)), "done").model(window=32_000)
    agent = Orchestrator(standard=model, tools=[read], limits=Limits(turns=size + 5))
    expect((await agent.run("Read.", route="standard")).output, "done")


async def _ask(agent: Orchestrator, task: str, _: bool) -> str:
    return (await agent.run(task)).output


_JOBS = {
    "Tool steps in a chain": (chain, 100),
    "Tool steps that the planner writes": (planned, 100),
    "Tool steps that write a file each": (partial(fan, lambda n: {"tool": touch, "args": {"path": f"f{n}"}}), 100),
    "Tool steps that write one file": (partial(fan, lambda _: {"tool": touch, "args": {"path": "f"}}), 100),
    "Model steps side by side": (partial(fan, lambda _: {"task": "words 1"}), 100),
    "Model steps in a chain, sharing a risk": (
        partial(fan, lambda n: {"task": "words 1", "needs": [f"s{n - 1}"] if n else []}, budget=Budget(risk=1)),
        100,
    ),
    "Model steps side by side, under `usd`": (priced_fan, 100),
    "Turns with 14 kB results, compacted": (long_loop, 30),
    "Chunks of a reply": (reply, 5_000),
    "Words in a tool call": (long_call, 5_000),
    "Concurrent runs": (crowd, 200),
}


def report(url: str) -> bool:
    print("| Ten times the size | Size | CPU | Growth | Less collections | Peak memory | Growth |\n|---|" + "--:|" * 6)
    met = True
    for name, (_, size) in _JOBS.items():
        with Process(__spec__.name, url, name) as process:
            small, large = json.loads(process.read())
        slower, own, larger = (large[key] / small[key] for key in ("seconds", "own", "bytes"))
        limit = _CPU_LIMITS.get(name, _LINEAR)
        met &= slower <= limit and larger <= _LINEAR
        cells = [name, f"{10 * size:,}", f"{large['seconds']:.2f} s", _times(slower, limit), f"{own:.1f}x"]
        print(f"| {' | '.join(cells)} | {large['bytes'] / 1e6:.1f} MB | {_times(larger, _LINEAR)} |", flush=True)
    return met


def _times(growth: float, limit: float) -> str:
    return f"{growth:.1f}x{', **missed**' * (growth > limit)}"


def report_memory(url: str) -> bool:
    with Process(__spec__.name, url) as process:
        early, late = float(process.read()), float(process.read())
    missed = late / early > _FLAT
    print(
        f"Peak memory after {_RUNS:,} runs is {late / early:.3f}x that after {_RUNS // 4:,}{': **missed**' * missed}."
    )
    return not missed


async def measure(url: str, name: str) -> None:
    job, size = _JOBS[name]
    async with orchestrator(url, [tools.add, tools.search], limits=Limits(steps=2_000)) as agent:
        small, large = partial(job, agent, size), partial(job, agent, 10 * size)
        await small()
        pairs = [[await _cpu(small, 10), await _cpu(large, 1)] for _ in range(3)]
        costs = sorted(pairs, key=lambda pair: pair[1]["seconds"] / pair[0]["seconds"])[1]  # the median growth
        for cost, work in zip(costs, (small, large), strict=True):
            tracemalloc.start()
            await work()
            cost["bytes"] = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
    print(json.dumps(costs))


async def _cpu(work, repeats: int) -> dict[str, float]:
    """The seconds that it takes, and those that are its `own` and not the garbage collector's."""
    marks = []
    gc.collect()
    gc.callbacks.append(lambda *_: marks.append(time.process_time()))
    started = time.process_time()
    for _ in range(repeats):
        await work()
    seconds = time.process_time() - started
    gc.callbacks.pop()
    collecting = sum(marks[1::2]) - sum(marks[::2])
    return {"seconds": seconds / repeats, "own": (seconds - collecting) / repeats}


async def endure(url: str) -> None:
    """Every run has a task of its own, and one in four calls a tool."""
    async with orchestrator(url, [tools.add]) as agent:
        for done in range(20, _RUNS + 1, 20):
            await asyncio.gather(*(count(partial(_ask, agent), 1 + (n % 4 == 0), done + n) for n in range(20)))
            if done in (_RUNS // 4, _RUNS):
                print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, flush=True)


if __name__ == "__main__":
    asyncio.run(measure(*sys.argv[1:]) if sys.argv[2:] else endure(sys.argv[1]))
