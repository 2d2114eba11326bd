"""Memory over many runs on one orchestrator, each with a key, instructions and a tool of its own.

    python -m benchmarks.users [--runs 10000] [--backend direct] [--state]

The provider is in another process, and answers with the key that it was sent. One key in fifty is refused, and one is
told to wait. With --state, every run is journalled, and what is learned is stored.
Memory is what Python's allocator holds after a collection, and the process's resident size.
"""

import argparse
import asyncio
import gc
import resource
import sys
from tempfile import TemporaryDirectory

from benchmarks.speed.processes import Process
from tests.provider import Answer, Call, Exchange, Failure

from gearshift import Model, ModelError, Orchestrator, tool

_AT_ONCE = 50
_FLAT = 1.05


def respond(exchange: Exchange) -> Answer | Failure:
    user, last = int(exchange.key.removeprefix("sk-")), exchange.body["messages"][-1]
    if user % 50 == 1:
        return Failure(401, "Incorrect API key provided")
    if last["role"] == "tool":
        return Answer(f"{exchange.key} {last['content'].split()[0]}")
    if user % 50 == 2 and exchange.number % 2:
        return Failure(429, "Rate limit reached", headers={"retry-after-ms": "20"})
    return Answer(calls=[Call(f"orders_of_{user}")])


async def serve(agent: Orchestrator, user: int) -> None:
    async def orders() -> str:
        """List the customer's orders."""
        return f"order-{user}"

    own = {"tools": [tool(orders, name=f"orders_of_{user}", read_only=True)], "instructions": f"Serve user {user}."}
    try:
        result = await agent.run(f"What has user {user} ordered?", deps=user, run_id=f"run-{user}", **own)
    except ModelError:
        if user % 50 not in (1, 2):
            raise
    else:
        if result.output != f"sk-{user} order-{user}":
            raise SystemExit(f"User {user} was given {result.output!r}: {result.reason}")


async def measure(url: str, runs: int, backend: str, state: str | None) -> bool:
    async def key(context) -> str:
        return f"sk-{context.deps}"

    tiers = {tier: Model(f"openai/{tier}", base_url=url, api_key=key, backend=backend) for tier in ("fast", "standard")}
    rows = []
    print("| Runs | Allocated blocks | Peak resident |\n|--:|--:|--:|")
    async with Orchestrator(**tiers, state=state) as agent:
        for done in range(_AT_ONCE, runs + 1, _AT_ONCE):
            await asyncio.gather(*(serve(agent, user) for user in range(done - _AT_ONCE, done)))
            if done % (runs // 4) < _AT_ONCE:
                await agent._engine.config.stats.flush()  # a write in progress holds a second copy of what is learned
                gc.collect()
                rows.append((sys.getallocatedblocks(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
                print(f"| {done:,} | {rows[-1][0]:,} | {rows[-1][1] / 1024:.1f} MB |", flush=True)
    blocks, resident = (late / early for early, late in zip(rows[0], rows[-1], strict=True))
    flat = max(blocks, resident) <= _FLAT
    print(f"Since the first row: {blocks:.3f}x the blocks, {resident:.3f}x the size{': **missed**' * (not flat)}.")
    return flat


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--backend", default="direct")
    parser.add_argument("--state", action="store_true")
    arguments = parser.parse_args()
    with Process("tests.provider", "--respond", "benchmarks.users:respond") as provider, TemporaryDirectory() as state:
        url = f"{provider.read()}/v1"
        return not asyncio.run(measure(url, arguments.runs, arguments.backend, state if arguments.state else None))


if __name__ == "__main__":
    raise SystemExit(main())
