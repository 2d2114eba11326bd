"""The cases. Each prints its figures, and returns whether it met its target."""

import asyncio
import os
import subprocess
from argparse import Namespace
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path
from statistics import median

from benchmarks.serve.model import WORDS
from benchmarks.serve.servers import Served, gearshift, litellm, session
from benchmarks.speed.processes import ENVIRONMENT

_TEXT = "".join(WORDS)
_CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_TOOLS = [{"type": "function", "function": {"name": "weather", "description": "The weather.", "parameters": _CITY}}]
_WORKLOADS = {
    "20 words, not streamed": ("words", {}),
    "20 words, streamed at once": ("words", {"stream": True}),
    "20 words, streamed 2 ms apart": ("words 0.002", {"stream": True}),
    "Two tool calls, streamed": ("weather", {"stream": True, "tools": _TOOLS}),
}
_ROUNDS = 5


async def _many(count: int, width: int, work: Callable[[int], Awaitable[None]]) -> None:
    numbers = iter(range(count))

    async def worker() -> None:
        for number in numbers:
            await work(number)

    await asyncio.gather(*(worker() for _ in range(width)))


async def proxy(provider: str, options: Namespace) -> bool:
    """One request at a time, by turns. Latency is the median to the reply's end, less that with no server between."""

    async def timed(server: Served, script: str, fields: dict, count: int) -> list[float]:
        replies = [await server.ask(script, **fields) for _ in range(count)]
        assert all(each.finish and (each.text == _TEXT or len(each.calls) == 2) for each in replies), replies[0]
        return [each.seconds for each in replies]

    count, met = max(1, round(40 * options.scale)), True
    async with session() as http, gearshift(provider) as ours, litellm(provider, options.litellm) as theirs:
        print("| Request | CPU ms: gearshift | litellm | ratio | Added ms: gearshift | litellm | ratio |")
        print("|---" + "|--:" * 6 + "|")
        for name, (script, fields) in _WORKLOADS.items():
            servers, seconds = (Served(provider, http), ours, theirs), ([], [], [])
            for server in servers:
                await timed(server, script, fields, 10)
            await asyncio.sleep(1.5)  # for what each does after its replies, here and below
            before = ours.cpu_seconds(), theirs.cpu_seconds()
            for _ in range(_ROUNDS):
                for server, taken in zip(servers, seconds, strict=True):
                    taken += await timed(server, script, fields, count)
            await asyncio.sleep(1.5)
            cpu = [
                (each.cpu_seconds() - start) / (_ROUNDS * count)
                for each, start in zip(servers[1:], before, strict=True)
            ]
            added = [median(each) - median(seconds[0]) for each in seconds[1:]]
            cells = (f"{1000 * a:.2f} | {1000 * b:.1f} | {a / b:.2f}" for a, b in (cpu, added))
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
            met &= all(a <= b / 5 for a, b in (cpu, added))
    print(f"The target is 0.20. Load average: {os.getloadavg()[0]:.1f}.")
    return met


async def deadline(provider: str, options: Namespace) -> bool:
    """The first request of each of six new servers, with a standard model that stalls."""
    replies = []
    for stream in (False, True) * 3:
        async with gearshift(provider) as server:
            replies.append(await server.ask("stall", seconds=2, stream=stream))
    right, slowest = sum(each.text == "From fast." for each in replies), max(each.seconds for each in replies)
    print(f"A 2 s deadline: {right} of {len(replies)} had the fast model's answer, the slowest in {slowest:.3f} s.")
    return right == len(replies) and slowest <= 2.1


async def streams(provider: str, options: Namespace) -> bool:
    """A word a second on each."""
    count, spoken = round(1_000 * options.scale), asyncio.Semaphore(0)
    async with gearshift(provider) as server:
        await server.ask("words")
        idle = server.resident_mb()
        asked = [asyncio.create_task(server.ask("words 1", stream=True, on_text=spoken.release)) for _ in range(count)]
        async with asyncio.timeout(60):
            for _ in asked:
                await spoken.acquire()
        still_open, busy = sum(not each.done() for each in asked), server.resident_mb()
        whole = sum((each.text, each.finish) == (_TEXT, "stop") for each in await asyncio.gather(*asked))
    print(f"{still_open:,} streams were open at once, in {busy:.0f} MB ({idle:.0f} when idle); {whole:,} ended whole.")
    return still_open == whole == count


async def memory(provider: str, options: Namespace) -> bool:
    """Tool loops of two turns, half of them streamed, 20 at a time. Each leaves a reply for the server to remember."""

    async def loop(number: int) -> None:
        fields = {"tools": _TOOLS, "stream": bool(number % 2)}
        calls = (await server.ask("weather", **fields)).calls
        results = ({"role": "tool", "tool_call_id": call["id"], "content": str(number)} for call in calls)
        messages = [{"role": "user", "content": "weather"}, {"role": "assistant", "tool_calls": calls}, *results]
        assert (await server.ask("", messages=messages, **fields)).text == f"It is {number} and {number}."

    step, sizes = round(5_000 * options.scale), []
    async with gearshift(provider) as server:
        for _ in range(10):
            await _many(step // 2, 20, loop)
            sizes.append(server.resident_mb())
    print(f"Resident MB after each {step:,} requests: {', '.join(f'{each:.1f}' for each in sizes)}.")
    return sizes[-1] <= 1.05 * sizes[1]


async def faults(provider: str, options: Namespace) -> bool:
    """Half are streamed, 100 at a time, with a 20 s deadline. The client never tries again."""

    async def order(number: int) -> None:
        heard = await server.ask(f"faulty {number}", seconds=20, stream=bool(number % 2))
        right = (heard.text, heard.finish) == (f"Order {number} is booked, and its receipt is in the post.", "stop")
        ends["right" if right else heard.error if heard.error and not heard.finish else "silently wrong"] += 1

    count, met = round(4_000 * options.scale), True
    for tiers in (("fast", "standard"), ("standard",)):
        ends: Counter[str] = Counter()
        async with gearshift(provider, tiers) as server:
            await _many(count, 100, order)
        print(f"A fifth of requests failing, {' and '.join(tiers)}: {ends['right'] / count:.2%} right. {dict(ends)}")
        met &= ends["right"] >= 0.995 * count and not ends["silently wrong"]
    return met


async def clients(provider: str, options: Namespace) -> bool:
    """Other people's clients, given only the address. Each prints a streamed tool loop's answer, then a typed one."""
    folder, python, met = Path(__file__).parent / "clients", options.peers.absolute(), True
    programs = {
        "openai for Node": (["node", "--input-type=module"], "openai.mjs"),
        "pydantic-ai": ([python], "with_pydantic_ai.py"),
        "pydantic-ai, by chat completions": ([python, "-", "--chat"], "with_pydantic_ai.py"),
        "openai-agents": ([python], "with_openai_agents.py"),
        "openai-agents, by chat completions": ([python, "-", "--chat"], "with_openai_agents.py"),
    }
    async with gearshift(provider) as server:
        address = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "sk-benchmark"}
        for name, (command, file) in programs.items():
            source = (folder / file).read_text()
            ran = subprocess.run(
                command, input=source, text=True, capture_output=True, cwd=options.node, env=ENVIRONMENT | address
            )
            right = ran.stdout.splitlines() == ["It is dry in Oslo and dry in Rome.", "Oslo 4"]
            print(f"{name}: {'both right' if right else ran.stdout + ran.stderr}")
            met &= right
    return met
