"""One contender in a process of its own. Sent a list of accounts, it prints each task's time and correctness.

python -m benchmarks.speed.routed.worker CONTENDER URL
"""

import asyncio
import json
import sys
import time

from benchmarks.speed.routed import contenders, tasks

_SECONDS_APART = 0.6


async def timed(ask, account: int, *, checked: bool, delay: float) -> tuple[float, bool]:
    await asyncio.sleep(delay)
    started = time.perf_counter()
    answer = await ask(tasks.question(account), tasks.check_for(account) if checked else None)
    return time.perf_counter() - started, tasks.is_right(account, answer)


async def play(ask, accounts: list[int], *, checked: bool) -> list[tuple[float, bool]]:
    delays = ((number + checked / 2) * _SECONDS_APART for number in range(len(accounts)))
    plays = (timed(ask, account, checked=checked, delay=delay) for account, delay in zip(accounts, delays, strict=True))
    return await asyncio.gather(*plays)


async def main(name: str, url: str) -> None:
    connect = getattr(contenders, name)
    async with connect(url, f"{name}-unchecked") as plain, connect(url, f"{name}-checked") as checked:
        print("ready", flush=True)
        accounts = json.loads(input())
        both = await asyncio.gather(play(plain, accounts, checked=False), play(checked, accounts, checked=True))
    print(json.dumps(dict(zip(("unchecked", "checked"), both, strict=True))), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
