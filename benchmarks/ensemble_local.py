"""Single, vote and ensemble on a real local model, over generated word problems.

python benchmarks/ensemble_local.py --minutes 20
"""

import argparse
import asyncio
import itertools
import math
import random
import re
import statistics
import time
from collections.abc import Iterator

from gearshift import Cascade, Ensemble, Model, Orchestrator, Race, Result, Route, Single

PROBLEMS = [
    ("A shop has {a} boxes with {b} pens in each. It sells {c} pens. How many are left?", lambda a, b, c: a * b - c),
    (
        "Tickets cost {a} dollars each. You buy {b} and pay a fee of {c} dollars. What is the total?",
        lambda a, b, c: a * b + c,
    ),
    ("A bus holds {a} people. {b} more get on, then {c} get off. How many are on it now?", lambda a, b, c: a + b - c),
    ("A cook bakes {a} red and {b} green cakes a day. How many is that in {c} days?", lambda a, b, c: (a + b) * c),
]


def last_number(text: str | None) -> int | None:
    numbers = re.findall(r"\d+", (text or "").replace(",", "").replace(".00", ""))
    return int(numbers[-1]) if numbers else None


ROUTES: dict[str, Route] = {
    "single": Single("standard"),
    "vote": Cascade(Race("standard", "standard", "standard", agree=2, key=last_number), "standard"),
    "ensemble": Ensemble(drafts=3, summary_tokens=160),
}


def problems(seed: int) -> Iterator[tuple[str, int]]:
    chance = random.Random(seed)
    for text, solve in itertools.cycle(PROBLEMS):
        a, b, c = chance.randint(9, 24), chance.randint(3, 9), chance.randint(2, 11)
        yield f"{text.format(a=a, b=b, c=c)} Work it out briefly, and end with the number.", solve(a, b, c)


def report(marks: dict[str, list[bool]], results: dict[str, list[Result[str]]]) -> None:
    print("| Route | Tasks | Right | Gain over single (95% interval) | Sequential tokens | Total tokens |")
    print("|---|---|---|---|---|---|")
    for name, right in marks.items():
        gains = [mine - base for mine, base in zip(right, marks["single"], strict=True)]
        margin = 1.96 * statistics.stdev(gains) / math.sqrt(len(gains))
        gain = "" if name == "single" else f"{100 * statistics.mean(gains):+.0f} ± {100 * margin:.0f} points"
        sequential = statistics.mean(result.trace.sequential_tokens for result in results[name])
        total = statistics.mean(result.trace.total_tokens for result in results[name])
        print(f"| {name} | {len(right)} | {statistics.mean(right):.0%} | {gain} | {sequential:.0f} | {total:.0f} |")


async def main(model: str, minutes: float, seed: int) -> None:
    marks: dict[str, list[bool]] = {name: [] for name in ROUTES}
    results: dict[str, list[Result[str]]] = {name: [] for name in ROUTES}
    async with Orchestrator(standard=Model(model, params={"temperature": 0.7, "max_tokens": 200})) as agent:
        end = time.monotonic() + 60 * minutes
        for task, answer in problems(seed):
            if time.monotonic() > end and len(marks["single"]) > 1:
                break
            for name, route in ROUTES.items():
                result = await agent.run(task, route=route, plan=False)
                results[name].append(result)
                marks[name].append(last_number(result.output) == answer)
    report(marks, results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="local/smollm2-360m")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=0)
    asyncio.run(main(**vars(parser.parse_args())))
