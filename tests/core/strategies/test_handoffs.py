"""A model passes the conversation to a specialist, who answers in its place."""

import pytest
from tests.core.journal.crashing import Memory, World
from tests.support import agent_of, assert_valid_history, notices, spoken, watch

from gearshift import Cascade, ConfigError, Pause, Plan, Race, Relay, Specialist, Step, tool
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime


def desk(front, billing, *, tools=(), **options):
    specialists = {
        "billing": Specialist(
            "Refunds.", model=billing.model("b"), instructions="Be exact.", tools=tools, handoff=True
        ),
        "legal team": Specialist("Contracts.", model="standard", handoff=True),
        "quiet": Specialist("Takes no calls."),
    }
    return agent_of(front, specialists=specialists, **options)


def offered(request):
    return [each.name for each in request.tools if each.name.startswith("transfer")]


async def test_a_specialist_goes_on_with_the_transcript_and_its_own_instructions_and_tools():
    world = World()
    front = ScriptedBackend(Turn("One moment.", calls=[Call("transfer_to_billing")]))
    billing = ScriptedBackend(Call("send", to="bank"), "Refunded.")
    result, events = await watch(desk(front, billing, tools=[world.send]), "Refund me.")

    assert (result.output, result.specialist, result.steps[0].model, world.sent) == (
        "Refunded.",
        "billing",
        "b",
        ["bank"],
    )
    assert (spoken(events), notices(events)) == ("One moment.\n\nRefunded.", ["handoff"])
    assert offered(front.requests[0]) == ["transfer_to_billing", "transfer_to_legal_team"]
    assert "Refunds." in front.requests[0].tools[0].description
    first = billing.requests[0]
    assert (offered(first), "Be exact." in first.system) == (["transfer_to_legal_team"], True)
    assert [each.text for each in first.messages[:2]] == ["Refund me.", "One moment."]
    assert ([each.tool for each in result.effects], result.timing.wasted) == (["send"], {})
    assert_valid_history(result.messages)


async def test_nobody_is_named_when_no_specialist_answers_and_a_route_keeps_the_conversation_with_one():
    agent = desk(ScriptedBackend("Hello."), ScriptedBackend("Still me."))

    assert (await agent.run("Hi.")).specialist is None
    assert (await agent.run("And?", route="billing")).specialist == "billing"


async def test_the_conversation_cannot_go_round_in_a_circle():
    front = ScriptedBackend(Call("transfer_to_billing"), Call("transfer_to_billing"), "Signed.")
    result = await desk(front, ScriptedBackend(Call("transfer_to_legal_team"))).run("Help.")

    assert (result.output, result.specialist, offered(front.requests[1])) == ("Signed.", "legal team", [])


@pytest.mark.parametrize(
    "route", [Race("fast", "standard"), Relay("fast", "standard"), Cascade("fast", "standard")], ids=str
)
async def test_a_specialist_pauses_and_is_resumed_on_any_route(route):
    world, journal, front = World(), Memory(), ScriptedBackend(then=Call("transfer_to_billing"))
    billing = ScriptedBackend(then=lambda request: "Refunded." if world.sent else Call("send", to="bank"))
    agent = desk(front, billing, tools=[tool(world.send, approval=True)], approve=lambda request: Pause())
    paused = await agent.run("Refund me.", route=route, run_id="r", journal=journal, budget=None)
    paid = len(front.requests) + len(billing.requests)
    result = await agent.resume("r", {paused.pending[0].call_id: True}, journal=journal)

    assert (result.output, result.specialist, world.sent) == ("Refunded.", "billing", ["bank"])
    assert len(front.requests) + len(billing.requests) == paid + 1


async def test_a_specialist_mends_its_own_answer():
    front, billing = ScriptedBackend(Call("transfer_to_billing")), ScriptedBackend("Some money.", "$30.")
    result = await desk(front, billing).run("Refund me.", check=lambda answer: "$" in answer)

    assert (result.output, result.specialist, len(front.requests)) == ("$30.", "billing", 1)
    assert "Be exact." in billing.requests[1].system


async def test_the_steps_of_a_plan_are_assigned_and_not_handed_off():
    billing = ScriptedBackend("Refunded.")
    result = await desk(ScriptedBackend(), billing).run(
        "Go.", plan=Plan([Step(id="a", task="Pay.", specialist="billing")])
    )

    assert (result.specialist, offered(billing.requests[0])) == ("billing", [])


def test_a_tool_cannot_have_the_name_of_a_hand_off():
    with pytest.raises(ConfigError, match="Two tools are named 'transfer_to_billing'"):
        agent_of(
            ScriptedBackend(),
            tools=[tool(lambda: 1, name="transfer_to_billing")],
            specialists={"billing": Specialist("Refunds.", handoff=True)},
        )


@pytest.mark.parametrize("names", [("請求", "配送"), ("a" * 60 + "1", "a" * 60 + "2")])
async def test_any_two_specialists_get_tools_of_their_own(names):
    def choose(request):
        return Call(next(each.name for each in request.tools if names[1] in each.description))

    specialists = {name: Specialist("Helps.", handoff=True) for name in names}
    result = await agent_of(ScriptedBackend(choose, "Done."), specialists=specialists).run("Help.")

    assert result.specialist == names[1]
