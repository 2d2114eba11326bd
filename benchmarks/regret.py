"""Plays a new, untaught Orchestrator in many simulated worlds, beside fixed routes, on a virtual clock.

    python benchmarks/regret.py [--first SEED] [--worlds N] [--runs N]

Every contender meets the same tasks with the same luck, and none gets feedback. It fails if a target is missed.
"""

import argparse
import asyncio
import math
import random
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from statistics import NormalDist, fmean, stdev

import anyio
import looptime

from gearshift import Backend, Backstop, Budget, Cascade, Model, Orchestrator, Race
from gearshift.backend import Reply, Request, Usage

PRIORS = {"fast": (0.3, 400), "standard": (0.8, 80)}
PROMPT_TOKENS = 500
WITH_CHECK = {
    "F > S > S": Cascade("fast", "standard", "standard"),
    "S > S": Cascade("standard", "standard"),
    "3F + S": Race("fast", "fast", "fast", "standard"),
}


@dataclass(frozen=True)
class Tier:
    slowness: float
    """Its time over its prior's."""
    spread: float
    stalls: float
    error: float
    price: float


@dataclass(frozen=True)
class World:
    seed: int
    before: dict[str, Tier]
    after: dict[str, Tier]
    """From half way."""
    tokens: float
    miss_rate: float | None
    """The share of wrong answers that the check passes; None for no check."""
    correlation: float
    comparable: bool
    deadline: float | None
    pause: float

    @classmethod
    def draw(cls, seed: int) -> "World":
        chance = random.Random(seed)

        def between(low: float, high: float) -> float:
            return math.exp(chance.uniform(math.log(low), math.log(high)))

        def tier(error: float, price: float) -> Tier:
            return Tier(between(0.1, 10), chance.uniform(0.15, 0.9), chance.choice([0, 0, 0.03]), error, price)

        error, price, tokens = chance.uniform(0.02, 0.3), between(1, 30), between(10, 1_000)
        before = {"standard": tier(error, price), "fast": tier(error + chance.uniform(0, 0.35), price / between(2, 40))}
        after, changed = dict(before), chance.choice(list(before))
        match chance.choice(["none"] * 4 + ["slower", "faster", "worse"]):
            case "slower":
                after[changed] = replace(after[changed], slowness=after[changed].slowness * between(2, 10))
            case "faster":
                after[changed] = replace(after[changed], slowness=after[changed].slowness / between(2, 10))
            case "worse":
                after["fast"] = replace(after["fast"], error=after["fast"].error + 0.25)
        usual = before["standard"].slowness * (PRIORS["standard"][0] + tokens / PRIORS["standard"][1])
        return cls(
            seed,
            before,
            after,
            tokens,
            miss_rate=chance.choice([None, chance.uniform(0.2, 0.5), chance.uniform(0, 0.05)]),
            correlation=chance.uniform(0.4, 0.9),
            comparable=chance.random() < 0.5,
            deadline=None if chance.random() < 0.25 else max(0.3, usual * between(0.3, 5)),
            pause=chance.choice([0, 60]),
        )

    def __str__(self) -> str:
        tiers = (f"{name} {each.slowness:.1f}x, {each.error:.0%} wrong" for name, each in self.before.items())
        check = "no check" if self.miss_rate is None else f"check misses {self.miss_rate:.0%}"
        deadline = f"{self.deadline:.1f} s" if self.deadline else "no deadline"
        return "; ".join([*tiers, check, deadline] + ["changes"] * (self.before != self.after))


class Simulated(Backend):
    """Tasks differ in hardness, in length, and in how well a mistake on them hides from the check."""

    def __init__(self, world: World) -> None:
        self.world = world

    def cue(self, number: int, changed: bool) -> None:
        chance = random.Random(f"{self.world.seed} {number}")
        self.number, self.tiers, self.calls = number, self.world.after if changed else self.world.before, Counter()
        self.hardness, self.length, self.hidden = (chance.gauss(0, 1) for _ in range(3))
        self.verdicts: dict[str, tuple[bool, bool]] = {}

    async def stream(self, request: Request, reply: Reply) -> None:
        name, world = request.model.id, self.world
        tier, (first_token, rate) = self.tiers[name], PRIORS[name]
        self.calls[name] += 1
        chance = random.Random(f"{world.seed} {self.number} {name} {self.calls[name]}")

        def below(share: float, common: float, weight: float) -> bool:
            return NormalDist().cdf(math.sqrt(weight) * common + math.sqrt(1 - weight) * chance.gauss(0, 1)) < share

        wrong, missed = (
            below(tier.error, self.hardness, world.correlation),
            below(world.miss_rate or 0, self.hidden, 0.5),
        )
        answer = f"{chance.choice('BCD') if wrong else 'A'}"
        if not world.comparable or world.miss_rate is not None:
            answer = f"In the words of {name}, try {self.calls[name]}, it is {answer}."
        self.verdicts[answer] = not wrong, not wrong or missed
        tokens = max(1, round(world.tokens * math.exp(0.3 * self.length)))
        slowness = tier.slowness * chance.lognormvariate(0, tier.spread)
        start = first_token * slowness * (30 if chance.random() < tier.stalls else 1)
        writing, written = tokens / rate * slowness, 0
        try:
            await anyio.sleep(start)
            reply.add_text(answer)
            for _ in range(pieces := min(4 + int(writing / 4), 50)):
                await anyio.sleep(writing / pieces)
                reply.add_reasoning("...")
                written += tokens / pieces
        finally:
            reply.usage = Usage(input=PROMPT_TOKENS, output=round(written))
        reply.finish()


@dataclass(frozen=True)
class Score:
    right: list[bool]
    seconds: float
    usd: float

    @property
    def loss(self) -> float:
        budget = Budget()
        return self.seconds + (1 - fmean(self.right)) * budget.mistake_seconds + self.usd * budget.seconds_per_usd


async def play(world: World, runs: int, route) -> Score:
    """A tier's name is that model alone, with no other to fail over to."""
    backend = Simulated(world)

    async def check(answer: str) -> bool:
        return backend.verdicts[answer][1]

    names = [route] if route in PRIORS else PRIORS
    prices = {name: world.before[name].price for name in names}
    agent = Orchestrator(**{name: Model(name, backend=backend, price=(usd, 4 * usd)) for name, usd in prices.items()})
    options = {"check": None if world.miss_rate is None else check, "budget": Budget(seconds=world.deadline)}
    right, seconds, usd = [], [], []
    for number in range(runs):
        backend.cue(number, changed=number >= runs / 2)
        result = await agent.run(f"Question {number}: " + "word " * 400, route=route, plan=False, **options)
        right.append(result.status != "deadline" and result.output is not None and backend.verdicts[result.output][0])
        seconds.append(result.timing.wall)
        usd.append(result.cost.usd)
        await anyio.sleep(world.pause)
    return Score(right, fmean(seconds), fmean(usd))


def compete(seed: int, runs: int, hindsight: bool) -> dict[str, Score]:
    world, routes = World.draw(seed), {"adaptive": None, "standard": "standard", "fast": "fast"}
    if hindsight:
        routes |= WITH_CHECK if world.miss_rate is not None else {}
        routes |= {"backstop": Backstop("standard", "fast")} if world.deadline else {}
    with asyncio.Runner(loop_factory=lambda: looptime.new_event_loop(noop_cycles=0)) as runner:
        return {name: runner.run(play(world, runs, route)) for name, route in routes.items()}


def lead(scores: dict[str, Score]) -> tuple[float, float]:
    """Points right in time over always-standard, and the sampling noise in that: 1.96 standard errors of the pairs."""
    gaps = [
        100 * (ours - theirs) for ours, theirs in zip(scores["adaptive"].right, scores["standard"].right, strict=True)
    ]
    return fmean(gaps), 1.96 * stdev(gaps) / math.sqrt(len(gaps))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=1_000, help="the first seed; those below 1,000 are for design")
    parser.add_argument("--worlds", type=int, default=200)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--no-hindsight", action="store_true", help="play only the two models beside the router")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.worlds)
    with ProcessPoolExecutor() as pool:
        played = pool.map(partial(compete, runs=arguments.runs, hindsight=not arguments.no_hindsight), seeds)
        worlds = dict(zip(seeds, played, strict=True))

    rows = {name: [scores[name] for scores in worlds.values()] for name in ("adaptive", "standard", "fast")}
    rows["best fixed route in hindsight"] = [
        min((score for name, score in scores.items() if name != "adaptive"), key=lambda score: score.loss)
        for scores in worlds.values()
    ]
    losses = {name: fmean(score.loss for score in scores) for name, scores in rows.items()}
    print("| Mean over worlds | % right in time | seconds | $ per 1,000 | loss |\n|---|--:|--:|--:|--:|")
    for name, scores in rows.items():
        right, seconds = fmean(fmean(each.right) for each in scores), fmean(each.seconds for each in scores)
        usd = fmean(each.usd for each in scores)
        print(f"| {name} | {100 * right:.1f} | {seconds:.1f} | {1000 * usd:.2f} | {losses[name]:.1f} |")

    leads = {seed: lead(scores) for seed, scores in worlds.items()}
    held = fmean(gap + noise >= -2 for gap, noise in leads.values())
    print(f"\nWithin 2 points of always-standard, or better, beyond sampling noise: {held:.1%} of worlds.")
    print(f"With no allowance for noise: {fmean(gap >= -2 for gap, _ in leads.values()):.1%}.\n")
    print("| Worst seeds | points | $ per 1,000, and standard's | world |\n|---|--:|--:|---|")
    for seed in sorted(leads, key=leads.get)[:5]:
        costs = ", ".join(f"{1000 * worlds[seed][name].usd:.2f}" for name in ("adaptive", "standard"))
        print(f"| {seed} | {leads[seed][0]:+.1f} ± {leads[seed][1]:.1f} | {costs} | {World.draw(seed)} |")
    return 0 if held >= 0.95 and losses["adaptive"] < min(losses["standard"], losses["fast"]) else 1


if __name__ == "__main__":
    sys.exit(main())
