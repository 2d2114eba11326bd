"""How long a large trace takes to analyse, and how far `what_if` is from really running at that speed.

python -m benchmarks.trace_analysis [--real-clock]
"""

import argparse
import asyncio
import gc
import math
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

import looptime
from tests.core.telemetry.workloads import WORKLOADS, World, reads

from gearshift import Plan, Race, Result, Step, Trace
from gearshift.testing import Call

SPEEDS = [{"inference": 6}, {"tools": 2}, {"inference": 0.5, "tools": 4}]
CHAINS = 4
REPEATS = 5


async def large_trace(length: int) -> Trace:
    """A real run of so many steps: chains of raced steps, with shared reads and conflicting writes."""
    world = World()
    turns = [reads(0.5, 1, 2), [Call("write", key=key, seconds=0.3) for key in "aabbccdd"], reads(0.2, 0.4, 0.6, 0.8)]
    steps = [
        Step(id=f"s{number}", task="Do.", needs=[f"s{number - CHAINS}"] if number >= CHAINS else [])
        for number in range(length)
    ]
    result = await world.run(world.loop(*turns), plan=Plan(steps), route=Race("standard", "standard"))
    result.raise_for_status()
    return result.trace


def analysis_seconds(recorded: Trace) -> float:
    """Everything that a trace can work out, from nothing cached, in processor time."""
    trace = replace(recorded)
    gc.collect()
    started = time.process_time()
    timing = trace.timing
    _ = timing.by_step, timing.by_model, timing.by_tool, timing.wasted, timing.parallelism
    _ = trace.cost, trace.sequential_tokens, trace.critical_path, trace.what_if(inference=6), trace.what_if(tools=2)
    return time.process_time() - started


async def what_if_errors(real_clock: bool) -> dict[str, float]:
    """For each workload, the worst relative error over the speeds."""

    async def worst(number: int, workload: Callable[[World], Awaitable[Result[str]]]) -> float:
        await asyncio.sleep(0.5 * number if real_clock else 0)  # so that runs do not queue for the processor
        base, *reruns = await asyncio.gather(*(workload(World(**speeds)) for speeds in [{}, *SPEEDS]))
        pairs = zip(SPEEDS, reruns, strict=True)
        return max(abs(base.trace.what_if(**speeds) / rerun.timing.wall - 1) for speeds, rerun in pairs)

    await asyncio.gather(*(workload(World(1_000, 1_000)) for workload in WORKLOADS))  # imports and caches
    gc.collect()  # now, rather than in the middle of a timed run
    errors = await asyncio.gather(*(worst(number, workload) for number, workload in enumerate(WORKLOADS)))
    return {workload.__name__: error for workload, error in zip(WORKLOADS, errors, strict=True)}


def virtual_runner() -> asyncio.Runner:
    return asyncio.Runner(loop_factory=lambda: looptime.new_event_loop(noop_cycles=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real-clock", action="store_true", help="rerun the workloads in real time")
    real_clock = parser.parse_args().real_clock
    with asyncio.Runner() if real_clock else virtual_runner() as runner:
        errors = runner.run(what_if_errors(real_clock))
    name = max(errors, key=errors.__getitem__)
    print(f"what_if over {len(errors)} workloads at {len(SPEEDS)} speeds: worst error {errors[name]:.2%} ({name})")

    seconds, sizes = [], []
    with virtual_runner() as runner:
        length = math.ceil(10_000 * 100 / len(runner.run(large_trace(100)).spans)) + 5
    for times in (1, 10):
        with virtual_runner() as runner:
            trace = runner.run(large_trace(times * length))
        sizes.append(len(trace.spans))
        seconds.append(statistics.median(analysis_seconds(trace) for _ in range(REPEATS)))
        print(f"{sizes[-1]:,} spans: {seconds[-1]:.3f} s")
    growth = seconds[1] / seconds[0]
    print(f"{sizes[1] / sizes[0]:.1f} times the spans take {growth:.1f} times as long")
    if errors[name] > 0.05 or seconds[0] >= 1 or growth >= 15:
        sys.exit("A target was missed: an error of 5%, 1 s for the smaller trace, or 15 times that for the larger.")


if __name__ == "__main__":
    main()
