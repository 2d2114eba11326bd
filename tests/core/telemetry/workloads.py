"""Scripted workloads that can be run at any speed of inference and of tools."""

import json
import random

import anyio

from gearshift import Budget, Cascade, Council, Ensemble, Limits, ModelError, Orchestrator, Plan, Race, Step, tool
from gearshift.testing import Call, ScriptedBackend, Turn


class World:
    def __init__(self, inference=1, tools=1):
        self.inference, self.tools = inference, tools

    def turn(self, text="done", calls=(), seconds=1.0, **options):
        seconds /= self.inference
        return Turn(text, calls=calls, first_token=seconds / 4, seconds=seconds, **options)

    def loop(self, *turns, seconds=1.0):
        """A model that makes these turns of calls, then answers."""

        def reply(request):
            number = sum(message.role == "assistant" for message in request.messages)
            return self.turn("", turns[number], seconds) if number < len(turns) else self.turn(seconds=seconds)

        return reply

    async def work(self, seconds: float, key: str = ""):
        await anyio.sleep(seconds / self.tools)
        return f"{key} worked"

    def check(self, seconds, passes):
        async def check(answer):
            await self.work(seconds)
            return passes(answer)

        return check

    def run(self, standard, *, fast=None, planner=None, concurrency=None, limits=None, **options):
        tiers = {"standard": standard, "fast": fast, "planner": planner}
        agent = Orchestrator(
            **{
                tier: ScriptedBackend(then=reply, hedged=True).model(tier, price=(1, 1), concurrency=concurrency)
                for tier, reply in tiers.items()
                if reply
            },
            tools=[
                tool(self.work, name="read", read_only=True),
                tool(self.work, name="act"),
                tool(self.work, name="write", writes="key"),
                tool(self.work, name="build", background=True),
            ],
            limits=limits,
        )
        return agent.run("task", **{"route": "standard", **options})


def reads(*seconds):
    return [Call("read", seconds=each) for each in seconds]


def serial_loop(world):
    return world.run(world.loop(*[[Call("act", seconds=2 + n)] for n in range(4)]))


def parallel_calls(world):
    return world.run(world.loop([Call("act", seconds=s) for s in (1, 5, 2)], [Call("act", seconds=1)] * 2, seconds=3))


def early_reads(world):
    return world.run(world.loop(reads(3, 0.2, 0.2, 1), reads(0.5, 2), seconds=4))


def conflicting_writes(world):
    calls = [Call("write", key=key, seconds=s) for key, s in [("a", 2), ("b", 1), ("a", 3), ("b", 1)]]
    return world.run(world.loop(calls, seconds=2))


def capped_tools(world):
    return world.run(
        world.loop([Call("act", seconds=s) for s in (1, 2, 3, 1.5, 2.2)]), limits=Limits(concurrent_tools=2)
    )


def escalation(world):
    check = world.check(2, lambda answer: answer == "done")
    return world.run(world.turn(seconds=5), fast=world.turn("no"), route=Cascade("fast", "standard"), check=check)


def race(world):
    check = world.check(1, lambda answer: answer == "done")
    route = Race("fast", "standard", "planner")
    slow = world.turn(seconds=500)
    return world.run(world.loop(reads(2), seconds=3), fast=world.turn("no"), planner=slow, route=route, check=check)


def ensemble(world):
    lengths = iter([2, 4, 3, 1, 2])

    def reply(request):
        seconds = next(lengths)
        return world.turn(f"answer {seconds}", seconds=seconds)

    check = world.check(1, lambda answer: False)
    return world.run(reply, route=Ensemble(drafts=3), check=check)


def two_chains(world):
    """Which chain is the longer depends on the speeds."""
    steps = [
        Step(id="think", task="Think."),
        Step(id="again", task="Think about ${think}."),
        Step(id="fetch", tool="read", args={"seconds": 4}),
        Step(id="store", tool="act", args={"seconds": 1}, needs=["fetch"]),
    ]
    return world.run(world.turn(seconds=3), plan=Plan(steps))


def streamed_plan(world):
    steps = [
        {"id": "a", "tool": "read", "args": {"seconds": 7}},
        {"id": "b", "task": "Think."},
        {"id": "c", "tool": "act", "args": {"seconds": 2}},
        {"id": "d", "task": "Conclude.", "needs": ["a", "b", "c"]},
    ]
    return world.run(
        world.loop(reads(1), seconds=2), planner=world.turn(json.dumps({"steps": steps}), seconds=6), plan=True
    )


def queued_steps(world):
    steps = [Step(id=name, task="Think.") for name in "abc"]
    return world.run(world.turn(seconds=2), plan=Plan(steps), concurrency=1)


def retry(world):
    replies = iter([world.turn("", error=ModelError("busy", retry_after=2)), world.turn("", reads(3)), world.turn()])
    return world.run(lambda request: next(replies))


def hedged_call(world):
    """The first request stalls, and a second is sent when the first-token budget runs short."""
    replies = iter([Turn("late", first_token=500), world.turn("", reads(2), 0.8), world.turn(seconds=0.8)])
    return world.run(lambda request: next(replies), budget=Budget(first_token=4))


def failed_hedge(world):
    """The hedge fails at once, and the first request goes on to call a tool."""
    slow = Turn(calls=[Call("act", seconds=2)], first_token=3 / world.inference, seconds=9 / world.inference)
    replies = [slow, ModelError("busy")]

    def reply(request):
        return world.turn(seconds=0.4) if request.messages[-1].role == "tool" else replies.pop(0)

    return world.run(reply, budget=Budget(first_token=4), limits=Limits(attempts=2))


def timed_out_call(world):
    replies = iter([Turn("late", first_token=500), world.turn("", reads(6), 2), world.turn()])
    stalls = Limits(first_content=8, hedges=0)
    return world.run(lambda request: next(replies), fast=lambda request: next(replies), limits=stalls)


def split_proposals(world):
    """The members propose different effects at different times, so the merger acts."""
    first, second = (world.loop([Call("act", seconds=n)], seconds=n) for n in (1, 6))
    return world.run(world.loop([Call("act", seconds=2)]), fast=first, planner=second, route=Council("fast", "planner"))


def agreed_proposal(world):
    first, second = (world.loop([Call("act", seconds=3)], seconds=n) for n in (1, 6))
    return world.run(world.turn(), fast=first, planner=second, route=Council("fast", "planner"))


def abandoned_read(world):
    """The winner was waiting for a rival's read, which its win cancels."""
    winner = world.loop([*reads(9), Call("act", seconds=1)], seconds=2)
    return world.run(winner, fast=world.loop(reads(9), reads(500), seconds=0.5), route=Race("fast", "standard"))


def vote(world):
    route = Race("fast", "standard", "planner", agree=2)
    return world.run(world.loop(reads(2), seconds=2), fast=world.turn(), planner=world.turn(seconds=500), route=route)


def background_job(world):
    return world.run(world.loop([Call("build", seconds=30)], [Call("act", seconds=2)]))


WORKLOADS = [
    hedged_call,
    failed_hedge,
    timed_out_call,
    split_proposals,
    agreed_proposal,
    vote,
    background_job,
    serial_loop,
    parallel_calls,
    early_reads,
    conflicting_writes,
    capped_tools,
    escalation,
    race,
    ensemble,
    two_chains,
    streamed_plan,
    queued_steps,
    retry,
]


def random_run(seed, **options):
    """A random plan over every kind of route and tool, with faults."""
    chance, world = random.Random(seed), World()

    def reply(request):
        calls = [
            Call(chance.choice(["read", "act", "write", "build"]), key=chance.choice("ab"), seconds=3 * chance.random())
            for _ in range(chance.choice([0, 0, 0, 1, 3]) if request.tools else 0)
        ]
        fault = chance.choices([{}, {"finish": None}], [9, 1])[0]
        return world.turn(chance.choice("xy"), calls, 2 * chance.random(), **fault)

    routes = ["standard", Cascade("fast", "standard"), Race("fast", Cascade("fast", "standard")), Ensemble(drafts=2)]
    steps = []
    for number in range(chance.randint(1, 6)):
        common = {"id": f"s{number}", "needs": [step.id for step in steps if chance.random() < 0.3]}
        check = world.check(chance.random(), lambda answer: chance.random() < 0.8)
        if chance.random() < 0.3:
            steps.append(Step(**common, tool="write", args={"key": "a", "seconds": chance.random()}))
        else:
            steps.append(Step(**common, task="Do.", route=chance.choice(routes), check=check))
    limits = Limits(concurrent_tools=chance.choice([1, 16]), attempts=9)
    concurrency = chance.choice([None, 1, 2])
    return world.run(reply, fast=reply, plan=Plan(steps), route=None, concurrency=concurrency, limits=limits, **options)
