"""Runs the contenders by turns, and gives the median of each one's ratios to the baseline in the same round."""

import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice, product
from pathlib import Path
from statistics import median

from benchmarks.speed.model import coding_seconds
from benchmarks.speed.processes import Process

PEERS = {"agno": "agno", "openai_agents": "openai-agents", "langgraph": "LangGraph", "pydantic_ai": "pydantic-ai"}
_UNITS = {"s": 1, "ms": 1e3, "µs": 1e6}
_SETS = 5
"""How often a row with a target is measured, each time in new processes. A shared machine's speed drifts."""


@dataclass(frozen=True)
class Row:
    title: str
    case: str
    unit: str
    rounds: int
    target: float | None
    contenders: tuple[str, str] = ("bare", "gearshift")
    peers: bool = True


_MODEL, _TOOLS = coding_seconds()
ROWS = {
    "turn": Row("CPU per streamed turn, 10-turn tool loop", "turn", "ms", 5, 1.6),
    "sync": Row("The same with a sync tool, which the bare loop calls inline", "sync", "ms", 5, 2.2, peers=False),
    "chunk": Row("CPU per chunk, 2,000 chunks", "chunk", "µs", 3, 0.8),
    "concurrent": Row("Wall, 200 concurrent 3-turn runs, 300 ms a call", "concurrent", "s", 3, 1.15),
    "start": Row("Process start to first reply", "start", "s", 3, 2),
    "coding": Row(
        f"Wall, coding task: {_MODEL + _TOOLS:.1f} s in series, {_TOOLS / (_MODEL + _TOOLS):.0%} of it tools",
        *("coding", "s", 1, None),
    ),
    "litellm": Row(
        "CPU per turn, over bare litellm", "turn", "ms", 5, 1.15, ("bare_litellm", "gearshift_litellm"), False
    ),
}
_PROTOCOL_ROWS = replace(ROWS["turn"], target=2.5), replace(ROWS["start"], target=3)


def compare(rows: Sequence[Row], url: str, peers: Path | None, rounds: int | None) -> bool:
    """Prints a table. Returns whether every target was met."""
    titles = ["", "Bare", "gearshift", "Target", *(PEERS.values() if peers else ())]
    print(f"| {' | '.join(titles)} |\n|---|{'--:|' * (len(titles) - 1)}", flush=True)
    met = True
    for row in rows:
        pythons = dict.fromkeys(row.contenders, sys.executable)
        if peers and row.peers:
            pythons |= dict.fromkeys(PEERS, peers)
        bare, ours, *theirs = _measure(row, pythons, url, rounds or row.rounds)
        missed = row.target is not None and ours > row.target
        met &= not missed
        target = f"{row.target:g}x{', **missed**' * missed}" if row.target else ""
        cells = [row.title, f"{bare * _UNITS[row.unit]:.3g} {row.unit}", f"**{ours:.2f}x**", target]
        cells += [f"{each:.{1 if each >= 2 else 2}f}x" for each in theirs]
        print(f"| {' | '.join(cells + [''] * (len(titles) - len(cells)))} |", flush=True)
    return met


def compare_protocols(url: str) -> bool:
    """Prints the turn and start rows for Messages and Responses, beside each one's official SDK."""
    print("| | Bare | gearshift | Target | Official SDK |\n|---|--:|--:|--:|--:|", flush=True)
    met = True
    for protocol, row in product(("messages", "responses"), _PROTOCOL_ROWS):
        pythons = {f"{name}_{protocol}": sys.executable for name in ("bare", "gearshift", "sdk")}
        bare, ours, sdk = _measure(row, pythons, url, row.rounds)
        missed = ours > row.target
        met &= not missed
        cells = [f"{protocol.title()}: {row.title}", f"{bare * _UNITS[row.unit]:.3g} {row.unit}"]
        cells += [f"**{ours:.2f}x**", f"{row.target:g}x{', **missed**' * missed}", f"{sdk:.1f}x"]
        print(f"| {' | '.join(cells)} |", flush=True)
    return met


def _measure(row: Row, pythons: dict[str, Path | str], url: str, rounds: int) -> list[float]:
    """The baseline's median, then each other contender's ratio. Only the first two take part in every set."""
    one_set = _starts if row.case == "start" else _warm
    samples = one_set(row.case, pythons, url, rounds)
    for _ in range(_SETS - 1 if row.target else 0):
        samples += one_set(row.case, dict(islice(pythons.items(), 2)), url, rounds)
    ratios = (median(each[n] / each[0] for each in samples if n < len(each)) for n in range(1, len(pythons)))
    return [median(each[0] for each in samples), *ratios]


def _warm(case: str, pythons: dict[str, Path | str], url: str, rounds: int) -> list[list[float]]:
    with ExitStack() as stack:
        workers = [stack.enter_context(_worker(name, python, url, case)) for name, python in pythons.items()]
        for worker in workers:
            worker.read()
        return [[float(worker.ask(case)) for worker in workers] for _ in range(rounds)]


def _starts(case: str, pythons: dict[str, Path | str], url: str, rounds: int) -> list[list[float]]:
    def start(name: str) -> float:
        started = time.perf_counter()
        with _worker(name, pythons[name], url, case) as worker:
            worker.read()
            return time.perf_counter() - started

    _warm(case, pythons, url, 0)  # so that bytecode is compiled and files are cached
    return [list(map(start, pythons)) for _ in range(rounds)]


def _worker(name: str, python: Path | str, url: str, case: str) -> Process:
    return Process("benchmarks.speed.worker", name, url, case, python=python)
