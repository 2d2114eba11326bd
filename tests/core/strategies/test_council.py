import pytest

from gearshift import Budget, ConfigError, Council, Orchestrator, Specialist, tool
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime
COUNCIL = Council("security", "speed", "poetry")


def seated(selection, merged="merged", member=None, **tools):
    def reply(request):
        if request.purpose == "select":
            return selection
        if request.purpose == "refine":
            return merged(request) if callable(merged) else merged
        return member(request) if member else Turn(f"{request.system} says so", first_token=1)

    topics = {"security": "Finds injection holes", "speed": "Knows why queries are slow", "poetry": "Writes verse"}
    specialists = {name: Specialist(text, instructions=name, tools=tools.get(name)) for name, text in topics.items()}
    backend = ScriptedBackend(then=reply)
    return Orchestrator(standard=backend.model(), specialists=specialists), backend


def heard(backend):
    return [request.system for request in backend.requests if request.purpose in ("draft", "step")]


async def test_relevant_specialists_answer_side_by_side_and_are_merged():
    agent, backend = seated({"specialists": ["security", "speed"]})
    result = await agent.run("Look at this change", route=COUNCIL)
    assert (result.output, result.timing.wall) == ("merged", pytest.approx(1))
    assert heard(backend) == ["security", "speed"]
    assert "security says so" in backend.requests[-1].messages[-1].text
    assert "speed says so" in backend.requests[-1].messages[-1].text


async def test_a_lone_relevant_specialist_answers_without_a_merge():
    agent, _ = seated({"specialists": ["poetry"]})
    assert (await agent.run("A haiku, please", route=COUNCIL)).output == "poetry says so"


@pytest.mark.parametrize(("task", "expected"), [("Why is it slow?", 1), ("What about this?", 3)])
async def test_when_the_model_picks_nobody_words_decide_or_else_everyone_answers(task, expected):
    agent, backend = seated("I cannot say")
    await agent.run(task, route=COUNCIL)
    assert "speed" in heard(backend)
    assert len(heard(backend)) == expected


async def test_a_first_token_budget_leaves_no_time_to_ask_who_is_relevant():
    agent, backend = seated({"specialists": ["poetry"]})
    await agent.run("Is this open to injection?", route=COUNCIL, budget=Budget(first_token=5))
    assert [request.system for request in backend.requests] == ["security"]


async def test_the_output_type_and_check_apply_to_the_merged_answer():
    agent, _ = seated({"specialists": ["security", "speed"]}, merged="3")
    result = await agent.run("Count the faults", route=COUNCIL, output=int, check=lambda count: count == 3)
    assert (result.status, result.output) == ("ok", 3)


async def test_one_members_effect_is_only_a_proposal_for_the_merger():
    blocked = []

    @tool
    async def block(user: str):
        blocked.append(user)

    def member(request):
        return Call("block", user="eve") if request.tools else "fine"

    def merged(request):
        return "done" if request.messages[-1].role == "tool" else Call("block", user="eve")

    agent, backend = seated({"specialists": ["security", "speed"]}, merged, member, security=[block])
    await agent.run("Look at this log", route=COUNCIL)
    assert blocked == ["eve"]
    assert "proposes to call block" in backend.requests[-2].messages[-1].text


async def test_an_unknown_member_is_named():
    with pytest.raises(ConfigError, match="'securty'"):
        await seated("")[0].run("task", route=Council("securty", "speed"))


@pytest.mark.parametrize("entry", ["Speed specialist", {"name": "speed"}, "sped"])
async def test_a_member_whose_name_is_written_loosely_is_not_dropped(entry):
    agent, backend = seated({"specialists": ["security", entry]})
    await agent.run("Look at this change", route=COUNCIL)
    assert heard(backend) == ["security", "speed"]
