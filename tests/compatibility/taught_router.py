"""A router that has learned something of every kind. `python -m tests.compatibility.taught_router DIR` saves it."""

import asyncio
import json
import random
import sqlite3
import sys
import tempfile
from contextlib import closing
from dataclasses import astuple
from pathlib import Path

import looptime

from gearshift import Budget, Cascade, Ensemble, ModelError, Orchestrator, Race, Relay, tool
from gearshift.backend import Usage
from gearshift.testing import Call, ScriptedBackend, Turn

ROUTES = ["fast", "standard", Cascade("fast", "standard"), Race("fast", "fast", "standard"), Ensemble(drafts=2)]
TASKS = ["Add 2 and 3.", "Prove the hard lemma about\nprimes, with every step spelled out."]


async def is_right(answer):
    return not answer.startswith("wrong")


@tool(read_only=True)
async def look() -> str:
    """Look it up."""
    await asyncio.sleep(0.7)
    return "seen"


class Noisy(ScriptedBackend):
    def __init__(self):
        super().__init__(then=self.reply)
        self.chance = random.Random(0)

    def reply(self, request):
        chance, slow, hard = self.chance, request.model.id == "s", "hard" in request.messages[0].text
        if chance.random() < 0.04:
            return ModelError("Down.")
        first = chance.lognormvariate(slow - 1, 0.3)
        if request.tools and request.messages[-1].role == "user" and chance.random() < 0.5:
            return Turn(calls=[Call("look")], first_token=first)
        wrong, words = chance.random() < (0.2 + 0.4 * hard) / (1 + 2 * slow), chance.randint(10, 30 + 40 * hard)
        text = chance.choice(["wrong", "wrong", "subtly wrong"]) if wrong else "right"
        return Turn(text + " so" * words, first_token=first, seconds=first + words * chance.uniform(0.01, 0.03))

    async def stream(self, request, reply):
        await super().stream(request, reply)
        tokens = sum(len(message.text) for message in request.messages) // 4
        reply.usage = Usage(input=tokens, output=reply.size // 4, cached=tokens // 2)


def agent_in(state, **options):
    backend = Noisy()
    models = {"fast": backend.model("f", price=(1, 2)), "standard": backend.model("s", price=(10, 30))}
    return Orchestrator(**models, state=state, **options)


async def forecasts(state):
    found = {}
    for tools in ([], [look]):
        agent = agent_in(state, tools=tools)
        for route in ROUTES:
            for task in TASKS:
                for check, seconds in ((None, None), (is_right, 3)):
                    decision = await agent.explain(task, route=route, check=check, budget=Budget(seconds=seconds))
                    found[f"{route}, {task[:5]}, {len(tools)} tools, {seconds} s"] = astuple(decision.forecast)[:4]
    return found


async def teach(state):
    for runs in (400, 20):  # the first lot ends up in the snapshot, and the second stays as observations
        async with agent_in(state, tools=[look]) as agent:
            for number in range(runs):
                options = {"route": ROUTES[number % 5], "check": is_right if number % 3 else None, "plan": False}
                task = TASKS[number % 2] + " Mind you." * 500 * (number % 7 == 0)
                result = await agent.run(task, **options)
                result.feedback(correct="wrong" not in (result.output or "wrong"))
            await agent.run(TASKS[0], route=Cascade("fast", "standard"), check=is_right, run_id="open", journal=None)
            await agent.run(TASKS[1], route=Relay("fast", "standard"), check=is_right, run_id="relay", journal=None)
    return await forecasts(state)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, asyncio.Runner() as runner:
        looptime.patch_event_loop(runner.get_loop())
        found = runner.run(teach(folder))
        with closing(sqlite3.connect(Path(folder, "learning.sqlite"), isolation_level=None)) as connection:
            connection.execute("DELETE FROM runs WHERE steps = ?", [b"[]"])
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            connection.execute("VACUUM INTO ?", [str(Path(sys.argv[1], f"learning-v{version}.sqlite"))])
    lines = (f" {json.dumps(name)}: {json.dumps(figures)}" for name, figures in found.items())
    Path(sys.argv[1], f"forecasts-v{version}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
