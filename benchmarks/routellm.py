"""Scores the router's learned risk on RouteLLM's GSM8K and MMLU labels, through the real Orchestrator.

    python benchmarks/routellm.py FOLDER

FOLDER is a clone of github.com/lm-sys/RouteLLM. The router is taught by pinned runs and feedback. Held-out prompts are
then ranked by how much likelier it thinks the weak model is to be wrong than the strong one.
"""

import argparse
import asyncio
import csv
import random
import re
from itertools import accumulate
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import anyio
import looptime

from gearshift import Backend, Model, Orchestrator
from gearshift.backend import Reply, Request

WEAK, STRONG = "mistralai/Mixtral-8x7B-Instruct-v0.1", "gpt-4-1106-preview"
FOLDS = 5


class Row(NamedTuple):
    subject: str
    prompt: str
    weak: bool
    strong: bool
    answers: tuple[str, str] = ("", "")
    """The last number in each model's response, where those were recorded."""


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
                numbers = (
                    re.findall(r"\d[\d,]*(?:\.\d+)?", line.get(f"{name}_response", "")) for name in (WEAK, STRONG)
                )
                answers = tuple(found[-1].rstrip(",") if found else "none" for found in numbers)
                rows[line["prompt"]] = Row(
                    path.stem, line["prompt"], line[WEAK] == "True", line[STRONG] == "True", answers
                )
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


class Answering(Backend):
    row: Row

    async def stream(self, request: Request, reply: Reply) -> None:
        strong = request.model.id == STRONG
        await anyio.sleep(1.5 if strong else 0.4)
        reply.add_text(self.row.answers[strong])
        reply.finish()


def with_letters(row: Row) -> Row:
    """MMLU's answers were not recorded, so a wrong one is any of the three wrong letters."""
    chance = random.Random(row.prompt)
    return row._replace(answers=tuple("A" if right else chance.choice("BCD") for right in (row.weak, row.strong)))


async def untaught(name: str, rows: list[Row]) -> None:
    """With no check and no feedback, all that the router hears of errors is where its probes disagree."""
    backend = Answering()
    agent = Orchestrator(
        fast=Model(WEAK, backend=backend, price=(0.6, 0.6)), standard=Model(STRONG, backend=backend, price=(10, 30))
    )
    for backend.row in rows:
        await agent.run(backend.row.prompt, plan=False)
    believed = fmean([(await agent.explain(row.prompt, route="fast")).forecast.p_wrong for row in rows])
    print(f"| {name} | {len(rows):,} | {believed:.1%} | {fmean(not row.weak for row in rows):.1%} |", flush=True)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    evals = parser.parse_args().folder / "routellm/evals"
    gsm8k, mmlu = load([*evals.glob("gsm8k/*.csv")]), load([*evals.glob("mmlu/responses/*.csv")])
    subjects = sorted({row.subject for row in mmlu})
    print("| Untaught | Prompts | Weak model's forecast error | True |\n|---|---|---|---|")
    await untaught("GSM8K", gsm8k)
    for subject in subjects[::10]:
        await untaught(subject, [with_letters(row) for row in mmlu if row.subject == subject])
    await untaught("MMLU", list(map(with_letters, mmlu[:1_000])))
    print("\n| Data | Prompts | Learned risk | Prompt length |\n|---|---|---|---|")
    for name, rows in (("GSM8K", gsm8k), ("MMLU", mmlu)):
        await report(name, rows, {row: number % FOLDS for number, row in enumerate(rows)})
    await report("MMLU, unseen subjects", mmlu, {row: subjects.index(row.subject) % FOLDS for row in mmlu})


if __name__ == "__main__":
    with asyncio.Runner(loop_factory=lambda: looptime.new_event_loop(noop_cycles=0)) as runner:
        runner.run(main())
