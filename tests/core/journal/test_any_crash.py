"""Varied runs are crashed at every write of their journal, and then resumed with other timings."""

import asyncio
import itertools
import json
import random
from functools import cached_property

import pytest
from tests.core.journal.crashing import Memory, World
from tests.support import assert_valid_history, tool_results

from gearshift import Cascade, Council, Ensemble, ModelError, Orchestrator, Plan, Race, Specialist, Step, tool
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime

STEPS = [
    {"id": "a", "task": "Write to a."},
    {"id": "b", "task": "Write to b."},
    {"id": "c", "tool": "send", "args": {"to": "c"}, "needs": ["a"]},
    {"id": "d", "task": "Write to d, after ${b} and ${c}."},
]
FAN_OUTS = [
    {"id": "who", "tool": "names", "args": {}},
    {"id": "ring", "task": "Write to ${item}.", "each": "${who}"},
    {"id": "post", "tool": "send", "args": {"to": "post ${item}"}, "each": "${who}"},
]
LOOKS = [STEPS[0], STEPS[1], *({"id": f"after {name}", "replan": True, "needs": [name]} for name in "ab")]
SHAPES = {
    "single": {"route": "standard"},
    "cascade": {"route": Cascade("fast", "standard"), "check": lambda answer: "standard" in answer},
    "race": {"route": Race("fast", "standard", "planner")},
    "nested": {"route": Race(Cascade("fast", "standard"), Race("standard", "planner"))},
    "ensemble": {"route": Ensemble(drafts=3, rounds=2, quorum=2)},
    "timed ensemble": {"route": Ensemble(drafts=4, draft_seconds=2)},
    "council": {"route": Council("law", "tax")},
    "any route": {},
    "given plan": {"plan": Plan([Step(**step) for step in STEPS])},
    "written plan": {"plan": True},
    "given plan with fan-outs": {"plan": Plan([Step(**step) for step in FAN_OUTS])},
    "written plan with fan-outs": {"plan": True, "route": "standard"},
    "plan in rounds": {"plan": True, "route": "standard"},
    "given plan in rounds": {"plan": Plan([Step(**step) for step in LOOKS]), "route": "standard"},
    "plan on request": {"route": Race("fast", "standard")},
    "repaired plan": {"plan": True, "route": "standard"},
    "revised plan": {"plan": True, "route": "fast", "check": lambda answer: not answer.startswith("d:")},
}


class Scene:
    """Its models ignore what they are told of effects, so only the journal can keep one from being repeated."""

    def __init__(self, shape, seed):
        self.shape = shape
        self.chance = random.Random(seed)
        self.world = World(self.delay)
        self.letters = itertools.count()
        self.backend = ScriptedBackend(then=self.reply)
        self.prompts = {}

    def delay(self):
        return self.chance.uniform(0.1, 2)

    def reply(self, request):
        first = self.delay()
        timing = {"first_token": first, "seconds": first + self.delay()}
        if request.purpose == "plan":
            return Turn(self.plan(request), **timing)
        if self.shape == "plan on request" and request.step_id == "main":
            return Turn(calls=[Call("make_plan")], **timing)
        if request.purpose in ("distill", "select"):
            return Turn("law and tax", **timing)
        if request.model.id == "fast" and self.shape == "cascade" and self.chance.random() < 0.2:
            return ModelError("No.", fault="bad_request")
        turn, letter = sum(message.role == "assistant" for message in request.messages), next(self.letters)
        self.prompts[f"#{letter}"] = request.messages
        name = f"{request.step_id}/{turn}" + (f"/{request.model.id}" if self.shape in ("cascade", "any route") else "")
        calls = [Call("look", at=f"#{letter}"), Call("send", to=name), Call("brew")][: 3 - turn]
        if turn < 2:
            return Turn(calls=calls[turn:] if self.shape in ("ensemble", "council") else calls, **timing)
        return Turn(f"{request.step_id}: {request.model.id} is done", **timing)

    def plan(self, request):
        said = [message.text for message in request.messages if message.role == "assistant"][1:]
        if "fan-outs" in self.shape:
            return json.dumps({"steps": FAN_OUTS})
        if "rounds" in self.shape:  # each round's id depends on the order of the rounds
            added = {"id": f"new {len(said)}", "task": f"Go on {request.step_id}."}
            return json.dumps({"steps": [added] if request.step_id else LOOKS})
        if any('"d"' in text for text in said):
            return json.dumps({"steps": [{"id": f"e{len(said)}", "task": "Again."}]})
        if self.shape == "repaired plan" and not said:
            return json.dumps({"steps": [STEPS[0], {"id": "z", "tool": "nothing"}, STEPS[1]]})
        return json.dumps({"steps": STEPS})

    def run(self, journal):
        return self.agent.run("Do it.", run_id="r", journal=journal, **SHAPES[self.shape])

    @cached_property
    def agent(self):
        @tool(read_only=True)
        async def look(at: str) -> str:
            """Look."""
            await asyncio.sleep(self.delay())
            return f"saw {at}"

        @tool(read_only=True, background=True)
        async def brew() -> str:
            """Take a while."""
            await asyncio.sleep(3 * self.delay())
            return "brewed"

        @tool(read_only=True)
        async def names() -> list[str]:
            """List."""
            return ["al", "bo"]

        return Orchestrator(
            **{tier: self.backend.model(tier, price=(1, 2)) for tier in ("fast", "standard", "planner")},
            tools=[look, brew, names, self.world.send],
            specialists={"law": Specialist("Law"), "tax": Specialist("Tax")},
            policy=lambda context: self.chance.choice(["fast", "standard", Race("fast", "planner")]),
        )


@pytest.mark.parametrize("shape", SHAPES)
async def test_a_crash_at_any_write_repeats_no_effect_and_loses_none(shape):
    for writes in itertools.count(1):
        scene, journal = Scene(shape, writes), Memory(latency=1 if "plan" in shape else 0.01)
        if not await journal.crash(scene.run(journal), writes=writes):
            break
        await journal.crash(scene.run(journal), writes=scene.chance.randint(1, 4))
        result = await scene.run(journal)

        sent, keys = scene.world.sent, scene.world.keys
        doubtful_step = any(
            each.step_id.startswith(("c", "post")) and each.status == "unknown" for each in result.effects
        )
        assert result.status == "ok" or (doubtful_step and "plan" in shape), writes
        assert len(sent) == len(set(sent)) == len(set(keys)), writes
        started = {f"r/{each.call_id}": each for each in result.effects if each.status != "not_started"}
        assert len(started) == len([each for each in result.effects if each.status != "not_started"])
        assert [started[key].arguments["to"] for key in keys] == sent, writes
        assert all(each.status == "unknown" for key, each in started.items() if key not in keys), writes
        assert_valid_history(result.messages)
        assert_as_written(scene, result.messages)
        assert result.cost.calls <= len(scene.backend.requests)
    assert writes > 4


def assert_as_written(scene, messages):
    """Each reply follows exactly the messages that its model was sent, and each read has its own result."""
    results = {message.call_id: message.text for message in tool_results(messages)}
    for at, message in enumerate(messages):
        for call in message.calls:
            if call.name == "look":
                letter = json.loads(call.arguments)["at"]
                assert list(scene.prompts[letter]) == messages[:at]
                assert results[call.id].split("\n")[0] == f"saw {letter}"


@pytest.mark.parametrize("shape", SHAPES)
async def test_a_crash_before_the_result_is_stored_costs_no_call(shape):
    for seed in range(3):
        scene, journal = Scene(shape, seed), Memory()
        first = await scene.run(journal)
        del journal.entries["result"]
        requests, sent = len(scene.backend.requests), list(scene.world.sent)
        again = await scene.run(journal)
        assert (len(scene.backend.requests), scene.world.sent) == (requests, sent)
        assert (again.output, again.status, again.cost) == (first.output, first.status, first.cost)
        assert sorted(map(repr, again.effects)) == sorted(map(repr, first.effects))
        assert again.timing is not None and again.trace.critical_path is not None
