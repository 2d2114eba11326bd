"""Plays the HumanEval recordings of "AI Agents That Matter" through the real Orchestrator, on a virtual clock.

    python -m benchmarks.agent_evals FOLDER

FOLDER is a clone of github.com/benediktstroebl/agent-evals. The recorded solutions are run against their visible tests,
so this executes model-written code from that folder. It needs sympy.
"""

import argparse
import ast
import asyncio
import contextlib
import io
import itertools
import json
import math
import random
import re
import shutil
import signal
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean

import anyio
import looptime
import sympy  # noqa: F401  (two recorded solutions import it, which must not count against their time)
from benchmarks.serve.servers import Served, session

from gearshift import Backend, Budget, Cascade, Limits, Model, Orchestrator, Race, Result, Route
from gearshift.backend import Reply, Request, Usage
from gearshift.events import StepRouted
from gearshift_adapters.server import Server

MODELS = {"fast": ("gpt-3.5-turbo-0125", (0.5, 1.5)), "standard": ("gpt-4-turbo-2024-04-09", (10, 30))}
PLAYS = 5
DEADLINES = 3, 5, 10, 20, None
F3, S3 = ["fast"] * 3, ["standard"] * 3
FIXED: dict[str, Route | str] = {
    "F": "fast",
    "S": "standard",
    "F > S": Cascade("fast", "standard"),
    "3F > 3S": Cascade(Race(*F3), Race(*S3)),
    "3F + 3S": Race(*F3, *S3),
}
LESSONS: list[Route | str] = ["fast", "standard", Cascade("fast", "fast", "standard", "standard")]


@dataclass(frozen=True)
class Recording:
    seconds: float
    prompt_tokens: int
    reply_tokens: int
    passes: bool
    solved: bool


@dataclass(frozen=True)
class Task:
    prompt: str
    recordings: dict[str, list[Recording]]


@dataclass(frozen=True)
class Play:
    right: bool
    seconds: float
    usd: float
    route: str
    forecast_risk: float
    answer_risk: float | None
    answer_wrong: bool


def passes(solution: str, tests: list[str]) -> bool:
    """By the visible tests alone: any asserts that the model added below its solution are dropped."""

    def give_up(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, 1)
    try:
        kept = [ast.unparse(node) for node in ast.parse(solution).body if not isinstance(node, ast.Assert)]
        with contextlib.redirect_stdout(io.StringIO()):
            exec("\n".join(["from typing import *", *kept, *tests]), {"__name__": "solution"})
    except BaseException:
        return False
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return True


def load(folder: Path) -> list[Task]:
    def lines(run: Path, pattern: str) -> list[dict]:
        return [json.loads(line) for line in next(run.glob(pattern)).read_text(encoding="utf-8").splitlines()]

    tasks: dict[str, Task] = {}
    with ProcessPoolExecutor(1) as pool:
        for tier, (name, _) in MODELS.items():
            for run in sorted((folder / "LLMDebugger/output_data/simple/humaneval" / name).glob("run*")):
                rows = lines(run, "*.jsonl")
                calls = [line for line in lines(run, "*.log") if line.get("type") == "api_call"]
                verdicts = pool.map(passes, *zip(*[(row["solution"], row["given_tests"]) for row in rows], strict=True))
                for row, call, passed in zip(rows, calls, verdicts, strict=True):
                    task = tasks.setdefault(row["task_id"], Task(row["prompt"], {tier: [] for tier in MODELS}))
                    counts = call["inference_time"], call["prompt_tokens"], call["completion_tokens"]
                    task.recordings[tier].append(Recording(*counts, passed, row["is_solved"]))
    if not tasks:
        raise SystemExit(f"{folder} holds no recordings. Give a clone of benediktstroebl/agent-evals.")
    return list(tasks.values())


class Replay(Backend):
    """Answers with the current task's next recording. None has a first-token time, so each is written evenly.

    With `pausing`, each comes as a first word, silence, and then the rest.
    """

    pausing = False

    def cue(self, task: Task, start: int) -> None:
        self.task, self.next = task, dict.fromkeys(MODELS, start)

    def recording(self, answer: str) -> Recording:
        tier, number = re.findall(r"\w+", answer)[1:]
        return self.task.recordings[tier][int(number)]

    async def stream(self, request: Request, reply: Reply) -> None:
        tier = request.model.id
        answer = f"return {tier}({self.next[tier] % PLAYS})"  # like code, it cannot be compared with another
        self.next[tier] += 1
        recording, started = self.recording(answer), anyio.current_time()
        reply.add_text(answer)
        try:
            pieces = 1 if self.pausing else math.ceil(recording.seconds)
            for piece in range(1, pieces + 1):
                await anyio.sleep_until(started + recording.seconds * piece / pieces)
                reply.add_reasoning("...")
        finally:
            share = min(1, (anyio.current_time() - started) / recording.seconds)
            reply.usage = Usage(input=recording.prompt_tokens, output=round(share * recording.reply_tokens))
        reply.finish()


class Player:
    def __init__(self, state: Path | None = None) -> None:
        self.replay = Replay()
        models = {tier: Model(tier, backend=self.replay, price=price) for tier, (_, price) in MODELS.items()}
        self.agent = Orchestrator(
            **models, limits=Limits(routes=("single", "cascade", "race", "backstop")), state=state
        )

    async def play(
        self, task: Task, start: int, *, checked: bool = True, stream: bool = True, **options
    ) -> tuple[Play, Result]:
        async def visible_tests(answer: str) -> bool:
            return self.replay.recording(answer).passes

        self.replay.cue(task, start)
        options |= {"check": visible_tests if checked else None, "plan": False}
        if stream:
            async with self.agent.stream(task.prompt, **options) as run:
                first, *_ = [event.decision async for event in run if isinstance(event, StepRouted)]
            result = run.result
        else:
            result = await self.agent.run(task.prompt, **options)
            first = result.steps[0].decision
        solved = result.output is not None and self.replay.recording(result.output).solved
        right, wall = solved and result.status != "deadline", result.timing.wall
        return Play(
            right, wall, result.cost.usd, str(first.route), first.forecast.risk, result.risk, not solved
        ), result


async def teach(tasks: list[Task], state: Path, online: bool) -> None:
    player = Player(state)
    async with player.agent:
        for start, route in enumerate(LESSONS):
            for task in tasks:
                played, result = await player.play(task, start, route=None if online else route)
                result.feedback(correct=played.right)


async def score(tasks: list[Task], state: Path, budget: Budget) -> list[Play]:
    """Each pass starts from what was taught and meets each task once, so no play of a task informs another."""
    plays = []
    for start in range(PLAYS):
        with tempfile.TemporaryDirectory() as scratch:
            player = Player(shutil.copytree(state, Path(scratch, "state")))
            async with player.agent:
                plays += [(await player.play(task, start, budget=budget))[0] for task in tasks]
    return plays


def percent(values) -> str:
    return f"{100 * fmean(values):.1f}"


def time_and_cost(plays: list[Play]) -> str:
    return f"{fmean(play.seconds for play in plays):.2f} | {1000 * fmean(play.usd for play in plays):.2f}"


async def fixed_routes(tasks: list[Task]) -> None:
    print("| Route | 3 s | 5 s | 10 s | 20 s | none | mean s | $ per 1,000 |\n" + "|---" * 8 + "|")
    for name, route in FIXED.items():
        player = Player()
        plays = [(await player.play(task, start, route=route))[0] for task in tasks for start in range(PLAYS)]
        cells = [percent(play.right and play.seconds <= (limit or 1e9) for play in plays) for limit in DEADLINES]
        print(f"| {name} | {' | '.join(cells)} | {time_and_cost(plays)} |", flush=True)


async def untaught(tasks: list[Task]) -> None:
    """Each of the five passes has a new orchestrator, which meets each task once and gets no feedback."""
    print(
        "\n| Untaught | right | by `stream` | result.risk | wrong | mean s | $ per 1,000 | last 100 | loss | mostly |"
    )
    print("|---" * 10 + "|")
    for checked, limit in itertools.product((False, True), (3, 10, 15, 20, None)):
        passes = {False: [], True: []}
        for stream, start in itertools.product(passes, range(PLAYS)):
            player, options = Player(), {"checked": checked, "stream": stream, "budget": Budget(seconds=limit)}
            passes[stream].append([(await player.play(task, start, **options))[0] for task in tasks])
        plays, streamed = (list(itertools.chain(*each)) for each in passes.values())
        answered = [play for play in plays if play.answer_risk is not None]
        ((route, count),) = Counter(play.route for play in streamed).most_common(1)
        cells = [
            percent(play.right for play in plays),
            percent(play.right for play in streamed),
            percent(play.answer_risk for play in answered),
            percent(play.answer_wrong for play in answered),
            time_and_cost(plays),
            f"{1000 * fmean(play.usd for each in passes[False] for play in each[-100:]):.2f}",
            f"{fmean(play.seconds + 300 * (not play.right) + 200 * play.usd for play in plays):.1f}",
            f"{route}: {count / len(plays):.0%}",
        ]
        name = f"{'check' if checked else 'no check'}, {f'{limit} s' if limit else 'no deadline'}"
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


async def served(tasks: list[Task]) -> None:
    """As `untaught` with no check, but each task is an HTTP request to a server on loopback, timed by its client."""

    async def one_pass(start: int, limit: float | None, stream: bool) -> list[bool]:
        player, right = Player(), []
        async with Server(player.agent).listen() as url, session() as http:
            for task in tasks:
                player.replay.cue(task, start)
                asked = anyio.current_time()
                heard = await Served(url, http).ask(task.prompt, seconds=limit, stream=stream)
                in_time = heard.finish == "stop" and anyio.current_time() - asked <= (limit or math.inf)
                right.append(in_time and player.replay.recording(heard.text).solved)
        return right

    print("\n| Through the server | right | streamed |\n|---|---|---|")
    for limit in (3, 10, 15, 20, None):
        cells = [
            percent([each for start in range(PLAYS) for each in await one_pass(start, limit, stream)])
            for stream in (False, True)
        ]
        print(f"| {f'{limit} s' if limit else 'no deadline'} | {' | '.join(cells)} |", flush=True)


async def taught(tasks: list[Task], online: bool) -> None:
    halves = tasks[::2], tasks[1::2]
    budgets = {f"{limit} s" if limit else "none": Budget(seconds=limit) for limit in DEADLINES}
    with tempfile.TemporaryDirectory() as scratch:
        states = [Path(scratch, name) for name in "ab"]
        for half, state in zip(halves, states, strict=True):
            await teach(half, state, online)
        print("\n| Budget | right | forecast risk | observed | result.risk | wrong | mean s | $ per 1,000 | mostly |")
        print("|---" * 9 + "|")
        for name, budget in (budgets | {"risk=0.05": Budget(risk=0.05)}).items():
            plays = await score(halves[1], states[0], budget) + await score(halves[0], states[1], budget)
            answered = [play for play in plays if play.answer_risk is not None]
            ((route, count),) = Counter(play.route for play in plays).most_common(1)
            cells = [
                percent(play.right for play in plays),
                percent(play.forecast_risk for play in plays),
                percent(not play.right for play in plays),
                percent(play.answer_risk for play in answered),
                percent(play.answer_wrong for play in answered),
                time_and_cost(plays),
                f"{route}: {count / len(plays):.0%}",
            ]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--online", action="store_true", help="learn from the router's own choices, not pinned routes")
    parser.add_argument("--only", choices=["fixed", "untaught", "served", "taught"])
    parser.add_argument(
        "--pausing", action="store_true", help="send each reply as a first word, silence, then the rest"
    )
    parser.add_argument("--seed", type=int, help="halve the tasks at random, not into even and odd")
    arguments = parser.parse_args()
    tasks = load(arguments.folder)
    Replay.pausing = arguments.pausing
    if arguments.seed is not None:
        random.Random(arguments.seed).shuffle(tasks)
    with asyncio.Runner(loop_factory=lambda: looptime.new_event_loop(noop_cycles=0)) as runner:
        parts = {
            "fixed": fixed_routes,
            "untaught": untaught,
            "served": served,
            "taught": partial(taught, online=arguments.online),
        }
        for name in [arguments.only] if arguments.only else parts:
            runner.run(parts[name](tasks))


if __name__ == "__main__":
    main()
