"""Runs that book an order, against two loopback endpoints that fail a fifth of their requests.

    python -m benchmarks.chaos

It fails if under 99.5% end ok, or if any is wrong, repeats its booking, is refused, or leaves a socket or a task.
"""

import argparse
import asyncio
import gc
import json
import random
import re
import socket
import statistics
import sys
import time
from collections import Counter
from dataclasses import dataclass, field, replace

from tests.provider import Answer, Call, Exchange, Failure, Provider

from gearshift import Budget, GearshiftError, Limits, Model, Orchestrator, Result
from gearshift.events import TextDelta

FAULTS = ("429", "500", "529", "reset", "cut", "stall")
FAULT_RATE = 0.2
TARGET = 0.995
MODELS = {
    "chat": {"id": "openai/test"},
    "messages": {"id": "anthropic/claude-sonnet-5-5"},
    "responses": {"id": "openai/gpt-6.2-sol"},
    "websocket": {"id": "openai/gpt-6.2-sol", "transport": "websocket"},
}


@dataclass
class Report:
    statuses: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    bookings: Counter[int] = field(default_factory=Counter)
    faults_met: Counter[int] = field(default_factory=Counter)
    """By order."""
    errors: list[str] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    requests: int = 0
    wrong: int = 0
    """Runs that ended ok with the wrong output, without their booking, or having shown the user other text."""
    refused: int = 0
    """Requests that broke a rule of the protocol, which a failover could hide."""
    sockets_left: int = 0
    tasks_left: int = 0

    @property
    def repeated(self) -> int:
        return sum(count > 1 for count in self.bookings.values())

    @property
    def holds(self) -> bool:
        flaws = self.wrong + self.repeated + self.refused + self.sockets_left + self.tasks_left
        return not flaws and self.statuses["ok"] >= TARGET * self.statuses.total()


def confirmation(order: int, receipt: int) -> str:
    return f"Order {order} is booked, and its receipt is {receipt} in full."


def receipt_of(order: int) -> int:
    return 7 * order + 1_000


def respond(exchange: Exchange, chance: random.Random, report: Report) -> Answer | Failure:
    """Call the tool, or confirm what it returned. A stream may break at any of its deltas, or before the first."""
    report.requests += 1
    text = json.dumps(exchange.body.get("messages") or exchange.body["input"])
    order, receipt = int(re.findall(r"Book order (\d+)", text)[0]), re.search(r"receipt=(\d+)", text)
    answer = Answer(confirmation(order, int(receipt[1]))) if receipt else Answer(calls=[Call("book", {"order": order})])
    answer = replace(answer, first_token=chance.uniform(0.02, 0.06))
    if exchange.dialect != "chat":
        answer.reasoning = "Next."
    if chance.random() >= FAULT_RATE:
        return answer
    fault = chance.choice(FAULTS)
    report.faults[fault] += 1
    report.faults_met[order] += 1
    if fault.isdecimal():
        return Failure(int(fault), headers={"retry-after-ms": "200"} if fault == "429" else {})
    fault = chance.choice(["stall", "keepalive"]) if fault == "stall" else fault
    return replace(answer, fault=fault, after=chance.randrange(5 + 2 * bool(answer.reasoning)))


def open_sockets() -> int:
    return sum(type(each) is socket.socket and each.fileno() != -1 for each in gc.get_objects())


async def book_one(agent: Orchestrator, order: int, budget: Budget) -> tuple[Result[str], str]:
    """The result, and the text that the user was given. Every other run is streamed."""
    task = f"Book order {order}."
    if order % 2:
        result = await agent.run(task, route="standard", budget=budget)
        return result, result.output
    async with agent.stream(task, route="standard", budget=budget) as run:
        shown = "".join([event.text async for event in run if isinstance(event, TextDelta)])
    return run.result, shown


async def measure(
    runs: int, width: int, *, seed: int, backend: str = "direct", protocol: str = "chat", limits: Limits | None = None
) -> Report:
    report, chance, orders = Report(), random.Random(seed), iter(range(runs))

    async def book(order: int) -> str:
        """Book an order."""
        report.bookings[order] += 1
        return f"receipt={receipt_of(order)}"

    async def work(agent: Orchestrator) -> None:
        for order in orders:
            try:
                result, shown = await book_one(agent, order, Budget(seconds=60))
            except GearshiftError as error:
                report.statuses["error"] += 1
                report.errors.append(f"Order {order} met {report.faults_met[order]} faults and raised: {error}")
                continue
            report.statuses[result.status] += 1
            report.seconds.append(result.timing.wall)
            right = result.output == shown == confirmation(order, receipt_of(order)) and report.bookings[order]
            report.wrong += result.status == "ok" and not right

    first, second = (Provider(respond=lambda each: respond(each, chance, report), record=False) for _ in range(2))
    async with first, second:
        sockets, tasks = open_sockets(), asyncio.all_tasks()
        roots = [each.url + ("" if protocol == "messages" else "/v1") for each in (first, second)]
        models = [Model(**MODELS[protocol], base_url=root, backend=backend) for root in roots]
        async with Orchestrator(standard=models, tools=[book], limits=limits) as agent:
            await asyncio.gather(*(work(agent) for _ in range(width)))
        await asyncio.sleep(0.3)  # the servers' ends of the connections close in this process too
        report.sockets_left, report.tasks_left = max(0, open_sockets() - sockets), len(asyncio.all_tasks() - tasks)
    report.refused = first.refusals + second.refusals
    return report


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=2_000)
    parser.add_argument("--width", type=int, default=100, help="runs at a time")
    parser.add_argument("--backend", choices=["direct", "litellm"], default="direct")
    parser.add_argument("--protocol", choices=MODELS, default="chat")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    started = time.perf_counter()
    report = asyncio.run(
        measure(options.runs, options.width, seed=options.seed, backend=options.backend, protocol=options.protocol)
    )
    cuts = statistics.quantiles(report.seconds, n=100)
    print(f"{report.statuses['ok'] / options.runs:.2%} ok: {dict(report.statuses)}")
    print(f"{report.faults.total():,} of {report.requests:,} requests failed: {dict(report.faults)}")
    print(f"Silently wrong: {report.wrong}. Effects repeated: {report.repeated}. Requests refused: {report.refused}.")
    print(f"Sockets left: {report.sockets_left}. Tasks left: {report.tasks_left}.")
    print(
        f"A run took {cuts[49]:.2f} s (p50) and {cuts[98]:.1f} s (p99); all took {time.perf_counter() - started:.0f} s."
    )
    for error in report.errors:
        print(error)
    return 0 if report.holds else 1


if __name__ == "__main__":
    sys.exit(main())
