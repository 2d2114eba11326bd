import asyncio
import dataclasses
import json

import pytest
from pydantic import BaseModel, field_validator
from tests.core.journal.crashing import Memory, World
from tests.support import agent_of, notices, seen, spoken, tool_results, watch

from gearshift import (
    Budget,
    Cascade,
    ConfigError,
    Ensemble,
    Limits,
    Message,
    ModelError,
    Orchestrator,
    Plan,
    Step,
    StorageError,
    Trace,
    tool,
)
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime

HANG = Turn("never", first_token=1_000)


class Price(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def from_dollars(cls, dollars):
        return 100 * dollars


@pytest.fixture
def journal():
    return Memory()


@pytest.fixture
def kept(journal):
    return {"run_id": "r", "journal": journal}


async def test_a_resumed_run_asks_only_what_was_unanswered(journal, kept):
    world = World()
    backend = ScriptedBackend(Call("send", to="Ann"), HANG, "Sent.")
    agent = agent_of(backend, tools=[world.send])
    assert await journal.crash(agent.run("Write.", **kept), seconds=5)
    result, events = await watch(agent, "Write.", **kept)
    assert (result.output, spoken(events), notices(events)) == ("Sent.", "Sent.", ["resumed"])
    assert backend.requests[2].messages == backend.requests[1].messages
    assert world.keys == [f"r/{effect.call_id}" for effect in result.effects if effect.status == "done"] == ["r/call_1"]


async def test_an_effect_in_flight_is_reported_as_unknown(journal, kept):
    world = World(lambda: 10)
    backend = ScriptedBackend(Call("send", to="Ann"), "Perhaps.")
    agent = agent_of(backend, tools=[world.send])
    await journal.crash(agent.run("Write.", **kept), seconds=5)
    result = await agent.run("Write.", **kept)
    assert world.sent == ["Ann"]
    assert [effect.status for effect in result.effects] == ["unknown"]
    assert "unknown" in tool_results(backend.requests[1].messages)[0].text


async def test_an_effect_that_the_replay_does_not_reach_is_still_told(journal, kept):
    world = World()
    backend = ScriptedBackend(Call("send", to="Ann"), HANG, "Done.")
    await journal.crash(agent_of(backend, tools=[world.send]).run("Write.", **kept), seconds=5)
    result = await agent_of(backend).run("Write.", **kept)
    assert [(each.tool, each.status, each.output) for each in result.effects] == [("send", "done", "sent to Ann")]
    assert 'send({"to": "Ann"}): sent to Ann' in seen(backend.requests[-1])


async def test_a_refusal_stands(journal, kept):
    world, answers = World(), [False, True]
    backend = ScriptedBackend(Call("send", to="Ann"), HANG, "Refused.")
    agent = agent_of(backend, tools=[tool(world.send, approval=True)], approve=lambda request: answers.pop(0))
    await journal.crash(agent.run("Write.", **kept), seconds=5)
    await agent.run("Write.", **kept)
    assert (world.sent, answers) == ([], [True])


async def test_a_finished_run_returns_its_stored_result(kept):
    agent = agent_of(ScriptedBackend({"cents": 3}))
    first = await agent.run("How much?", output=Price, **kept)
    again, events = await watch(agent, "How much?", output=Price, **kept)
    assert again.output == first.output
    assert again.model_dump_json() == first.model_dump_json()
    assert json.loads(spoken(events)) == {"cents": 300}
    again.feedback(correct=True)


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("Another.", {}),
        ("Hi.", {"output": int}),
        ("Hi.", {"history": [Message("user", "Earlier.")]}),
        ("Hi.", {"plan": Plan([Step(id="a", task="Go.")])}),
    ],
)
async def test_the_same_id_for_other_work_is_refused(journal, kept, task, options):
    agent = agent_of(ScriptedBackend("Hello."))
    await agent.run("Hi.", **kept)
    before = dict(journal.entries)
    with pytest.raises(ConfigError, match="different task"):
        await agent.run(task, **kept, **options)
    assert journal.entries == before


async def test_a_run_that_no_model_could_serve_goes_on_from_its_last_failure(kept):
    world, down = World(), ModelError("No.", fault="bad_request")
    fast, standard = ScriptedBackend(then=down), ScriptedBackend(down, Call("send", to="Ann"), down)
    options = {"route": Cascade("fast", "standard"), **kept}
    with pytest.raises(ModelError):
        await agent_of(standard, fast=fast, tools=[world.send]).run("Write.", **options)
    assert world.sent == ["Ann"]
    mended = agent_of(ScriptedBackend("Sent."), fast=ScriptedBackend(), tools=[world.send])
    assert (await mended.run("Write.", **options)).output == "Sent."
    assert world.sent == ["Ann"]


async def test_a_route_that_got_nowhere_does_not_bind(kept):
    with pytest.raises(ModelError):
        await agent_of(ScriptedBackend(ModelError("No.", fault="auth"))).run("Hi.", route="standard", **kept)
    agent = agent_of(ScriptedBackend(), fast=ScriptedBackend("Hello."))
    assert (await agent.run("Hi.", route="fast", **kept)).output == "Hello."


async def test_the_deadline_starts_afresh(kept):
    world = World(lambda: 6)
    backend = ScriptedBackend(Call("send", to="Ann"), *[Turn("Sent.", first_token=8)] * 2)
    agent = Orchestrator(standard=backend.model(), tools=[world.send], limits=Limits(hedges=0))
    statuses = [(await agent.run("Write.", budget=Budget(seconds=10), **kept)).status for _ in range(2)]
    assert (statuses, world.sent) == (["deadline", "ok"], ["Ann"])


async def test_money_already_spent_still_counts(kept):
    world = World()
    backend = ScriptedBackend(Turn("word " * 2_000, calls=[Call("send", to="Ann")]), "Sent.")
    agent = Orchestrator(standard=backend.model(price=(1_000, 100)), tools=[world.send])
    first = await agent.run("Write.", budget=Budget(usd=3), **kept)
    again = await agent.run("Write.", budget=Budget(usd=first.cost.usd), **kept)
    assert (first.status, again.status, again.cost, len(backend.requests)) == ("limit", "limit", first.cost, 1)
    last = await agent.run("Write.", budget=Budget(usd=100), **kept)
    assert (last.output, last.cost.calls, world.sent) == ("Sent.", 2, ["Ann"])
    assert last.cost.usd > first.cost.usd > 0


async def test_a_replay_teaches_nothing_and_keeps_its_route(journal, kept):
    class Policy:
        def __init__(self, tier):
            self.tier, self.heard = tier, []

        def route(self, context):
            return self.tier

        def observe(self, outcome):
            self.heard.append(outcome)

    await agent_of(ScriptedBackend(), fast=ScriptedBackend("4"), policy=Policy("fast")).run("2+2", check=bool, **kept)
    del journal.entries["result"]
    agent = agent_of(ScriptedBackend(), fast=ScriptedBackend(), policy=(policy := Policy("standard")))
    before = await agent.explain("2+2", check=bool)
    result = await agent.run("2+2", check=lambda answer: False, **kept)
    assert (result.status, result.steps[0].model, policy.heard) == ("ok", "fast", [])
    assert (await agent.explain("2+2", check=bool)).forecast == before.forecast


async def test_a_tool_step_gives_its_typed_value_again(journal, kept):
    class Parcel(BaseModel):
        grams: int

    def weigh():
        return Parcel(grams=next(readings))

    weigh.__annotations__, readings = {"return": Parcel}, iter([5])
    plan = Plan([Step(id="a", tool=weigh), Step(id="b", task="Is ${a.grams} heavy?")])
    backend = ScriptedBackend(HANG, "No.")
    await journal.crash(agent_of(backend).run("Weigh.", plan=plan, **kept), seconds=5)
    result = await agent_of(backend).run("Weigh.", plan=plan, **kept)
    assert [step.output for step in result.steps] == [Parcel(grams=5), "No."]


@pytest.mark.parametrize("room", range(6))
async def test_a_journal_that_cannot_be_written_starts_no_unrecorded_effect(journal, kept, room):
    def reply(request):
        return Turn(
            "Sent." if (done := tool_results(request.messages)) else "", calls=[] if done else [letter], first_token=1
        )

    world, letter, journal.room = World(), Call("send", to="Ann"), room
    agent = agent_of(ScriptedBackend(then=reply), tools=[world.send])
    with pytest.raises(StorageError, match="No room") as raised:
        await agent.run("Write.", **kept)
    assert raised.value.result.run_id == "r"
    assert bool(world.sent) == any("effect call_" in entry for entry in journal.entries.values())
    journal.room = 100
    assert ((await agent.run("Write.", **kept)).output, world.sent) == ("Sent.", ["Ann"])


async def test_a_planner_cannot_restate_a_tool_step_that_was_in_flight(journal, kept):
    world = World(lambda: 10)
    planner = ScriptedBackend(then={"steps": [{"id": "a", "tool": "send", "args": {"to": "Ann"}}]})
    agent = agent_of(ScriptedBackend(), planner=planner, tools=[world.send])
    await journal.crash(agent.run("Write.", plan=True, **kept), seconds=5)
    result = await agent.run("Write.", plan=True, **kept)
    assert (result.status, world.sent, result.effects[0].status) == ("partial", ["Ann"], "unknown")
    assert "may have taken effect" in seen(planner.requests[1])


async def test_an_effect_waits_until_it_is_recorded():
    journal, recorded = Memory(latency=3), []

    async def send(to: str) -> None:
        recorded.append(any('"Ann"' in entry and "effect call_1" in entry for entry in journal.entries.values()))

    await agent_of(ScriptedBackend(Call("send", to="Ann"), "Ok."), tools=[send]).run("Go.", run_id="r", journal=journal)
    assert recorded == [True]


async def test_a_cancelled_run_can_be_resumed(tmp_path):
    world = World()
    agent = agent_of(ScriptedBackend(Call("send", to="Ann"), HANG, "Sent."), tools=[world.send], state=tmp_path)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(agent.run("Write.", run_id="r"), 500)
    assert ((await agent.run("Write.", run_id="r")).output, world.sent) == ("Sent.", ["Ann"])


@pytest.mark.parametrize("text", ["caf\u00e9 \U0001f600", "half \ud83d", "nul \x00"])
async def test_any_text_can_be_journalled(tmp_path, text):
    async def echo() -> str:
        return text

    agent = agent_of(ScriptedBackend(Call("echo"), "Ok."), tools=[echo], state=tmp_path)
    for _ in range(2):
        result = await agent.run(text, run_id=text)
        assert (result.output, result.run_id, result.effects[0].output) == ("Ok.", text, text)


@pytest.mark.parametrize("options", [{"journal": Memory()}, {"journal": "file.db", "run_id": "r"}])
async def test_a_wrong_journal_option_is_refused(options):
    with pytest.raises(ConfigError, match=r"[Jj]ournal"):
        await agent_of(ScriptedBackend()).run("Hi.", **options)


async def test_the_traces_of_a_runs_goes_count_each_call_once(kept, tmp_path):
    world = World()
    backend = ScriptedBackend(Call("send", to="Ann"), HANG, "Sent.")
    agent = Orchestrator(standard=backend.model(price=(1, 5)), tools=[world.send], limits=Limits(hedges=0))
    first, second = [await agent.run("Write.", budget=Budget(seconds=10), **kept) for _ in range(2)]
    second.trace.save(tmp_path / "trace.json")
    assert Trace.load(tmp_path / "trace.json").cost.calls == 1
    assert second.cost == first.trace.cost + second.trace.cost
    assert (await agent.run("Write.", **kept)).cost == second.cost


@pytest.mark.parametrize("field", dataclasses.fields(Ensemble), ids=lambda each: each.name)
async def test_a_route_with_any_other_option_does_not_take_the_journalled_replies(field):
    other = {bool: True, str: "top-k" if field.name == "distill" else "fast"}.get(type(field.default), 3)

    async def keys(route):
        journal = Memory()
        await Orchestrator(standard=ScriptedBackend(then="4").model()).run(
            "Go.", route=route, run_id="a", journal=journal
        )
        return {key for key in journal.entries if "reply" in key}

    assert (await keys(Ensemble())).isdisjoint(await keys(Ensemble(**{field.name: other})))
