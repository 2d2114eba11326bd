"""How busy `map` keeps an endpoint, how its memory grows, and whether a killed batch repeats anything.

python -m benchmarks.bulk [--only throughput|kills] [--journal] [--call-seconds N]
"""

import argparse
import asyncio
import json
import os
import random
import resource
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.provider import Answer, Call, Exchange, Provider

from gearshift import Model, Orchestrator

PLACES, CALL_SECONDS, TOOL_SECONDS = 64, 0.4, 0.5


async def record(name: str, ledger: str = "") -> str:
    """An effect that takes a while."""
    if ledger:
        with Path(ledger).open("a") as file:
            file.write(f"{name}\n")
    await asyncio.sleep(TOOL_SECONDS)
    return "recorded"


class Endpoint:
    """Has each task call the tool and then answer, and counts how busy its own places are."""

    def __init__(self, ledger: str = "", call_seconds: float = CALL_SECONDS) -> None:
        self.ledger = ledger
        self.call_seconds = call_seconds
        self.busy = self.most = 0
        self.calls: list[tuple[float, float]] = []
        self.chance = random.Random(0)
        self.doubted: set[str] = set()
        """The tasks whose effect it was told is unknown."""

    async def __call__(self, exchange: Exchange) -> Answer:
        started = time.monotonic()
        self.busy += 1
        self.most = max(self.most, self.busy)
        try:
            await asyncio.sleep(self.call_seconds * self.chance.uniform(0.5, 1.5))
        finally:
            self.busy -= 1
        self.calls.append((started, time.monotonic()))
        last = exchange.body["messages"][-1]
        if last["role"] == "user" and last["content"].startswith("task"):
            return Answer(calls=[Call("record", {"name": last["content"], "ledger": self.ledger})])
        if "unknown" in last["content"]:
            self.doubted.update(each["content"] for each in exchange.body["messages"] if each["role"] == "user")
        return Answer("done")

    def utilisation(self) -> float:
        """From the first request to the last reply, start and tail included."""
        span = max(end for _, end in self.calls) - min(start for start, _ in self.calls)
        return sum(end - start for start, end in self.calls) / (PLACES * span)


async def client(url: str, count: int, journal: bool) -> None:
    model, ok = Model("openai/test", base_url=url, concurrency=PLACES), 0
    with tempfile.TemporaryDirectory() as state:
        agent = Orchestrator(standard=model, tools=[record], state=state if journal else None)
        async with agent, agent.map((f"task {number}" for number in range(count)), run_id="bulk") as results:
            started = time.process_time()
            async for result in results:
                ok += result.status == "ok"
            seconds = time.process_time() - started
        stored = sum(file.stat().st_size for file in Path(state).glob("journal.*"))
    print(ok, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, seconds, stored)


async def throughput(journal: bool, call_seconds: float) -> None:
    peaks = []
    for count in (1_000, 10_000):
        endpoint = Endpoint(call_seconds=call_seconds)
        async with Provider(respond=endpoint, strict=False, record=False) as provider:
            command = [sys.executable, "-m", "benchmarks.bulk", "--client", f"{provider.url}/v1", str(count)]
            command += ["--journal"] * journal
            child = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
            ok, peak, seconds, stored = map(json.loads, (await child.communicate())[0].split())
        peaks.append(peak)
        print(f"{count:,} tasks: {ok:,} ok, {endpoint.utilisation():.1%} busy, at most {endpoint.most} calls at once")
        print(f"  a task took {seconds / count * 1e3:.1f} ms of CPU and {stored / count:,.0f} bytes of journal")
        print(f"  load average {os.getloadavg()[0]:.1f}")
    print(f"Peak memory of 10,000 tasks: {peaks[1] / peaks[0]:.2f} times that of 1,000")


async def kills(count: int = 1_500, times: int = 20) -> None:
    chance = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        tasks, out, ledger = (Path(scratch, name) for name in ("tasks.txt", "out.jsonl", "ledger"))
        tasks.write_text("".join(f"task {number}\n" for number in range(count)))
        endpoint = Endpoint(str(ledger))
        async with Provider(respond=endpoint, strict=False, record=False) as provider:
            command = [sys.executable, "-m", "gearshift_adapters.cli", "batch", str(tasks), "--out", str(out)]
            command += ["--base-url", f"{provider.url}/v1", "--standard", "test", "--state", scratch]
            command += ["--tools", "benchmarks.bulk:record", "--concurrency", "48"]
            killed = 0
            for _ in range(times):
                child, before = await asyncio.create_subprocess_exec(*command), len(endpoint.calls)
                while len(endpoint.calls) == before and child.returncode is None:
                    await asyncio.sleep(0.01)
                await asyncio.sleep(chance.uniform(0, 1.5))
                if child.returncode is None:
                    child.kill()
                    killed += 1
                await child.wait()
            await (await asyncio.create_subprocess_exec(*command)).wait()
        rows = [json.loads(line) for line in out.read_text().splitlines()]
        effects = Counter(ledger.read_text().splitlines())
    once = sum(n == 1 for n in Counter(row["id"] for row in rows if row["status"] == "ok").values())
    print(f"Killed {killed} times: {once:,} of {count:,} tasks done once, in {len(rows):,} rows")
    repeated = sum(n > 1 for n in effects.values())
    unbegun = {f"task {number}" for number in range(count)} - effects.keys()
    print(f"Effects repeated: {repeated}; reported to the model as unknown: {len(endpoint.doubted)}")
    print(f"Effects never begun: {len(unbegun)}, of which not so reported: {len(unbegun - endpoint.doubted)}")
    if repeated or unbegun - endpoint.doubted or not once == len(rows) == count:
        sys.exit("A task or an effect was lost or repeated.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["throughput", "kills"])
    parser.add_argument("--journal", action="store_true", help="journal the tasks of the throughput part")
    parser.add_argument("--call-seconds", type=float, default=CALL_SECONDS, help="the mean length of its calls")
    parser.add_argument("--client", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.client:
        asyncio.run(client(options.client[0], int(options.client[1]), options.journal))
    else:
        if options.only != "kills":
            asyncio.run(throughput(options.journal, options.call_seconds))
        if options.only != "throughput":
            asyncio.run(kills())
