"""How late the first run of a new process returns, when its model is too slow for its deadline.

It is timed from outside, once `async with agent:` has warmed it up. The target is 100 ms.
"""

import asyncio
import sys
import time
from statistics import median

from benchmarks.speed.contenders.gearshift import orchestrator
from benchmarks.speed.processes import Process
from benchmarks.speed.tools import add
from benchmarks.speed.worker import expect

from gearshift import Budget, Race

_RUNS = {
    "One step": {},
    "A race": {"route": Race("fast", "standard")},
    "With a check": {"check": lambda answer: True},
    "Planned": {"plan": True},
}
_DEADLINES = (0.01, 0.2)
_ROUNDS = 3
_TARGET = 0.1


def report(url: str) -> bool:
    def late(name: str, seconds: float) -> float:
        with Process(__spec__.name, url, name, seconds) as process:
            return float(process.read())

    print(f"| First run, ms late | {' | '.join(f'{each * 1e3:g} ms deadline' for each in _DEADLINES)} |\n|---|--:|--:|")
    met = True
    for name in _RUNS:
        medians = [median(late(name, seconds) for _ in range(_ROUNDS)) for seconds in _DEADLINES]
        met &= max(medians) <= _TARGET
        cells = (f"{each * 1e3:.1f}{', **missed**' * (each > _TARGET)}" for each in medians)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return met


async def first_run(url: str, name: str, seconds: float) -> float:
    async with orchestrator(url, [add]) as agent:
        started = time.perf_counter()
        result = await agent.run("count 1 5000 0", budget=Budget(seconds=seconds), **_RUNS[name])
        late = time.perf_counter() - started - seconds
    expect(result.status, "deadline")
    return late


if __name__ == "__main__":
    print(asyncio.run(first_run(sys.argv[1], sys.argv[2], float(sys.argv[3]))))
