"""What a web page needs of a stream: typed output while it is written, and events as JSON."""

import json
import math
import os
from dataclasses import fields
from itertools import count

import pytest
from pydantic import BaseModel
from tests.documents import PNG, pdf
from tests.support import agent_of, only, watch

from gearshift import (
    Budget,
    Cascade,
    Document,
    Ensemble,
    Image,
    Model,
    ModelError,
    Orchestrator,
    Plan,
    Race,
    Step,
    events,
)
from gearshift.backend import Backend
from gearshift.events import (
    DraftDelta,
    DraftDropped,
    Notice,
    OutputDraft,
    StepFinished,
    StepPlanned,
    StepRouted,
    TextDelta,
    ToolStarted,
)
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime
NUMBERS = count()


class Quote(BaseModel):
    title: str
    cents: int
    lines: list[str] = []


class Typist(Backend):
    """Writes its text `step` characters at a time."""

    def __init__(self, text, step=1):
        self.text, self.step = text, step

    async def stream(self, request, reply):
        for at in range(0, len(self.text), self.step):
            reply.add_text(self.text[at : at + self.step])
        reply.finish()


async def drafts_of(text, output=Quote, step=1):
    result, seen = await watch(Orchestrator(standard=Model("typist", backend=Typist(text, step))), "Go.", output=output)
    assert result.status == "ok"
    return [each.value for each in only(OutputDraft, seen)]


def on_the_page(seen):
    """What a page shows over time. It must never be given a second draft before the first is withdrawn."""
    shown, history = None, []
    for event in seen:
        if isinstance(event, OutputDraft):
            assert shown in (None, event.draft)
            shown = event.draft
            history.append(event.value.get("title"))
        elif isinstance(event, DraftDropped) and event.draft == shown:
            shown = None
            history.append("withdrawn")
    return [
        each for each, after in zip(history, [*history[1:], "withdrawn"], strict=True) if "withdrawn" in (each, after)
    ]


async def test_text_grows_and_a_number_comes_only_when_it_is_whole():
    drafts = await drafts_of('Here is {one}:\n```json\n{"title": "T\\u00e9 \\"2\\"", "cents": 1200}\n```')
    assert [each["title"] for each in drafts[:6]] == ["", "T", "Té", "Té ", 'Té "', 'Té "2']
    assert {each.get("cents") for each in drafts} == {None, 1200}
    assert drafts[-1] == {"title": 'Té "2"', "cents": 1200, "lines": []}


@pytest.mark.parametrize("text", ['{"value": ["ab", "c"]}', '["ab", "c"]'])
async def test_a_list_comes_without_its_wrapper(text):
    assert await drafts_of(text, list[str]) == [[""], ["a"], ["ab"], ["ab", ""], ["ab", "c"]]


async def test_plain_text_has_no_drafts():
    assert await drafts_of('{"title": "a"}', str) == []


async def test_all_drafts_together_are_linear_in_the_outputs_length():
    for lines in (300, 3_000):
        text = json.dumps({"title": "a", "cents": 1, "lines": ["a line of the quote"] * lines})
        drafts = await drafts_of(text, step=4)
        assert len(drafts) > 100
        assert sum(len(json.dumps(each)) for each in drafts) < 36 * len(text)


def quote(title, **timing):
    return Turn({"title": title, "cents": 1}, **timing)


@pytest.mark.parametrize(
    ("fast", "standard", "options", "expected"),
    [
        ([quote("bad")], [quote("good")], {"route": Cascade("fast", "standard")}, ["bad", "withdrawn", "good"]),
        ([], ['{"title": "bad"}', quote("good")], {"route": "standard"}, ["bad", "withdrawn", "good"]),
        (
            [],
            [Turn('{"title": "cut ', error=ModelError("lost", fault="connection")), quote("good")],
            {"route": "standard"},
            ["cut ", "withdrawn", "good"],
        ),
        (
            [],
            [Turn({"title": "early", "cents": 1}, calls=[Call("look")]), quote("good")],
            {"route": "standard"},
            ["early", "withdrawn", "good"],
        ),
        (
            [quote("slow", seconds=12)],
            [quote("good", first_token=4, seconds=5)],
            {"route": Race("fast", "standard")},
            ["slow", "withdrawn", "good"],
        ),
        ([], [quote("late", seconds=12)], {"route": "standard", "budget": Budget(seconds=5)}, ["late", "withdrawn"]),
        (
            [lambda request: quote(f"draft {next(NUMBERS)}")],
            [quote("good")],
            {"route": Ensemble(drafter="fast", refiner="standard"), "check": None},
            ["good"],
        ),
        (
            [],
            [quote("step"), quote("good")],
            {
                "route": "standard",
                "plan": Plan([Step(id="a", task="A.", output=Quote), Step(id="b", task="B.", needs=["a"])]),
            },
            ["good"],
        ),
    ],
    ids=["refused", "asked again", "cut", "before a tool call", "outrun", "deadline", "ensemble", "plan"],
)
async def test_a_page_shows_one_draft_at_a_time_and_ends_with_the_answer(fast, standard, options, expected):
    def look() -> str:
        return "seen"

    agent = agent_of(
        ScriptedBackend(*standard[:-1], then=standard[-1]),
        fast=ScriptedBackend(then=fast[0] if fast else None),
        tools=[look],
    )
    options = {"check": lambda answer: answer.title != "bad", **options}
    _, seen = await watch(agent, "Quote it.", output=Quote, **options)
    assert on_the_page(seen) == expected


async def test_a_draft_is_withdrawn_before_any_text_of_the_reply_that_replaces_it():
    def look() -> str:
        return "seen"

    model = ScriptedBackend(Turn({"title": "early", "cents": 1}, calls=[Call("look")]), quote("good one"))
    _, seen = await watch(agent_of(model, tools=[look]), "Quote it.", output=Quote)
    kept = only(DraftDelta, seen[seen.index(*only(DraftDropped, seen)) :])
    assert json.loads("".join(each.text for each in kept))["title"] == "good one"


def test_a_file_in_an_event_is_named_and_not_sent():
    files = [Document.from_bytes(pdf(), "receipt.pdf"), Image.from_bytes(PNG), b"\0\xff"]
    named = ["[document 1: receipt.pdf]", "[image 1]", "[2 bytes of binary data, not shown]"]
    assert json.loads(StepFinished("a", "ok", {"files": files}, None, 1).to_json())["output"] == {"files": named}


@pytest.mark.parametrize("name", sorted(set(events.__all__) - {"Event"}))
def test_every_event_names_its_kind(name):
    kind = getattr(events, name)
    data = json.loads(kind(**dict.fromkeys((each.name for each in fields(kind)), "x")).to_json())
    assert data.pop("type").title().replace("_", "") == name
    assert data == {each.name: "x" for each in fields(kind) if each.repr}


async def test_a_planned_runs_events_are_json_with_routes_and_tools_by_name():
    def total(cents: list[int]) -> int:
        return sum(cents)

    steps = [Step(id="a", tool=total, args={"cents": [1, 2]}), Step(id="b", task="Quote ${a}.", output=Quote)]
    agent = agent_of(ScriptedBackend(then=quote("good")))
    _, seen = await watch(agent, "Go.", plan=Plan(steps), output=Quote, route=Cascade("fast", "standard"))
    data = {id(each): json.loads(each.to_json()) for each in seen}
    first, second = (data[id(each)]["step"] for each in only(StepPlanned, seen))
    assert (first["tool"], first["args"], second["output"]) == ("total", {"cents": [1, 2]}, "Quote")
    route = data[id(only(StepRouted, seen)[0])]["decision"]["route"]
    assert (route["kind"], [each["tier"] for each in route["routes"]]) == ("cascade", ["fast", "standard"])


def test_any_value_gives_one_line_that_a_browser_can_parse():
    text = "a\n\ndata: b\r\u2028\x85"
    assert json.loads(*TextDelta(text).to_json().splitlines()) == {"type": "text_delta", "text": text}
    odd = ToolStarted("s", "c", "t", {"n": math.nan, "file": os.fsdecode(b"caf\xe9"), "raw": b"\xff"}).to_json()
    assert json.loads(odd.encode(), parse_constant=pytest.fail)["arguments"]["n"] is None
    assert json.loads(Notice("retry", "Again.").to_json())["kind"] == "retry"
