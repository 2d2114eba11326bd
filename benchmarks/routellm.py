"""Scores the router's learned risk on RouteLLM's GSM8K and MMLU labels, through the real Orchestrator.

    python benchmarks/routellm.py FOLDER

FOLDER is a clone of github.com/lm-sys/RouteLLM. The router is taught by pinned runs and feedback. Held-out prompts are
then ranked by how much likelier it thinks the weak model is to be wrong than the strong one.
"""

import argparse
import asyncio
import csv
import random
from itertools import accumulate
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from gearshift import Backend, Model, Orchestrator
from gearshift.backend import Reply, Request

WEAK, STRONG = "mistralai/Mixtral-8x7B-Instruct-v0.1", "gpt-4-1106-preview"
FOLDS = 5


class Row(NamedTuple):
    subject: str
    prompt: str
    weak: bool
    strong: bool


class Instant(Backend):
    async def stream(self, request: Request, reply: Reply) -> None:
        reply.add_text("answer")
        reply.finish()


def load(files: list[Path]) -> list[Row]:
    """Shuffled, and with each prompt once, so that none is both taught and scored."""
    rows = {}
    for path in sorted(files):
        with path.open(encoding="utf-8", newline="") as file:
            for line in csv.DictReader(file):
                rows[line["prompt"]] = Row(path.stem, line["prompt"], line[WEAK] == "True", line[STRONG] == "True")
    if not rows:
        raise SystemExit("The folder holds no responses. Give a clone of lm-sys/RouteLLM.")
    return random.Random(0).sample(list(rows.values()), len(rows))


def apgr(rows: list[Row], scores: list[float]) -> float:
    """The mean share of the accuracy gap that is recovered, over every share of calls sent to the strong model."""
    ranked = sorted(zip(scores, rows, strict=True), key=lambda pair: -pair[0])
    gains = [0, *accumulate(row.strong - row.weak for _, row in ranked)]
    return fmean(gains) / gains[-1]


async def gaps(taught: list[Row], scored: list[Row]) -> dict[Row, float]:
    agent = Orchestrator(fast=Model(WEAK, backend=Instant()), standard=Model(STRONG, backend=Instant()))
    for row in taught:
        for tier, correct in (("fast", row.weak), ("standard", row.strong)):
            (await agent.run(row.prompt, route=tier, plan=False)).feedback(correct=correct)
    found = {}
    for row in scored:
        decision = await agent.explain(row.prompt)
        wrong = {str(each.route): each.forecast.p_wrong for each in (decision, *decision.alternatives)}
        found[row] = wrong["fast"] - wrong["standard"]
    return found


async def report(name: str, rows: list[Row], fold_of: dict[Row, int]) -> None:
    learned: dict[Row, float] = {}
    for fold in range(FOLDS):
        learned |= await gaps([r for r in rows if fold_of[r] != fold], [r for r in rows if fold_of[r] == fold])
    figures = apgr(rows, [learned[row] for row in rows]), apgr(rows, [len(row.prompt) for row in rows])
    print(f"| {name} | {len(rows):,} | {figures[0]:.3f} | {figures[1]:.3f} |", flush=True)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    evals = parser.parse_args().folder / "routellm/evals"
    gsm8k, mmlu = load([*evals.glob("gsm8k/*.csv")]), load([*evals.glob("mmlu/responses/*.csv")])
    subjects = sorted({row.subject for row in mmlu})
    print("| Data | Prompts | Learned risk | Prompt length |\n|---|---|---|---|")
    for name, rows in (("GSM8K", gsm8k), ("MMLU", mmlu)):
        await report(name, rows, {row: number % FOLDS for number, row in enumerate(rows)})
    await report("MMLU, unseen subjects", mmlu, {row: subjects.index(row.subject) % FOLDS for row in mmlu})


if __name__ == "__main__":
    asyncio.run(main())
