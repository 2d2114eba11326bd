"""What the planner knows of types, and the answer in words when a plan ends in data."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pytest
from pydantic import BaseModel, Field
from tests.core.planning.plans import asked, plan, planned, step, use
from tests.support import notices, watch

from gearshift import Plan, Step
from gearshift.testing import ScriptedBackend

if TYPE_CHECKING:
    from decimal import Context

pytestmark = pytest.mark.looptime
CITIES = {"type": "array", "items": {"properties": {"name": {"type": "string"}, "people": {"type": "integer"}}}}


async def test_a_step_with_a_schema_is_asked_again_until_references_can_rely_on_it():
    planner = ScriptedBackend(plan(step("c", output=CITIES), step("d", task="Visit ${item.name}.", each="${c}")))
    model = ScriptedBackend([{"people": 1}], {"value": [{"name": "Oslo", "people": 7}]}, "Went.", "All done.")
    result = await planned(planner, model).run("go", plan=True, route="standard")
    assert (result.status, result.output) == ("ok", "All done.")
    assert "'name' is a required property" in asked(model, "c") and "Visit Oslo." in asked(model, "d[0]")
    assert model.requests[0].schema["properties"]["value"]["items"]["required"] == ["name", "people"]


@pytest.mark.parametrize(
    "schema",
    [
        "list",
        {"name": "string"},
        {"title": "string"},
        {"type": "list"},
        {"type": "object", "properties": {"name": "string"}},
        {"type": "object", "fields": {"name": {"type": "string"}}},
        {"type": "array", "items": {"type": "object", "$ref": "#/$defs/City"}},
    ],
    ids=str,
)
async def test_an_output_that_would_check_nothing_is_sent_back(schema):
    planner = ScriptedBackend(plan(step("c", output=schema)), plan(step("c")))
    result, events = await watch(planned(planner), "go", plan=True)
    assert (result.output, notices(events)) == ("c done", ["plan_repair"])
    assert "schema" in planner.requests[1].messages[-1].text


class Page(BaseModel):
    url: str = Field(alias="URL")
    links: list["Page"] | None = None


@dataclass
class Rain:
    mm: float | None


async def test_the_planner_is_told_what_tools_return_where_their_types_say():
    def pages() -> list[Page]: ...
    def rain() -> "Rain": ...
    def words() -> str: ...
    def untyped(): ...
    def unknown() -> "Context": ...

    planner = ScriptedBackend(plan(step("a")))
    await planned(planner, tools=[pages, rain, words, untyped, unknown]).run("go", plan=True)
    lines = planner.requests[0].system.splitlines()
    assert any(line.startswith('- pages {} returns [{"url": "string", "links": [') for line in lines)
    assert lines[-4:] == ['- rain {} returns {"mm": "number or null"}', "- words {}", "- untyped {}", "- unknown {}"]


@pytest.mark.parametrize("value", [None, "", " \n", [], {"id": 7}, 0, True], ids=repr)
async def test_a_written_plan_that_ends_in_data_is_answered_in_words(value):
    def book(seat: str) -> object:
        """Book a seat."""
        return value

    model = ScriptedBackend("You have seat 4A.")
    result = await planned(ScriptedBackend(plan(use("b", "book", seat="4A"))), model, tools=[book]).run("go", plan=True)
    assert (result.status, result.output, len(result.effects)) == ("ok", "You have seat 4A.", 1)
    assert 'book({"seat": "4A"})' in asked(model, "answer") and not model.requests[0].tools


async def test_text_a_wanted_type_and_a_users_own_plan_need_no_writer():
    def count() -> list[int]:
        """Count."""
        return [1]

    def greet() -> str:
        """Greet."""
        return "Hello"

    agent = planned(
        ScriptedBackend(plan(use("g", "greet")), plan(use("c", "count"))), ScriptedBackend(), tools=[count, greet]
    )
    assert (await agent.run("go", plan=True)).output == "Hello"
    assert (await agent.run("go", plan=True, output=list[int])).output == [1]
    assert (await agent.run("go", plan=Plan([Step(id="c", tool="count")]))).output == "[1]"


async def test_a_schema_that_cannot_be_applied_fails_its_step_and_not_the_run():
    planner = ScriptedBackend(plan(step("a", output={"type": "string", "pattern": "("})), plan(step("b")))
    model = ScriptedBackend(then=lambda request: {"value": "x"} if request.schema else "b done")
    result = await planned(planner, model).run("go", plan=True, route="standard")
    assert result.output == "b done" and "pattern" in planner.requests[1].messages[-1].text


async def test_the_fields_of_an_alternative_are_required_too():
    either = {"anyOf": [{"properties": {"total": {"type": "number"}}}, {"type": "null"}]}
    typed = step("a", output={"properties": {"bill": either}})
    model = ScriptedBackend({"bill": {}}, {"bill": {"total": 4}}, "Four.")
    result = await planned(ScriptedBackend(plan(typed)), model).run("go", plan=True, route="standard")
    assert result.steps[0].output == {"bill": {"total": 4}}
