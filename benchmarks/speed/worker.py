"""One contender in a process of its own. It prints one measurement for each line that it is sent.

python -m benchmarks.speed.worker CONTENDER URL CASE
"""

import asyncio
import importlib
import sys
import time

from benchmarks.speed import tools

CHUNKS = 2_000


def words(number: int) -> str:
    return "".join(f" w{n}" for n in range(number))


def expect(answer: object, right: object) -> None:
    if answer != right:
        raise SystemExit(f"Wrong answer: {answer!r:.200} in place of {right!r:.200}")


async def count(ask, turns: int, start: int, *, milliseconds: int = 0, streamed: bool = True) -> None:
    expect(await ask(f"count {turns} {milliseconds} {start}", streamed), f"{start + turns - 1}{words(19)}")


async def turn(ask) -> float:
    """Ten-turn loops, for at least 0.3 s of CPU."""
    started, runs = time.process_time(), 0
    while (spent := time.process_time() - started) < 0.3:
        await count(ask, 10, runs)
        runs += 1
    return spent / runs / 10


async def chunk(ask) -> float:
    started, runs, right = time.process_time(), 0, words(CHUNKS)
    while (spent := time.process_time() - started) < 0.15:
        expect(await ask(f"words {CHUNKS}", True), right)
        runs += 1
    return spent / runs / CHUNKS


async def concurrent(ask, runs: int = 200) -> float:
    started = time.perf_counter()
    await asyncio.gather(*(count(ask, 3, start, milliseconds=300, streamed=False) for start in range(runs)))
    return time.perf_counter() - started


async def coding(ask) -> float:
    tools.reset_project()
    started = time.perf_counter()
    expect(await ask("coding 1", True), f"4 passed, clean{words(19)}")
    return time.perf_counter() - started


async def main(contender: str, url: str, case: str) -> None:
    connect = importlib.import_module(f"benchmarks.speed.contenders.{contender}").connect
    async with connect(url, _TOOLS.get(case, [tools.add])) as ask:
        if case == "coding":
            expect(await ask("words 5", True), words(5))
        else:
            await count(ask, 1 if case == "start" else 3, 0, streamed=case != "concurrent")
        print("ready", flush=True)
        for _ in sys.stdin:
            print(await _CASES[case](ask), flush=True)


_CASES = {"turn": turn, "sync": turn, "chunk": chunk, "concurrent": concurrent, "coding": coding}
_TOOLS = {"sync": [tools.sync_add], "coding": tools.CODING}

if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
