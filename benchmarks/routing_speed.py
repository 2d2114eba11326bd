"""Times routing decisions beside the runs that they belong to, and watches memory over many runs.

    python benchmarks/routing_speed.py [RUNS]

Times are the thread's CPU time. Every task is different and every answer is learned from, so little can be reused.
"""

import asyncio
import random
import resource
import sys
import time
from statistics import quantiles

import anyio
import looptime

from gearshift import Backend, Budget, Model, Orchestrator
from gearshift.backend import Reply, Request
from gearshift.routing import router

TARGET = 0.0005
draw = random.Random(0)


class Simulated(Backend):
    async def stream(self, request: Request, reply: Reply) -> None:
        seconds, wrong = (0.4, 0.25) if request.model.id == "fast" else (2.0, 0.1)
        await anyio.sleep(seconds * draw.lognormvariate(0, 0.4))
        reply.add_text("wrong" if draw.random() < wrong else "right")
        reply.finish()


async def is_right(answer: str) -> bool:
    return answer == "right"


async def measure(name: str, runs: int, **options) -> float:
    decisions, whole, peaks, decide = [], [], [], router.decide

    async def timed(*arguments):
        started = time.thread_time()
        decided = await decide(*arguments)
        decisions.append(time.thread_time() - started)
        return decided

    router.decide = timed
    agent = Orchestrator(**{tier: Model(tier, backend=Simulated(), price=(1, 4)) for tier in ("fast", "standard")})
    for number in range(1, runs + 1):
        task = " ".join("".join(draw.choices("abcdefgh", k=4)) for _ in range(draw.randint(5, 60)))
        started = time.thread_time()
        result = await agent.run(task, plan=False, **options)
        whole.append(time.thread_time() - started)
        result.feedback(correct=result.output == "right")
        if number in (runs // 2, runs):
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    router.decide = decide
    cuts, run = quantiles(decisions[100:], n=100), quantiles(whole[100:], n=100)[49]
    print(
        f"| {name} | {cuts[49] * 1e6:.0f} | {cuts[98] * 1e6:.0f} | {cuts[49] / run:.0%} | {peaks[1] / peaks[0]:.2f} |"
    )
    return cuts[98]


async def main(runs: int) -> bool:
    print("| Step | median µs | p99 µs | share of a run's CPU | peak memory, end over halfway |\n|---|---|---|---|---|")
    await measure("no check", runs)
    p99 = await measure("a check and a deadline", runs, check=is_right, budget=Budget(seconds=4))
    print(f"\nThe target for p99 with a check is {TARGET * 1e6:.0f} µs{': **missed**' * (p99 > TARGET)}.")
    return p99 <= TARGET


if __name__ == "__main__":
    with asyncio.Runner(loop_factory=lambda: looptime.new_event_loop(noop_cycles=0)) as runner:
        sys.exit(not runner.run(main(int(sys.argv[1]) if sys.argv[1:] else 20_000)))
