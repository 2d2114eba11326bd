"""How much a cap that a job fits slows it, on a virtual clock.

python -m benchmarks.job_cap
"""

import asyncio
import random
from typing import Any

import looptime
from tests.core.bulk.jobs import Billing, Journals, collect, timed

from gearshift.backend import Request
from gearshift.testing import Turn

TASKS = 500


def reply(request: Request) -> Turn:
    tokens = int(request.messages[0].text)
    return Turn("abc " * tokens, first_token=0.3, seconds=tokens / 33)


async def job(tasks: list[str], **options: Any) -> tuple[float, float, int]:
    """Its seconds, its bill and its requests."""
    model = Billing(then=reply)
    results, seconds = await timed(collect(model.agent(), tasks, **options))
    if any(each.status != "ok" for each in results):
        raise SystemExit("A task was not done.")
    return seconds, model.usd, len(model.requests)


async def main() -> None:
    chance = random.Random(0)
    workloads = {
        "10 tokens": ["10"] * TASKS,
        "5 to 50 tokens": [str(chance.randint(5, 50)) for _ in range(TASKS)],
        "long-tailed": [str(min(2_000, int(8 * chance.paretovariate(1.2)))) for _ in range(TASKS)],
    }
    for name, tasks in workloads.items():
        free, usd, _ = await job(tasks)
        for cap, options in (("usd", {}), ("job_usd", {"run_id": "job", "journal": Journals()})):
            seconds, _, requests = await job(tasks, **{cap: 5 * usd}, **options)
            print(f"{name}, {cap}: {seconds / free:.2f} times {free:.1f} s, {requests - TASKS} replies asked for again")


if __name__ == "__main__":
    with asyncio.Runner(loop_factory=lambda: looptime.new_event_loop(noop_cycles=0)) as runner:
        runner.run(main())
