"""Typed output from a provider that does not enforce the schema: the right value, or a second question."""

import dataclasses
import datetime
import enum
import json
from decimal import Decimal
from typing import Literal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, TypeAdapter
from tests.generated import typed_values
from tests.support import agent_of
from typing_extensions import TypedDict

from gearshift import ConfigError, Plan, Result, Step
from gearshift.testing import ScriptedBackend


class Contact(BaseModel):
    name: str = ""
    email: str | None = None


class Seat(BaseModel):
    row: int = Field(le=30)
    flight: str = ""


class Failed(BaseModel):
    pass


class Delayed(BaseModel):
    flight: str = ""


class Note(BaseModel):
    text: str


class Card(BaseModel):
    owner: Contact = Contact()
    tags: list[str] = []


class Price(BaseModel):
    amount: Decimal
    ratio: float = 0


class Renamed(BaseModel):
    name: str = Field("", validation_alias=AliasChoices("name", "fullName"))


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str = ""


class Colour(enum.Enum):
    RED = "red"


class Strict(BaseModel, strict=True):
    colour: Colour
    day: datetime.date


@dataclasses.dataclass
class Point:
    x: int = 0


@dataclasses.dataclass
class Scaled:
    x: int
    factor: dataclasses.InitVar[int]

    def __post_init__(self, factor):
        self.x *= factor


class Loose(TypedDict, total=False):
    x: int


ADA, JSON = Contact(name="Ada"), '{"name": "Ada"}'
DIGITS = "1.234567890123456789"
READ = [
    (list[int], "[9007199254740993.0]", [9007199254740993]),
    (Contact, f"{JSON}}}", ADA),
    (Contact, f"It is {JSON}, as you asked.", ADA),
    (Note | str, 'Here it is: {"text": "a"}\nAnything else?', Note(text="a")),
    (datetime.date, '"1970-01-02"', datetime.date(1970, 1, 2)),
    (Contact, '{"Contact": {"name": "Ada"}}', ADA),
    (Contact, '{"value": {"contact": {"name": "Ada"}}}', ADA),
    (Contact, '{"properties": {"name": "Ada"}}', ADA),
    (list[Contact], '{"contacts": [{"name": "Ada"}]}', [ADA]),
    (Point, '{"Point": {"x": 1}}', Point(1)),
    (Loose, '{"Loose": {"x": 1}}', {"x": 1}),
    (Contact, "{}", Contact()),
    (Contact, '{"name": "Ada", "confidence": 0.9}', ADA),
    (Contact, '{"name": null, "email": "a@b"}', Contact(email="a@b")),
    (Renamed, '{"fullName": "Ada"}', Renamed(name="Ada")),
    (Open, '{"other": 1}', Open(other=1)),
    (Seat | Failed, '{"value": {}}', Failed()),
    (Seat | Failed, '{"value": {"row": 3}}', Seat(row=3)),
    (Note | str, "Which name goes in {customer}?", "Which name goes in {customer}?"),
    (Note | str, 'Is {"debug": true} your config?', 'Is {"debug": true} your config?'),
    (Note | str, "Run:\n```sh\nls\n```\nDone?", "Run:\n```sh\nls\n```\nDone?"),
    (Note | str, "42", "42"),
    (list[int] | str, "Do you mean [1, 2]?", "Do you mean [1, 2]?"),
    (int | str, "It printed\n```\n4\n```\nwhich is wrong.", "It printed\n```\n4\n```\nwhich is wrong."),
    (Scaled, '{"x": 2, "factor": 3}', Scaled(6, 1)),
    (int | str, "As [1] says, it is unknown.", "As [1] says, it is unknown."),
    (Note, '```json\n{"text": "Run:\\n```sh\\nls\\n```"}\n```', Note(text="Run:\n```sh\nls\n```")),
    (Note, '```json\n{"text": "a\n```\nb"}\n```', Note(text="a\n```\nb")),
    (Contact, f"```sh\njq '{{name: .x}}' ${{HOME}}\n```\n```json\n{JSON}\n```", ADA),
    (Contact, f"{JSON}\nPut it in {{name}}.", ADA),
    (Contact, f"From [1] and [a link](b), with {{}} for none: {JSON}", ADA),
    (Contact, f"{JSON}\nThat is, {JSON}", ADA),
    (Contact, f"```javascript\n{JSON}\n```", ADA),
    (Contact, json.dumps(JSON), ADA),
    (list[Contact], f"Here you are: [{JSON}]", [ADA]),
    (list[int], "As [1] shows, they are [2, 3].", [2, 3]),
    (list[int], "Here you are: []", []),
    (Literal["yes", "no"], "```\nyes\n```", "yes"),
    (int, "It is:\n```json\n4\n```", 4),
    (Card, '{"tags": "[\\"a\\"]", "owner": "{\\"name\\": \\"Ada\\"}"}', Card(owner=ADA, tags=["a"])),
    (Decimal, DIGITS, Decimal(DIGITS)),
    (list[Price], f'[{{"amount": {DIGITS}, "ratio": 0.10}}]', [Price(amount=Decimal(DIGITS), ratio=0.1)]),
    (dict[str, Decimal | None], f'{{"a": {DIGITS}}}', {"a": Decimal(DIGITS)}),
    (float | str, '{"value": 1.10}', 1.1),
    (Strict, '{"colour": "red", "day": "2027-01-02"}', Strict(colour=Colour.RED, day=datetime.date(2027, 1, 2))),
]
ASKED_AGAIN = [
    (Contact, '{"name": "Ada"}, "email": "a@b"}'),
    (Contact, '"name": "Ada", "extra": {}'),
    (Contact, '{name:"Ada", friend:{"name": "Bob"}}'),
    (list[Contact], '[{"name": "Ada"}], {"name": "Bob"}]'),
    (list[str], '[a, ["b", "c"]]'),
    (str | None, 'Put {"value": "x"} in the settings, then restart.'),
    (Note | str, "Here: {'text': 'a'}"),
    (Note | str, '{text:"a"}'),
    (datetime.datetime, "20270105"),
    (dict[str, list[datetime.datetime]], '{"a": ["2027"]}'),
    (Contact, '{"error": {"name": "NotFound"}}'),
    (Contact, '{"error": "no such person"}'),
    (Contact, '{"name": "Contact", "arguments": {"name": "Ada"}}'),
    (Contact, '{"name": "Ada", "e_mail": "a@b"}'),
    (Contact, '{"name": "Ada", "name": "Bob"}'),
    (Contact, '{"name": "Ada"} or {"name": "Bob"}'),
    (Contact, '{"name": "Ada"}\n{"name": 5}'),
    (Contact, 'Like {"name": "x"}, so: {"name": "Ada",}'),
    (Contact, '{"people": [{"name": "Ada"}, {"name": "B'),
    (Contact, "I found nothing for {} there."),
    (Card, '{"owner": {"Contact": {"name": "Ada"}}}'),
    (list[Contact], '[{"Contact": {"name": "Ada"}}]'),
    (list[int], "There are none, see [1]."),
    (int, '{"error": 404}'),
    (float, "NaN"),
    (Literal["yes", "no"], "```\nyes\n```\nor\n```\nno\n```"),
    (Seat | dict[str, Failed], '{"value": {"row": 99}}'),
    (Seat | Failed, '{"value": {"row": 99}}'),
    (Seat | Delayed, '{"value": {"row": 99, "flight": "A1"}}'),
    (Note | str, '{"value": {"text": "a",}}'),
    (Note | str, 'Sure: {"value": {"text": "a"'),
    (Note | str, "{'text': 'a'}"),
    (Note | str, " "),
    (list[int], "[" * 5_000),
]


@pytest.mark.parametrize(("kind", "reply", "expected"), READ)
async def test_the_one_valid_value_needs_no_second_call(kind, reply, expected):
    result = await agent_of(ScriptedBackend(reply)).run("go", output=kind, route="standard")
    assert (result.status, result.output, type(result.output)) == ("ok", expected, type(expected))


@pytest.mark.parametrize(("kind", "reply"), ASKED_AGAIN, ids=lambda each: str(each)[:40])
async def test_a_doubtful_reply_is_asked_for_again(kind, reply):
    result = await agent_of(ScriptedBackend(then=reply)).run("go", output=kind, route="standard")
    assert (result.status, result.output, result.cost.calls) == ("check_failed", None, 2)


async def test_a_tool_step_of_another_shape_is_not_taken_for_the_answer():
    def lookup() -> dict:
        return {"person": "Ada"}

    plan = Plan([Step(id="a", tool=lookup)])
    result = await agent_of(ScriptedBackend(JSON)).run("go", output=Contact, plan=plan, route="standard")
    assert result.output == ADA


async def test_a_reference_finds_its_field_in_a_reply_with_prose():
    def greet(name: str) -> str:
        return f"Hi {name}"

    plan = Plan([Step(id="a", task="Who?"), Step(id="b", tool=greet, args={"name": "${a.name}"})])
    result = await agent_of(ScriptedBackend(f"Found: {JSON}")).run("go", plan=plan, route="standard")
    assert result.output == "Hi Ada"


@pytest.mark.parametrize("kind", [{"type": "object", "properties": {}}, {"type": "int"}, [Note, Seat], "json", 5, ADA])
async def test_what_is_not_a_type_is_refused_by_name(kind):
    with pytest.raises(ConfigError, match="not a type"):
        await agent_of(ScriptedBackend()).run("go", output=kind)


CLEAR = ["{}", "```json\n{}\n```", "Here you are:\n\n```\n{}\n```\nUse {{name}} [1].", "```sh\necho ${{A}}\n```\n{}"]


@settings(derandomize=True, deadline=None, max_examples=120, suppress_health_check=list(HealthCheck))
@given(typed_values(), st.sampled_from(CLEAR), st.sampled_from([None, 2]), st.booleans(), st.data())
def test_any_value_is_read_back_equal_or_asked_for_again_and_its_result_loads(typed, frame, indent, ascii_only, data):
    kind, value = typed
    plain = TypeAdapter(kind).dump_python(value, mode="json")
    wrapper = data.draw(st.sampled_from([None, None, "result", "Thing", "cut"]))

    def reply(request):
        asked = {"value": plain} if list(request.schema["properties"]) == ["value"] else plain
        if len(request.messages) > 1:
            return json.dumps(asked)
        text = json.dumps({wrapper: asked} if wrapper else asked, indent=indent, ensure_ascii=ascii_only)
        return frame.format(text[:-1] if wrapper == "cut" else text)

    if wrapper == "Thing" and "dict" in repr(kind):
        wrapper = None  # it would be another value of the type
    elif wrapper == "result" and "dict" in repr(kind):
        wrapper = "cut"
    result = agent_of(ScriptedBackend(then=reply)).run_sync("go", output=kind, route="standard")
    assert (result.status, result.output) == ("ok", value)
    assert wrapper or result.cost.calls == 1
    assert Result[kind].model_validate_json(result.model_dump_json()).output == value


async def test_an_empty_object_after_an_excuse_is_asked_for_again():
    class Options(BaseModel):
        size: int = 1

    result = await agent_of(ScriptedBackend("Sorry, no: {}", '{"size": 2}')).run("Go.", output=Options)

    assert result.output == Options(size=2)
