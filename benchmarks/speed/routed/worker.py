"""One contender in a process of its own. Sent a list of accounts, it prints each task's time and correctness.

python -m benchmarks.speed.routed.worker CONTENDER URL
"""

import asyncio
import json
import sys
import time
from random import random

from benchmarks.speed.routed import contenders, tasks

_SECONDS_APART = 0.7


async def timed(ask, account: int, *, checked: bool, delay: float) -> tuple[float, bool]:
    await asyncio.sleep(delay)
    started = time.perf_counter()
    answer = await ask(tasks.question(account), tasks.check_for(account) if checked else None)
    return time.perf_counter() - started, tasks.is_right(account, answer)


async def play(ask, accounts: list[int], *, checked: bool) -> list[tuple[float, bool]]:
    """Each task starts at a random moment of its slot, so that contenders do not all want the processor at once."""
    starts = {account: (number + random()) * _SECONDS_APART for number, account in enumerate(accounts)}
    return await asyncio.gather(*(timed(ask, each, checked=checked, delay=starts[each]) for each in accounts))


async def main(name: str, url: str) -> None:
    connect = getattr(contenders, name)
    async with connect(url, f"{name}-unchecked") as plain, connect(url, f"{name}-checked") as checked:
        print("ready", flush=True)
        accounts = json.loads(input())
        both = await asyncio.gather(play(plain, accounts, checked=False), play(checked, accounts, checked=True))
    print(json.dumps(dict(zip(("unchecked", "checked"), both, strict=True))), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
