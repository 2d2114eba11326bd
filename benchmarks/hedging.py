"""What hedging does to first-token times drawn from LLMPerf's records, on a virtual clock.

python -m benchmarks.hedging FOLDER, where FOLDER is a checkout of github.com/ray-project/llmperf-leaderboard
"""

import argparse
import asyncio
import json
import random
import statistics
from pathlib import Path

import looptime

from gearshift import Orchestrator
from gearshift.testing import ScriptedBackend, Turn


def first_token_times(path: Path) -> list[float]:
    return [row["ttft_s"] for row in json.loads(path.read_text("utf-8")) if row["error_code"] is None]


def tail(times: list[float]) -> tuple[float, float]:
    """The 99th percentile, and the mean of the worst 1%."""
    worst = sorted(times)[-max(1, len(times) // 100) :]
    return worst[0], statistics.fmean(worst)


async def play(recorded: list[float], calls: int, seed: int) -> tuple[list[float], list[float], int]:
    """The time of each call's first request, the time that the call took, and the requests made."""
    chance, draws = random.Random(seed), []

    def draw(_: object) -> Turn:
        draws.append(chance.choice(recorded))
        return Turn("ok", first_token=draws[-1])

    alone, hedged = [], []
    async with Orchestrator(standard=ScriptedBackend(then=draw, hedged=True).model()) as agent:
        for _ in range(calls):
            first = len(draws)
            hedged.append((await agent.run("go", route="standard", plan=False)).timing.wall)
            alone.append(draws[first])
    return alone, hedged, len(draws)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--calls", type=int, default=2_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--endpoint", default="*", help="a pattern of endpoint names")
    options = parser.parse_args()
    if not (paths := sorted(options.folder.glob(f"**/raw_data/individual/{options.endpoint}.json"))):
        parser.error(f"{options.folder} holds no raw_data/individual/{options.endpoint}.json.")
    print("| Endpoint | p99, s | hedged | Worst 1%, s | hedged | Gain | More requests |\n|---|" + "--:|" * 6)
    for path in paths:
        with asyncio.Runner(loop_factory=lambda: looptime.new_event_loop(noop_cycles=0)) as runner:
            alone, hedged, requests = runner.run(play(first_token_times(path), options.calls, options.seed))
        (p99, worst), (hedged_p99, hedged_worst) = tail(alone), tail(hedged)
        times = " | ".join(f"{seconds:.2f}" for seconds in (p99, hedged_p99, worst, hedged_worst))
        print(f"| {path.stem} | {times} | {worst / hedged_worst:.1f}x | {requests / options.calls - 1:.1%} |")


if __name__ == "__main__":
    main()
