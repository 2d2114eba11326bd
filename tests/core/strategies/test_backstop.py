import pytest
from pydantic import BaseModel
from tests.core.journal.crashing import Memory, World
from tests.core.journal.test_workspaces import Notes
from tests.support import about, agent_of, notices, only, spoken, watch

from gearshift import Backstop, Budget, ModelError, Orchestrator, Plan, Prior, Result, Step, tool
from gearshift.events import DraftDelta, DraftDropped, TextDelta
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime

ROUTE = Backstop("standard", "fast")
HURRIED = {"route": ROUTE, "budget": Budget(seconds=5), "plan": False}


def backed(preferred, backup, **options):
    return agent_of(ScriptedBackend(then=preferred), fast=ScriptedBackend(then=backup), **options)


def sending(to, *, after):
    def reply(request):
        return (
            Turn(to, first_token=0.1)
            if len(request.messages) > 1
            else Turn(calls=[Call("send", to=to)], first_token=after)
        )

    return reply


async def test_the_preferred_answer_wins_though_the_backup_was_sooner():
    result = await backed(Turn("good", first_token=4), "quick").run("Go.", **HURRIED)

    assert (result.status, result.output, result.timing.wall) == ("ok", "good", about(4))
    assert Result.model_validate_json(result.model_dump_json()).steps[0].decision.route == ROUTE


async def test_the_backup_stands_in_just_before_the_deadline():
    result, events = await watch(backed(Turn("a long slow answer", seconds=60), "quick"), "Go.", **HURRIED)

    assert (result.status, result.output, result.steps[0].model) == ("ok", "quick", "fast")
    assert 4.5 < result.timing.wall < 5
    assert (spoken(events), notices(events)) == ("quick", ["backstop"])
    assert "a " in [event.text for event in only(DraftDelta, events)]
    assert only(DraftDropped, events)


async def test_with_neither_in_time_the_run_is_late():
    result = await backed(Turn("a", first_token=60), Turn("b", first_token=60)).run("Go.", **HURRIED)

    assert (result.status, result.timing.wall) == ("deadline", about(5))


@pytest.mark.parametrize("preferred", ["wrong", ModelError("No.", fault="refused")])
async def test_a_preferred_route_that_fails_is_not_waited_for(preferred):
    result = await backed(preferred, Turn("right", first_token=1)).run("Go.", check=lambda a: a == "right", **HURRIED)

    assert (result.status, result.output) == ("ok", "right")
    assert result.timing.wall < 2.1


async def test_a_backup_that_fails_its_check_is_never_ok():
    result = await backed(Turn("right", first_token=60), "wrong").run("Go.", check=lambda a: a == "right", **HURRIED)

    assert result.status == "deadline"


async def test_the_backup_gives_typed_output():
    class City(BaseModel):
        name: str

    result = await backed(Turn({"name": "Oslo"}, first_token=60), {"name": "Lima"}).run("Go.", output=City, **HURRIED)

    assert result.output == City(name="Lima")


async def test_with_time_to_spare_the_backup_is_never_called():
    agent = agent_of(ScriptedBackend(Turn("good", first_token=3)), fast=ScriptedBackend())
    result = await agent.run("Go.", route=ROUTE, budget=Budget(seconds=120))

    assert (result.output, result.cost.calls) == ("good", 1)


async def test_text_is_spoken_as_it_comes_once_it_is_all_but_sure_to_be_in_time():
    quick = ScriptedBackend(Turn("one two three", seconds=1)).model(
        "s", prior=Prior(first_token=0.1, tokens_per_second=1_000)
    )
    agent = Orchestrator(standard=quick, fast=ScriptedBackend(then="no").model("f"))
    _, events = await watch(agent, "Go.", route=ROUTE, budget=Budget(seconds=60))

    assert [event.text for event in only(TextDelta, events)] == ["one ", "two ", "three"]


@pytest.mark.parametrize(("after", "sender"), [(1, "preferred"), (60, "backup")])
async def test_only_one_side_has_effects(after, sender):
    world = World(lambda: 0.1)
    agent = backed(sending("preferred", after=after), sending("backup", after=0.1), tools=[world.send])
    result = await agent.run("Send.", route=ROUTE, budget=Budget(seconds=20))

    assert (result.status, result.output, world.sent) == ("ok", sender, [sender])
    assert [effect.arguments for effect in result.effects] == [{"to": sender}]


async def test_after_an_effect_the_backup_cannot_take_over():
    def stalls(request):
        return Turn("done", first_token=60) if len(request.messages) > 1 else Call("send", to="preferred")

    world = World(lambda: 0.1)
    result = await backed(stalls, Turn("made up", first_token=1), tools=[world.send]).run("Send.", **HURRIED)

    assert (result.status, world.sent) == ("deadline", ["preferred"])


async def test_an_early_step_leaves_time_for_those_after_it():
    plan = Plan([Step(id="a", task="First."), Step(id="b", task="Second.", needs=["a"])])
    agent = backed(Turn("slow", first_token=60), Turn("quick", first_token=0.5))
    result = await agent.run("Go.", plan=plan, route=ROUTE, budget=Budget(seconds=10))

    assert (result.status, [step.output for step in result.steps]) == ("ok", ["quick", "quick"])


@pytest.mark.parametrize("after", [1, 60])
@pytest.mark.parametrize("writes", range(1, 10))
async def test_a_resumed_run_repeats_no_effect(after, writes):
    world, journal = World(lambda: 0.1), Memory()

    def run():
        agent = backed(sending("preferred", after=after), sending("backup", after=0.1), tools=[world.send])
        return agent.run("Send.", route=ROUTE, budget=Budget(seconds=20), run_id="one", journal=journal)

    await journal.crash(run(), writes=writes)
    result = await run()

    assert (result.status, result.output) == ("ok", "preferred" if after == 1 else "backup")
    assert world.sent in ([], [result.output])
    assert world.sent or result.effects[0].status == "unknown"


@pytest.mark.parametrize(("seconds", "kept"), [(1, "preferred"), (60, "backup")])
async def test_only_the_winners_fork_is_kept(seconds, kept):
    def writing(line, seconds):
        return lambda request: Turn("Done.", first_token=seconds) if request.messages[1:] else Call("add", line=line)

    notes = Notes()
    result = await backed(writing("preferred", seconds), writing("backup", 0.1), workspace=notes).run(
        "Write.", **HURRIED
    )

    assert (result.status, notes.lines) == ("ok", [kept])


async def test_a_backup_at_an_effect_leaves_the_preferred_route_most_of_the_time():
    world = World(lambda: 0.1)
    agent = backed(sending("preferred", after=7), sending("backup", after=0.4), tools=[world.send])
    await agent.run("Send.", route=ROUTE, budget=Budget(seconds=10))

    assert world.sent == ["preferred"]


async def test_a_backup_asks_nobody_for_approval_until_it_takes_over():
    @tool(read_only=True, approval=True)
    async def peek() -> str:
        """Peek."""
        return "seen"

    asked = []
    agent = backed(Turn("good", first_token=2), Call("peek"), tools=[peek], approve=asked.append)

    assert ((await agent.run("Go.", **HURRIED)).output, asked) == ("good", [])


async def test_a_backstop_inside_another_withdraws_no_text_and_hands_over_in_time():
    planner = ScriptedBackend(then=Turn("far too slow", first_token=1, seconds=600))
    agent = backed(Turn("good", first_token=1), "quick", planner=planner)
    route = Backstop(Backstop("planner", "standard"), "fast")
    result, events = await watch(agent, "Go.", route=route, budget=Budget(seconds=10), plan=False)

    assert (result.output, spoken(events)) == ("good", "good")
