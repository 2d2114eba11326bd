"""`complete`: one routed turn, whose tool calls go back to the caller."""

import json

import anyio
import pytest
from pydantic import BaseModel
from tests.support import about, agent_of, assert_valid_history, spoken

from gearshift import (
    Backstop,
    Budget,
    Cascade,
    ConfigError,
    Ensemble,
    Message,
    ModelError,
    Orchestrator,
    Race,
    Relay,
    Result,
    Single,
    Trace,
)
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime

ASK = [{"role": "user", "content": "Weather in Oslo?"}]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
OSLO = Call("weather", city="Oslo")


def weather(city: str) -> str:
    """The weather in a city."""
    raise AssertionError("A tool was run.")


def declared(**more):
    return {"type": "function", "function": {"name": "weather", "parameters": CITY, **more}}


def served(*replies, then=None):
    return ScriptedBackend(*replies, then=then, hedged=True)


def answered(turn, text="Dry."):
    return [*turn.messages, *(Message("tool", text, call_id=call.id) for call in turn.calls)]


def arguments(turn):
    return [json.loads(call.arguments) for call in turn.calls]


@pytest.mark.parametrize("tools", [None, [weather], [declared()]])
async def test_calls_come_back_unrun_and_the_next_turn_answers(tools):
    model = served(Turn("Looking.", calls=[OSLO, Call("weather", city="Rome")]), "Both dry.")
    agent = agent_of(model, tools=[weather])

    first = await agent.complete(ASK, tools=tools)
    last = await agent.complete(answered(first), tools=tools)

    assert (first.status, first.output, first.effects) == ("ok", "Looking.", [])
    assert arguments(first) == [{"city": "Oslo"}, {"city": "Rome"}]
    assert (last.output, last.calls) == ("Both dry.", ())
    assert_valid_history(last.messages)
    assert [([spec.name for spec in each.tools], each.system) for each in model.requests] == [(["weather"], "")] * 2
    assert Result[str].model_validate_json(first.model_dump_json()).calls == first.calls


@pytest.mark.parametrize("reply", ["Dry.", OSLO])
async def test_a_first_turn_has_a_backstop(reply):
    events, fast = [], Turn(reply, first_token=0.2) if reply == "Dry." else Turn(calls=[reply], first_token=0.2)
    agent = agent_of(served(then=Turn("Late.", first_token=600)), fast=served(then=fast))

    turn = await agent.complete(ASK, tools=[weather], budget=Budget(seconds=2), on_event=events.append)

    assert (turn.status, turn.steps[0].model) == ("ok", "fast")
    assert turn.timing.wall < 2
    assert (spoken(events), len(turn.calls)) == (("Dry.", 0) if reply == "Dry." else ("", 1))


@pytest.mark.parametrize(
    "route", ["ensemble", Race("fast", "standard", agree=2), Cascade("fast", "standard"), Relay("fast", "standard")]
)
async def test_any_route_gives_one_models_calls(route):
    events, reply = [], Turn("Looking.", calls=[OSLO])
    agent = agent_of(served(then=reply), fast=served(then=reply))

    turn = await agent.complete(ASK, tools=[weather], route=route, on_event=events.append)

    assert (turn.status, arguments(turn), spoken(events)) == ("ok", [{"city": "Oslo"}], "Looking.")


async def test_an_ensembles_refiner_hears_of_calls_that_differ():
    cities = iter(["Oslo", "Rome", "Lima", "Bern"])
    standard = served(then=lambda request: OSLO if request.purpose == "refine" else "They differ.")
    agent = agent_of(standard, fast=served(then=lambda _: Call("weather", city=next(cities))))

    turn = await agent.complete(ASK, tools=[weather], route=Ensemble(drafter="fast", refiner="standard"))

    assert arguments(turn) == [{"city": "Oslo"}]
    assert "Lima" in standard.requests[-1].messages[-1].text


async def test_a_turn_that_a_guard_has_not_passed_by_the_deadline_gives_nothing():
    async def guard(task):
        await anyio.sleep(5)
        return True

    agent = agent_of(served(OSLO, OSLO))

    late = await agent.complete(ASK, tools=[weather], guard=guard, budget=Budget(seconds=2))

    assert (late.status, late.messages, late.trace.spans[0].attributes.get("finish")) == ("deadline", [], None)
    assert (await agent.complete(ASK, tools=[weather], guard=guard)).calls


async def test_a_check_judges_calls():
    agent = agent_of(served(OSLO), fast=served(Call("weather", city="Olso")))

    turn = await agent.complete(
        ASK, tools=[weather], route=Cascade("fast", "standard"), check=lambda calls: "Oslo" in calls[0].arguments
    )

    assert (turn.steps[0].model, arguments(turn)) == ("standard", [{"city": "Oslo"}])


@pytest.mark.parametrize(
    ("wrong", "options"),
    [
        (Call("wether", city="Oslo"), {}),
        (Call("weather", town="Oslo"), {}),
        (Call("weather", city=7), {"tools": [declared(strict=True)]}),
        ("It is dry.", {"tool_choice": "required"}),
        (Call("other"), {"tool_choice": "weather", "tools": [weather, declared(name="other")]}),
    ],
)
async def test_a_reply_that_breaks_the_terms_is_asked_for_again_and_never_returned(wrong, options):
    events, options = [], {"tools": [weather], "route": "standard", **options}

    mended = await agent_of(served(wrong, OSLO)).complete(ASK, on_event=events.append, **options)
    stubborn = await agent_of(served(then=wrong)).complete(ASK, **options)

    assert (arguments(mended), spoken(events)) == ([{"city": "Oslo"}], "")
    assert_valid_history(answered(mended))
    assert (stubborn.status, stubborn.calls, stubborn.output, len(stubborn.messages)) == ("check_failed", (), None, 1)


@pytest.mark.parametrize(
    ("second", "heard", "calls"),
    [
        (Turn("Let me look.", calls=[OSLO]), "Let me look.", 1),
        (Turn("Sorry. Let me look again.", calls=[OSLO]), "Let me look.", 1),
        ("Let me look.", "Let me look.", 0),
        ("It is dry.", "Let me look.\n\nIt is dry.", 0),
    ],
)
async def test_words_before_a_refused_call_are_said_once(second, heard, calls):
    events, model = [], served(Turn("Let me look.", calls=[Call("wether")]), second)

    turn = await agent_of(model).complete(ASK, tools=[weather], on_event=events.append)

    assert (turn.status, spoken(events), len(turn.calls)) == ("ok", heard, calls)


async def test_the_terms_hold_where_a_provider_ignores_them():
    agent = agent_of(served([OSLO, Call("weather", city="Rome")], OSLO, "Dry.", "One. Two.", "Two."), tools=[weather])

    assert len((await agent.complete(ASK, parallel_tool_calls=False)).calls) == 1
    assert (await agent.complete(ASK, tool_choice="none")).output == "Dry."
    assert (await agent.complete(ASK, stop=" Two")).output == "One."
    assert (await agent.complete(ASK, stop="Two")).output == ""


@pytest.mark.parametrize("route", [None, Backstop("standard", "fast"), "ensemble"])
async def test_a_reply_cut_at_the_token_limit_is_not_ok_and_is_not_escalated(route):
    events, planner, long = [], served(), "one two six ten " * 9
    agent = agent_of(served(then=long), fast=served(then=long), planner=planner)

    turn = await agent.complete(ASK, max_tokens=2, route=route, on_event=events.append)

    assert (turn.status, turn.output, spoken(events), planner.requests) == ("limit", "one two ", "one two ", [])


async def test_typed_output_takes_a_type_or_a_schema():
    class Place(BaseModel):
        city: str

    agent = agent_of(served({"city": "Oslo"}, {"city": 7}, '```json\n{"city": "Rome"}\n```', Turn("Hm.", calls=[OSLO])))

    assert (await agent.complete(ASK, output=Place)).output == Place(city="Oslo")
    assert (await agent.complete(ASK, output=CITY)).output == {"city": "Rome"}
    assert (await agent.complete(ASK, output=Place, tools=[weather])).output is None


async def test_a_history_that_does_not_fit_is_not_compacted():
    agent = Orchestrator(standard=served().model(window=1_000))

    with pytest.raises(ModelError, match="window") as raised:
        await agent.complete([Message("user", "word " * 900), Message("assistant", "Yes."), Message("user", "And?")])
    assert raised.value.fault == "window"


async def test_a_loop_keeps_the_model_that_began_it_until_the_user_speaks():
    first = served(ModelError("Refused.", fault="auth"), then="From the first.")
    second, fast = served(OSLO, then="From the second."), served(OSLO, then="From the fast one.")
    agent = Orchestrator(standard=[first.model("a"), second.model("b")], fast=fast.model("f"), tools=[weather])

    for route, model in (("standard", "b"), ("fast", "f")):
        last = await agent.complete(answered(await agent.complete(ASK, route=route)))
        assert last.steps[0].model == model
    assert (await agent.complete([*last.messages, Message("user", "And Rome?")])).steps[0].model == "a"


async def test_a_loop_moves_for_a_deadline_a_risk_or_a_model_that_goes_round_in_circles():
    agent = agent_of(served(then=Turn(calls=[OSLO], first_token=20)), fast=served(then=OSLO), tools=[weather])
    for _ in range(5):
        slow = await agent.complete(ASK)
    quick = await agent.complete(ASK, route="fast")

    assert (await agent.complete(answered(slow), budget=Budget(seconds=3))).steps[0].model == "fast"
    assert (await agent.complete(answered(quick), budget=Budget(risk=0.12))).steps[0].model == "standard"
    models = []
    for _ in range(5):
        quick = await agent.complete(answered(quick))
        models.append(quick.steps[0].model)
    assert models == ["fast"] * 3 + ["standard"] * 2


async def test_a_policy_sees_the_users_words_and_the_tools():
    heard = []

    def policy(context):
        heard.append((context.task, [each.name for each in context.tools], context.deps))
        return Single("standard")

    agent = agent_of(served(OSLO, "Dry."), policy=policy)
    await agent.complete(answered(await agent.complete(ASK, tools=[declared()], deps=7)), tools=[declared()], deps=7)

    assert heard == [("Weather in Oslo?", ["weather"], 7)] * 2


async def test_the_callers_time_in_tools_is_in_the_trace_and_not_in_the_deadline(tmp_path):
    agent = agent_of(served(OSLO, Turn("Dry.", first_token=1)), tools=[weather])
    first = await agent.complete(ASK)
    await anyio.sleep(9)

    last = await agent.complete(answered(first), budget=Budget(seconds=3))
    last.trace.save(tmp_path / "trace.json")
    trace = Trace.load(tmp_path / "trace.json")

    assert last.status == "ok"
    assert (trace.timing.by_tool["weather"].wall, trace.timing.inference) == (about(9), about(1))
    assert [each.span.kind for each in trace.critical_path if each.seconds > 0.5] == ["tool", "model"]
    assert trace.what_if(tools=3) == about(4)


async def test_turns_teach_the_router():
    agent = agent_of(served(then="Dry."))
    before = (await agent.explain(ASK[0]["content"])).forecast.p_wrong
    for _ in range(12):
        (await agent.complete(ASK)).feedback(correct=False)

    assert (await agent.explain(ASK[0]["content"])).forecast.p_wrong > 2 * before


@pytest.mark.parametrize(
    ("messages", "options", "said"),
    [
        ([], {}, "messages is empty"),
        ("Hello", {}, "list of messages"),
        (ASK, {"plan": True}, "Unknown option 'plan'"),
        (ASK, {"tool_choice": "required"}, "tool_choice is 'required'"),
        (ASK, {"tools": [declared(name="a b")]}, r"tools\[0\].function.name"),
        (ASK, {"tools": [declared(parameters={"type": "array"})]}, "must describe an object"),
        (ASK, {"tools": [declared(parameters={"required": "city"})]}, "must describe an object"),
        (ASK, {"max_tokens": 0}, "max_tokens is 0"),
        (ASK, {"output": {"properties": {"a": {"type": "text"}}}}, "schema is not valid"),
        (ASK, {"output": {"properties": {"city": {"$ref": "#/$defs/gone"}}}}, "not inside it"),
        (ASK, {"output": {"properties": {"city": {"pattern": "("}}}}, "cannot be applied"),
    ],
)
async def test_bad_arguments_are_named(messages, options, said):
    with pytest.raises(ConfigError, match=said):
        await agent_of(served(then={"city": "Oslo"})).complete(messages, **options)
