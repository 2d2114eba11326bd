"""Typed output."""

from typing import Literal

import pytest
from pydantic import BaseModel
from tests.support import agent_of, seen

from gearshift import Cascade, Plan, Step
from gearshift.testing import ScriptedBackend


class City(BaseModel):
    name: str
    people: int


OSLO = City(name="Oslo", people=7)


@pytest.mark.parametrize(
    ("kind", "reply", "expected"),
    [
        (City, OSLO, OSLO),
        (City, f"```json\n{OSLO.model_dump_json()}\n```", OSLO),
        (City, f"Here it is: {OSLO.model_dump_json()} Enjoy.", OSLO),
        (list[City], {"value": [OSLO]}, [OSLO]),
        (list[int], "[1, 2]", [1, 2]),
        (int, "4", 4),
        (bool, {"value": False}, False),
        (int | None, {"value": None}, None),
        (Literal["yes", "no"], "yes", "yes"),
        (Literal["1", "2"], {"value": "1"}, "1"),
        (int | str, {"value": "5"}, "5"),
        (dict[str, int], {"a": 1}, {"a": 1}),
    ],
)
@pytest.mark.parametrize("plan", [False, Plan([Step(id="a", task="Answer.")])], ids=["one step", "planned"])
async def test_a_reply_is_read_as_its_type(kind, reply, expected, plan):
    model = ScriptedBackend(reply)
    result = await agent_of(model).run("go", output=kind, route="standard", plan=plan)
    assert (result.status, result.output) == ("ok", expected)
    assert model.requests[0].schema["type"] == "object"


async def test_invalid_output_is_asked_for_again_with_the_reason():
    model = ScriptedBackend({"name": "Oslo"}, OSLO)
    result = await agent_of(model).run("go", output=City, route="standard")
    assert result.output == OSLO
    assert "people: Field required" in model.requests[1].messages[-1].text


async def test_output_that_stays_invalid_escalates():
    with ScriptedBackend("dunno", {"name": "Oslo"}) as fast, ScriptedBackend(OSLO) as standard:
        result = await agent_of(standard, fast=fast).run("go", output=City, route=Cascade("fast", "standard"))
    assert (result.output, result.steps[0].model) == (OSLO, "standard")
    assert "people: Field required" in seen(standard.requests[0])


async def test_invalid_output_is_never_returned():
    result = await agent_of(ScriptedBackend(then="dunno")).run("go", output=City, route="standard")
    assert (result.status, result.output, result.cost.calls) == ("check_failed", None, 2)


async def test_a_last_step_of_another_type_gets_a_step_to_write_the_answer():
    plan = Plan([Step(id="count", task="Count.", output=int)])
    result = await agent_of(ScriptedBackend("7", OSLO)).run("go", output=City, plan=plan, route="standard")
    assert [step.output for step in result.steps] == [7, OSLO]
    assert result.output == OSLO
