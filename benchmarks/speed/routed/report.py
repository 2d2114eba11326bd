"""Runs every contender at once on the same tasks, and prints time, cost and right answers side by side."""

import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import mean, quantiles

from benchmarks.speed.compare import PEERS
from benchmarks.speed.processes import Process
from benchmarks.speed.routed.provider import Provider

TARGET = 0.65
ACCOUNTS = range(1_000, 1_100)
"""Each account's number is the seed of its task."""
_OURS = {
    "gearshift_cold": "**gearshift, cold**",
    "gearshift": "gearshift, one orchestrator for all",
    "gearshift_standard": "gearshift, cold, with only the standard model",
}
_MODES = {"unchecked": "With no check", "checked": "With a check"}


def report(peers: Path | None, accounts: range = ACCOUNTS) -> bool:
    """Prints a table for each mode. Returns whether a cold orchestrator met the target, which needs the peers."""
    pythons = dict.fromkeys(_OURS, sys.executable) | dict.fromkeys(PEERS if peers else (), peers)
    provider = Provider()
    plays = asyncio.run(_play(provider, pythons, accounts))
    met = True
    for mode, title in _MODES.items():
        means = {name: mean(seconds for seconds, _ in plays[name][mode]) for name in pythons}
        best = min(means[name] for name in (PEERS if peers else ["gearshift_standard"]))
        print(f"| {title} | Mean s | Ratio | p95 s | $ per 1,000 | Right, of {len(accounts)} |\n|---|{'--:|' * 5}")
        for name in pythons:
            times, right = zip(*plays[name][mode], strict=True)
            missed = bool(peers) and name == "gearshift_cold" and means[name] / best > TARGET
            met &= not missed
            cells = [(_OURS | PEERS)[name], f"{means[name]:.2f}", f"{means[name] / best:.2f}{', **missed**' * missed}"]
            usd = provider.usd[f"{name}-{mode}"] / len(accounts)
            cells += [f"{quantiles(times, n=20)[-1]:.1f}", f"{usd * 1_000:.2f}", str(sum(right))]
            print(f"| {' | '.join(cells)} |")
        print(flush=True)
    print(f"The target for a cold orchestrator is {TARGET} of the best peer's mean time.")
    return met


async def _play(provider: Provider, pythons: dict[str, Path | str], accounts: range) -> dict[str, dict]:
    async with provider.serving() as url:
        return await asyncio.to_thread(_run_workers, url, pythons, accounts)


def _run_workers(url: str, pythons: dict[str, Path | str], accounts: range) -> dict[str, dict]:
    with ThreadPoolExecutor(len(pythons)) as threads, ExitStack() as stack:
        workers = [
            stack.enter_context(Process("benchmarks.speed.routed.worker", name, url, python=python))
            for name, python in pythons.items()
        ]
        for worker in workers:
            worker.read()
        lines = threads.map(lambda worker: worker.ask(json.dumps(list(accounts))), workers)
        return dict(zip(pythons, map(json.loads, lines), strict=True))
