"""Seeded races over a real workspace, with faults and cancellations. RACES=1000 runs the full thousand."""

import itertools
import os
import random

import anyio
import pytest
from tests.support import assert_valid_history, live_tasks

from gearshift import Budget, Cascade, Ensemble, ModelError, Orchestrator, Plan, Race, Step, tool
from gearshift.testing import Call, ScriptedBackend, Turn
from gearshift_adapters.coding import Workspace

pytestmark = pytest.mark.looptime
ROUTES = [Race("fast", "fast", "standard"), Race(Cascade("fast", "standard"), Race("fast", "fast")), Ensemble(drafts=3)]


class Model:
    """Each attempt signs its step's two files, may send one message on the way, and answers with its signature."""

    def __init__(self, chance):
        self.chance = chance
        self.signatures = (f"s{number}" for number in itertools.count())

    def __call__(self, request):
        chance, step = self.chance, request.step_id
        turns = [message.text for message in request.messages if message.role == "assistant"]
        signature = turns[0] if turns else next(self.signatures)
        if request.purpose == "distill" or len(turns) == 2:
            calls = []
        else:
            calls = [Call("write_file", path=f"{step}{len(turns)}.txt", text=signature)]
            if turns and chance.random() < 0.4:
                calls.insert(chance.randrange(2), Call("send", step=step, signature=signature))
        fault = chance.choices([{}, {"finish": None}, {"error": ModelError("reset")}], [8, 1, 1])[0]
        return Turn(signature, calls=calls, first_token=chance.random(), seconds=1 + chance.random(), **fault)


@pytest.mark.parametrize("seed", range(int(os.environ.get("RACES", "40"))))
async def test_no_effect_repeats_and_no_edit_is_lost(seed, tmp_path):
    chance, sent = random.Random(seed), []
    names = ["a0.txt", "a1.txt", "b0.txt", "b1.txt"]
    for name in names:
        (tmp_path / name).write_text("original")

    @tool
    async def send(step: str, signature: str):
        sent.append((step, signature))
        await anyio.sleep(chance.random())

    async def check(answer):
        await anyio.sleep(chance.random())
        return chance.random() < 0.8

    async def last(a: str, b: str):
        return f"{a} {b}"

    steps = [Step(id=name, task="Sign.", check=check, route=chance.choice(ROUTES)) for name in "ab"]
    plan = Plan([*steps, Step(id="both", tool=last, args={"a": "${a}", "b": "${b}"})])
    model = ScriptedBackend(then=Model(chance)).model()
    agent = Orchestrator(standard=model, tools=[send], workspace=Workspace(tmp_path))
    deadline, patience = (chance.choice([None, None, None, chance.uniform(0, 9)]) for _ in range(2))
    user_edit = chance.random() < 0.15
    before = live_tasks()

    async with agent.stream("Sign the files.", plan=plan, budget=Budget(seconds=deadline)) as run:
        await anext(run)
        if user_edit:
            (tmp_path / "b1.txt").write_text("the user's")
        with anyio.move_on_after(patience):
            try:
                async for _ in run:
                    pass
            except ModelError:
                pass

    result = run.result
    if result.status == "ok":
        a, b = result.output.split()
        expected = [a, a, b, b]
        assert not user_edit
    else:
        expected = ["original"] * 3 + ["the user's" if user_edit else "original"]
        if all(step.status == "ok" for step in result.steps) and result.steps:
            assert all(f"+{signature}" in result.patch for signature in result.steps[-1].output.split())
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict(zip(names, expected, strict=True))
    ledger = [each for each in result.effects if each.tool == "send" and each.status != "not_started"]
    assert sorted(sent) == sorted((each.step_id, each.arguments["signature"]) for each in ledger)
    assert len(sent) == len(set(sent))
    for step in steps:
        if step.route == ROUTES[0]:  # the other routes may escalate, and a later rung may send again
            assert sum(sender == step.id for sender, _ in sent) <= 1
    assert_valid_history(result.messages)
    assert live_tasks() == before
