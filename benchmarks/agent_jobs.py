"""Jobs of many turns: a new, untaught Orchestrator beside one standard model that is told the check's feedback.

    python -m benchmarks.agent_jobs

The models are scripted, and know only their own transcript. It fails if a target is missed.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import looptime
from tests.core.strategies.jobs import Files, all_new, reader, slow_read, worker
from tests.provider import Answer, Call, Provider, Tokens

from gearshift import Context, Limits, Orchestrator, Single

PRICES = {"fast": (0.6, 3), "standard": (3, 15)}
SECONDS = {"fast": 0.5, "standard": 2}
TASK = "Migrate every file to the new API."
EDITS = 20
INSTRUCTIONS = "word " * 600
"""750 tokens, about what the coding agent's instructions and tools take."""


class Outcome(NamedTuple):
    right: bool
    seconds: float
    usd: float
    calls: int
    repeats: int = 0


def models(**faults):
    return {
        tier: worker(EDITS, seconds=SECONDS[tier], hedged=True, **faults.get(tier, {})).model(tier, price=price)
        for tier, price in PRICES.items()
    }


def repeats(edits) -> int:
    return sum(count - 1 for count in Counter(edits).values())


async def routed(instructions=INSTRUCTIONS, **faults) -> Outcome:
    files = Files()
    agent = Orchestrator(**models(**faults), workspace=files, instructions=instructions)
    result = await agent.run(TASK, check=all_new(EDITS))
    right = result.status == "ok" and bool(await all_new(EDITS)("", Context(deps=None, workspace=files)))
    return Outcome(right, result.timing.wall, result.cost.usd, result.cost.calls, repeats(files.log))


async def one_model(instructions=INSTRUCTIONS, **faults) -> Outcome:
    files, task, results = Files(), TASK, []
    agent = Orchestrator(
        standard=models(**faults)["standard"], workspace=files, instructions=instructions, limits=Limits(turns=200)
    )
    for _ in range(3):
        results.append(await agent.run(task, route="standard", history=results[-1].messages if results else ()))
        if verdict := await all_new(EDITS)("", Context(deps=None, workspace=files)):
            break
        task = verdict.feedback
    totals = (sum(each) for each in zip(*((r.timing.wall, r.cost.usd, r.cost.calls) for r in results), strict=True))
    return Outcome(bool(verdict), *totals, repeats(files.log))


async def reading(guesses, route, runs=1) -> Outcome:
    backends = {"standard": reader(1, hedged=True), "fast": reader(0.2, guesses, hedged=True)}
    agent = Orchestrator(**{t: each.model(t, price=PRICES[t]) for t, each in backends.items()}, tools=[slow_read()])
    for _ in range(runs):
        result = await agent.run("Read the six pages.", route=route)
    return Outcome(result.status == "ok", result.timing.wall, result.cost.usd, result.cost.calls)


async def command(*arguments: str) -> Outcome:
    """34 files and an answer, through `gearshift code` and a provider on loopback. Replies take no time."""
    written = []

    def respond(exchange):
        done = sum(len(message.get("tool_calls") or ()) for message in exchange.body["messages"])
        tokens = Tokens(input=len(json.dumps([exchange.body["messages"], exchange.body.get("tools")])) // 4, output=30)
        if done >= 34:
            return Answer("Done.", tokens=tokens)
        written.append(done)
        return Answer(calls=[Call("write_file", {"path": f"{done}.txt", "text": "new\n"})], tokens=tokens)

    async with Provider(respond=respond) as provider:
        with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as project:
            tables = (
                f'[{tier}]\nid = "openai/{tier}"\nprice = {list(price)}\n'
                f'base_url = "{provider.url}/v1"\napi_key = "k"\n'
                for tier, price in PRICES.items()
            )
            (settings := Path(home, "config.toml")).write_text("".join(tables))
            Path(project, "README").write_text("Old.\n")
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "gearshift_adapters.cli", "code", TASK, "--json", "--config", settings),
                *("--test", "test -f 33.txt", *arguments),
                cwd=project,
                env={"PATH": os.environ["PATH"], "HOME": home},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            spans = json.loads((await process.communicate())[0])["trace"]["spans"]
            applied = process.returncode == 0 and len(list(Path(project).glob("*.txt"))) == 34
    bills = [span["usd"] for span in spans if span["kind"] == "model"]
    return Outcome(applied, 0, sum(bills), len(bills), repeats(written))


def row(name: str, ours: Outcome, theirs: Outcome, *, time: float | None = None, cost: float | None = None) -> bool:
    ratios = ours.seconds / theirs.seconds if theirs.seconds else None, ours.usd / theirs.usd
    pairs = list(zip(ratios, (time, cost), strict=True))
    cells = ["" if ratio is None else f"{ratio:.2f}" + (f" ({most:.2f})" if most else "") for ratio, most in pairs]
    met = ours.right and theirs.right and not ours.repeats and all(ratio <= most for ratio, most in pairs if most)
    print(f"| {name} | {' | '.join(cells)} | {ours.calls}, {theirs.calls} | {ours.repeats} |{' missed' * (not met)}")
    return met


async def simulated() -> list[bool]:
    slips, stuck = dict.fromkeys(PRICES, {"slip": 7}), {"fast": {"stuck": EDITS // 2}}  # noqa: RUF024
    lost = {"fast": {"stuck": 0, "instead": "wander"}}
    met = [
        row("20 edits, with one slip", await routed(**slips), await one_model(**slips), cost=1.3),
        row("The fast model can do it all", await routed(), await one_model(), time=1 / 2, cost=1 / 3),
        row("The fast model is stuck half way", await routed(**stuck), await one_model(), cost=0.85),
        row("The same, with no instructions", await routed("", **stuck), await one_model("")),
        row("The fast model wanders from the start", await routed(**lost), await one_model()),
    ]
    alone = await reading([], "standard")
    for name, guesses, most in (("all", range(6), 0.66), ("half", [0, 9, 2, 9, 4, 9], 0.83), ("no", [9] * 6, 1.01)):
        pinned = await reading(guesses, Single("standard", lookahead="fast"))
        met.append(row(f"Six reads, {name} guesses right", pinned, alone, time=most))
        met.append(row("The same, on `adaptive`'s tenth run", await reading(guesses, None, runs=10), alone))
    return met


if __name__ == "__main__":
    print("| Job | time (target) | cost (target) | calls, and one model's | edits made twice |\n|---|--:|--:|--:|--:|")
    with asyncio.Runner(loop_factory=lambda: looptime.new_event_loop(noop_cycles=0)) as runner:
        results = runner.run(simulated())
    ours, theirs = asyncio.run(command()), asyncio.run(command("--route", "standard"))
    sys.exit(0 if row("35 turns through `gearshift code`", ours, theirs, cost=1.25) and all(results) else 1)
