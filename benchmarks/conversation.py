"""Time to first text in live conversations, over loopback HTTP with first-token times replayed from LLMPerf.

python -m benchmarks.conversation FOLDER, where FOLDER is a checkout of github.com/ray-project/llmperf-leaderboard
"""

import argparse
import asyncio
import json
import math
import os
import random
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import aiohttp
from benchmarks.hedging import first_token_times
from tests.provider import Answer, Call, Exchange, Tokens

from gearshift import Limits, Model, Orchestrator, tool
from gearshift.events import TextDelta

# The utterances are model-written. Each kind has its share of a conversation's 20 turns.
PREPARED = {"Hello!": "Hello, how can I help?", "Thank you.": "You're welcome.", "When do you open?": "At nine."}
PLAIN = [
    "What should I see on a first visit to Lisbon?",
    "Is tap water safe to drink there?",
    "Hello, do I need a plug adapter?",
    "How much should I tip?",
    "Say that again, more slowly.",
    "里斯本有什么好吃的",
    "वहाँ कौन सी भाषा बोली जाती है?",
]
LOOKUPS = ["Will it rain tomorrow?", "Is my flight on time?", "Is there a table free at eight?"]
HARD = ["Plan three days there for under 400 euros.", "Compare the train and the bus for my whole trip."]
MIX = [(list(PREPARED), 3), (PLAIN, 13), (LOOKUPS, 3), (HARD, 1)]
REPLY = [f" {word}" for word in ("Here is a short spoken answer of ten plain words. " * 3).split()]
TIERS = {"fast": ("groq_70b", 1_000, 3), "standard": ("together_70b", 80, 0)}
"""Whose first-token times, tokens a second, and stalls in each 100 calls."""
STALL_SECONDS, STEADY_SECONDS = 5, 0.2


@cache
def delays(model: str) -> Iterator[float]:
    """In the provider's process. Every arm has model names of its own, and draws the same sequence."""
    name, _, stalls = TIERS[model.split("-")[0]]
    recorded = first_token_times(next(Path(os.environ["LLMPERF"]).glob(f"**/individual/{name}.json")))
    chance = random.Random(f"{name} {os.environ['SEED']}")
    while True:
        stalled = chance.sample(range(100), stalls)
        yield from (STALL_SECONDS if call in stalled else chance.choice(recorded) for call in range(100))


def respond(exchange: Exchange) -> Answer:
    tokens = Tokens(input=len(json.dumps(exchange.body)) // 4, output=len(REPLY))
    if exchange.model == "steady":
        return Answer(REPLY, first_token=STEADY_SECONDS, gap=0.001, tokens=tokens)
    last = exchange.body["messages"][-1]["content"] or ""
    calls = [Call("look_up", {"question": "it"})] if last.endswith(tuple(LOOKUPS)) else []
    calls += [Call("work_in_background", {"task": "Work it out."})] if last.endswith(tuple(HARD)) else []
    rate = TIERS[exchange.model.split("-")[0]][1]
    return Answer(
        [] if calls else REPLY, calls=calls, first_token=next(delays(exchange.model)), gap=1 / rate, tokens=tokens
    )


@tool(read_only=True)
async def look_up(question: str) -> str:
    """Look something up."""
    await asyncio.sleep(0.6)
    return "Yes."


@dataclass
class Timed:
    kind: str
    first_text: float
    own_words: float
    """Seconds until text other than the acknowledgement."""


async def converse(agent: Orchestrator, seed: str) -> list[Timed]:
    chance, timed = random.Random(seed), []
    script = [chance.choice(utterances) for utterances, count in MIX for _ in range(count)]
    async with agent.conversation(replies=PREPARED) as chat:
        for utterance in chance.sample(script, len(script)):
            await asyncio.sleep(chance.uniform(0, 0.2))
            start = time.perf_counter()
            async with chat.say(utterance) as turn:
                times = [time.perf_counter() - start async for event in turn if isinstance(event, TextDelta)]
            turn.result.raise_for_status()
            kind = "prepared" if turn.prepared else "acknowledged" if turn.acknowledged else "direct"
            timed.append(Timed(kind, times[0], times[turn.acknowledged]))
    return timed


def quantile(times: list[float], share: float) -> float:
    return sorted(times)[math.ceil(share * len(times)) - 1]


def within(times: list[float], seconds: float) -> float:
    return sum(each <= seconds for each in times) / len(times)


def row(name: str, times: list[float]) -> None:
    if times:
        spread = " | ".join(f"{quantile(times, share) * 1e3:,.1f}" for share in (0.5, 0.95, 0.99))
        print(f"| {name} | {len(times)} | {within(times, 0.5):.1%} | {within(times, 0.8):.1%} | {spread} |", flush=True)


async def compare(url: str, seed: int) -> dict[str, bool]:
    def model(name: str) -> Model:
        return Model(f"openai/{name}", base_url=url)

    arms = {
        "gearshift": {"fast": model("fast-routed"), "standard": model("standard-routed")},
        "Always fast": {"standard": model("fast-alone"), "limits": Limits(hedges=0)},
        "Always standard": {"standard": model("standard-alone"), "limits": Limits(hedges=0)},
    }
    print("| | Turns | In 500 ms | In 800 ms | p50, ms | p95 | p99 |\n|---|" + "--:|" * 6)
    targets = {}
    for name, options in arms.items():
        async with Orchestrator(tools=[look_up], **options) as agent:
            calls = await asyncio.gather(*(converse(agent, f"{seed} {number}") for number in range(10)))
        turns = [turn for call in calls for turn in call]
        first = [turn.first_text for turn in turns if turn.kind != "prepared"]
        row(f"{name}: first text", first)
        if name == "gearshift":
            prepared = [turn.first_text for turn in turns if turn.kind == "prepared"]
            row("- turns with no acknowledgement", [turn.first_text for turn in turns if turn.kind == "direct"])
            row("- acknowledgements", [turn.first_text for turn in turns if turn.kind == "acknowledged"])
            row("- the model's words after one", [turn.own_words for turn in turns if turn.kind == "acknowledged"])
            row("Prepared replies, counted nowhere else", prepared)
            targets["95% in 500 ms"], targets["99% in 800 ms"] = within(first, 0.5) >= 0.95, within(first, 0.8) >= 0.99
            targets["prepared replies under 5 ms"] = max(prepared) < 0.005
    return targets


async def crowd(speakers: list[Callable[[], Awaitable[float]]], seed: int) -> tuple[list[float], float]:
    """Each takes four turns, 0 to 4 s apart. Returns how long text came after the provider's delay, and CPU a turn."""

    async def speak(number: int) -> list[float]:
        chance, added = random.Random(f"{seed} {number}"), []
        for _ in range(4):
            await asyncio.sleep(chance.uniform(0, 4))
            added.append(await speakers[number]() - STEADY_SECONDS)
        return added

    start = time.process_time()
    times = [each for added in await asyncio.gather(*map(speak, range(len(speakers)))) for each in added]
    return times, (time.process_time() - start) / len(times)


async def overhead(url: str, seed: int) -> dict[str, bool]:
    async def bare() -> float:
        start, body = time.perf_counter(), {"model": "steady", "stream": True, "messages": [{"content": PLAIN[0]}]}
        async with session.post(f"{url}/chat/completions", json=body) as response:
            times = [time.perf_counter() - start async for line in response.content if b"Here" in line]
        return times[0]

    async def framed(chat) -> float:
        start = time.perf_counter()
        async with chat.say(PLAIN[0]) as turn:
            times = [time.perf_counter() - start async for event in turn if isinstance(event, TextDelta)]
        return times[0]

    async with aiohttp.ClientSession() as session:
        floor = await crowd([bare] * 100, seed)
    async with AsyncExitStack() as stack:
        agent = await stack.enter_async_context(
            Orchestrator(fast=Model("openai/steady", base_url=url), tools=[look_up])
        )
        chats = [await stack.enter_async_context(agent.conversation()) for _ in range(100)]
        added = await crowd([partial(framed, chat) for chat in chats], seed)
    print("\n| 100 conversations: ms after the provider's delay | p50 | p95 | CPU a turn |\n|---|--:|--:|--:|")
    for name, (times, cpu) in (("A bare HTTP client", floor), ("gearshift", added)):
        print(f"| {name} | {quantile(times, 0.5) * 1e3:.1f} | {quantile(times, 0.95) * 1e3:.1f} | {cpu * 1e3:.1f} |")
    return {"under 10 ms added at p95": quantile(added[0], 0.95) - quantile(floor[0], 0.95) < 0.01}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=("compare", "overhead"))
    options = parser.parse_args()
    for name, _, _ in TIERS.values():
        if not any(options.folder.glob(f"**/individual/{name}.json")):
            parser.error(f"{options.folder} holds no raw_data/individual/{name}.json.")
    command = [sys.executable, "-m", "tests.provider", "--respond", "benchmarks.conversation:respond"]
    settings = os.environ | {"LLMPERF": str(options.folder), "SEED": str(options.seed)}
    targets: dict[str, bool] = {}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=settings) as provider:
        url = f"{provider.stdout.readline().strip()}/v1"
        for part in (compare, overhead):
            if options.only in (None, part.__name__):
                targets |= asyncio.run(part(url, options.seed))
    print("\nThe turns are model-written and the timing is replayed.")
    print(f"The load average was {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores.")
    if missed := [name for name, met in targets.items() if not met]:
        sys.exit(f"Missed: {'; '.join(missed)}.")


if __name__ == "__main__":
    main()
