"""Tools as people write them: their parameters, docstrings, results and bugs."""

import dataclasses
import datetime
import enum
import io
import ipaddress
import itertools
import logging
import os
import sqlite3
import threading
import time
from collections import defaultdict, deque
from decimal import Decimal
from types import SimpleNamespace
from typing import Annotated, Optional

import anyio
import numpy as np
import PIL.Image
import pytest
from pydantic import BaseModel, Field
from tests.core.journal.crashing import Memory
from tests.support import agent_of, notices, seen, tool_results, watch

from gearshift import (
    Budget,
    Cascade,
    CheckError,
    Context,
    Ensemble,
    Image,
    Plan,
    Race,
    Result,
    RunError,
    Step,
    ToolError,
    tool,
)
from gearshift.backend import Profile
from gearshift.testing import Call, ScriptedBackend

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 100
PICTURE = Image.from_bytes(PNG)
LATIN = os.fsdecode(b"caf\xe9.txt")


async def call(function, options=None, /, **arguments):
    """The run, and the result that the model was given."""
    made = tool(function, name="f", **options or {})
    result = await agent_of(ScriptedBackend(Call("f", **arguments), "ok"), tools=[made]).run("go", route="standard")
    return result, tool_results(result.messages)[0]


def rows():
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    return database.execute("select 1 as id, x'00ff' as photo")


async def stream():
    yield 1
    await anyio.sleep(0)
    yield 2


async def later():
    return 3


async def rows_on_the_loop():
    return rows()


async def nested():
    return {"a": map(str, [1]), "b": [later()], "c": stream()}


class Order:
    def __init__(self):
        self.id, self._secret = 7, "x"


@dataclasses.dataclass(frozen=True)
class Page:
    items: object


class Listing(BaseModel):
    items: object


class Pager:
    def __iter__(self):
        yield from (1, 2)


class Frame:
    """What a data frame offers, and its habit of printing only a corner."""

    iloc, ndim = None, 2

    def to_dict(self, orient):
        return {"columns": list(range(20)), "data": np.arange(2_000).reshape(100, 20)}

    def __str__(self):
        return "0 ... 1999"


ROW = '[{"id": 1, "photo": "[2 bytes of binary data, not shown]"}]'


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (stream, "[1, 2]"),
        (lambda: stream(), "[1, 2]"),
        (lambda: (each for each in "ab"), '["a", "b"]'),
        (nested, '{"a": ["1"], "b": [3], "c": [1, 2]}'),
        (lambda: io.StringIO("a\nb"), "a\nb"),
        (rows, ROW),
        (rows_on_the_loop, ROW),
        (lambda: rows().fetchall(), ROW),
        (lambda: [np.bool_(True), np.int64(2), np.float32(0.5)], "[true, 2, 0.5]"),
        (lambda: np.arange(2_000), str(list(range(2_000)))),
        (lambda: np.array(["2027-01-02"], "datetime64[ns]"), '["2027-01-02T00:00:00.000000000"]'),
        (Frame, f'{{"columns": {list(range(20))}, "data": {np.arange(2_000).reshape(100, 20).tolist()}}}'),
        (lambda: [Order()], '[{"id": 7}]'),
        (lambda: [range(2), {"a": 1}.values(), deque([1])], "[[0, 1], [1], [1]]"),
        (lambda: ipaddress.ip_network("10.0.0.0/8"), "10.0.0.0/8"),
        (Pager, "[1, 2]"),
        (lambda: Page(stream()), '{"items": [1, 2]}'),
        (lambda: Listing(items=Page(later())), '{"items": {"items": 3}}'),
        (lambda: defaultdict(list, a=stream()), '{"a": [1, 2]}'),
        (lambda: Page(rows()), f'{{"items": {ROW}}}'),
        (lambda: SimpleNamespace(a=np.arange(2_000)), f'{{"a": {list(range(2_000))}}}'),
        (lambda: "é".encode(), "é"),
        (lambda: b"%PDF\xff\x00", "[6 bytes of binary data, not shown]"),
        (lambda: "data:application/pdf;base64,JVBERg==", "[4 bytes of binary data, not shown]"),
    ],
    ids=itertools.count(),
)
async def test_a_result_reaches_the_model_as_its_data(function, text):
    result, message = await call(function)
    assert (message.text.split("\n[took")[0], message.is_error) == (text, False)
    assert Result[str].model_validate_json(result.model_dump_json()).messages == result.messages


async def test_a_lazy_result_is_consumed_off_the_loop_and_under_the_timeout():
    threads, closed = set(), threading.Event()

    def endless():
        try:
            while True:
                threads.add(threading.current_thread())
                yield time.sleep(0.005)
        finally:
            closed.set()

    async def search():
        return endless()

    result, message = await call(search, {"timeout": 0.05})
    assert (message.text[:9], result.effects[0].status) == ("Timed out", "unknown")
    assert threading.current_thread() not in threads
    assert await anyio.to_thread.run_sync(closed.wait, 5)


async def test_an_error_inside_a_generator_is_the_tools():
    async def pages():
        yield 1
        raise ToolError("Page 2 is gone.")

    _, message = await call(pages)
    assert (message.text, message.is_error) == ("Page 2 is gone.", True)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (PICTURE, "[image 1]"),
        (PNG, "[image 1]"),
        (PICTURE.url, "[image 1]"),
        (["The chart:", PICTURE], "The chart:\n[image 1]"),
        ({"chart": PICTURE, "n": 1}, '{"chart": "[image 1]", "n": 1}'),
    ],
    ids=itertools.count(),
)
async def test_a_picture_reaches_the_model_as_one(value, text):
    _, message = await call(lambda: value)
    assert (message.text.split("\n[took")[0], message.images) == (text, (PICTURE,))


async def test_a_pillow_image_is_a_picture():
    _, message = await call(lambda: PIL.Image.new("RGB", (2, 2)))
    assert message.images[0].url.startswith("data:image/png")


async def test_a_tool_steps_picture_reaches_the_next_step():
    model = ScriptedBackend("A chart.")
    plan = Plan([Step(id="a", tool=tool(lambda: PICTURE, name="draw")), Step(id="b", task="Describe ${a}.")])
    await agent_of(model).run("go", plan=plan, route="standard")
    assert model.requests[0].messages[-1].images == (PICTURE,)
    assert "base64" not in seen(model.requests[0])


async def test_a_tool_steps_bytes_reach_the_next_step_after_resuming_and_stay_out_of_the_history():
    async def fetch():
        return PNG

    async def copy(data):
        await anyio.sleep(delays.pop())
        return data

    delays, journal = [0, 60], Memory()
    plan = Plan([Step(id="a", tool=fetch), Step(id="b", tool=tool(copy, read_only=True), args={"data": "${a}"})])
    for budget in Budget(seconds=0.2), None:
        result = await agent_of(ScriptedBackend()).run("go", plan=plan, run_id="r", journal=journal, budget=budget)
    assert (result.steps[1].output, result.messages[-1].text) == (PNG, "[image 1]")


async def test_a_model_that_takes_no_images_is_told_of_them():
    model = ScriptedBackend(Call("draw"), "ok")
    model.describe = lambda _: Profile(images=False)
    result, events = await watch(agent_of(model, tools=[tool(lambda: PICTURE, name="draw")]), "go", route="standard")
    assert (result.status, notices(events)) == ("ok", ["images"])
    assert "cannot see images" in seen(model.requests[1])


async def test_a_picture_survives_resuming(tmp_path):
    async def stall(request):
        await anyio.sleep_forever()

    tools = [tool(lambda: PICTURE, name="draw"), tool(later)]
    first, second = ScriptedBackend(Call("draw"), Call("later"), stall), ScriptedBackend("ok")
    for model, budget in (first, Budget(seconds=0.5)), (second, None):
        await agent_of(model, tools=tools, state=tmp_path).run("go", run_id="r", route="standard", budget=budget)
    assert tool_results(second.requests[0].messages)[0].images == (PICTURE,)


@pytest.mark.parametrize("plan", [False, Plan([Step(id="a", tool="f", args={"name": LATIN})])])
@pytest.mark.parametrize("fails", [False, True])
async def test_a_latin_1_name_is_saved_wherever_it_stands(tmp_path, plan, fails):
    def f(name):
        if fails:
            raise OSError(f"cannot open {name}")
        return {name: name}

    for _ in "the run", "its stored result":
        agent = agent_of(ScriptedBackend(Call("f", name=LATIN), "ok"), tools=[f], state=tmp_path)
        result = await agent.run(f"Open {LATIN}", route="standard", plan=plan, run_id="r")
        loaded = Result[str].model_validate_json(result.model_dump_json(indent=2))
        assert (loaded.status, loaded.messages[0].text) == (result.status, r"Open caf\udce9.txt")
        assert loaded.effects[0].arguments == {"name": r"caf\udce9.txt"}


class Colour(enum.Enum):
    RED = "red"


class Paint(BaseModel, strict=True):
    colour: Colour
    day: datetime.date
    coats: int = 2


class Filter(BaseModel):
    owner: str | None = None


async def test_a_strict_model_takes_its_json():
    def order(paint: Paint):
        return paint == Paint(colour=Colour.RED, day=datetime.date(2027, 1, 2))

    _, message = await call(order, paint={"colour": "red", "day": "2027-01-02", "coats": None})
    assert message.text.startswith("true")


async def test_a_wrapped_argument_is_not_read_as_empty():
    def delete(where: Filter):
        raise AssertionError

    result, message = await call(delete, where={"Filter": {"owner": "ada"}})
    assert ("where.Filter" in message.text, result.effects) == (True, [])


async def test_a_decimal_argument_is_exact():
    class Raw(ScriptedBackend):
        async def stream(self, request, reply):
            if len(request.messages) > 1:
                return await super().stream(request, reply)
            reply.add_call(name="pay", arguments='{"amount": 1.234567890123456789, "fee": 0.10}')
            return reply.finish()

    async def pay(amount: Decimal, fee: Decimal):
        return f"{amount} {fee}"

    result = await agent_of(Raw("ok"), tools=[pay]).run("go", route="standard")
    assert result.effects[0].output == "1.234567890123456789 0.10"


async def test_null_means_the_default_in_every_spelling():
    async def search(
        top: int = 5,
        language: str = None,  # noqa: RUF013
        plain=6,
        old: Optional[int] = 7,  # noqa: UP045
        field: int = Field(8),
        noted: Annotated[int, Field(ge=0)] = 9,
        made: list[int] = Field(default_factory=list),  # noqa: B008
        context: Context | None = None,
    ):
        return [top, language, plain, old, field, noted, made, context.run_id != ""]

    _, message = await call(search, **dict.fromkeys(["top", "language", "plain", "old", "field", "noted", "made"]))
    assert message.text == "[5, null, 6, null, 8, 9, [], true]"


@pytest.mark.parametrize(
    "docstring",
    [
        "Refund.\n\nArgs:\n    order: Its number.\n\nReturns:\n    A slip.\n\nNote: Never refund twice.\n\nAsk.",
        "Refund.\n\nArgs:\n    order: Its number.\n\nAsk first.",
        "Refund.\n\nParameters\n----------\norder : int\n    Its number.\n\nWarnings\n--------\nNever refund twice.",
        "Refund.\n\n:param order: Its number.\n:raises ValueError: If it was refunded.",
        "Refund.\n\nExamples:\n    >>> refund(7)\n\nAttributes:\n    order: Its number.",
    ],
)
def test_all_of_a_docstring_reaches_the_model(docstring):
    def refund(order: int): ...

    refund.__doc__ = docstring
    assert tool(refund).spec.description == docstring


@pytest.mark.parametrize("first", [{}, {"reads": "p"}, {"reads": "p", "read_only": True}, {"read_only": False}])
@pytest.mark.parametrize("second", [{"exclusive": True}, {"reads": "p"}, {"reads": ()}, {"timeout": 1}])
def test_options_added_to_a_tool_act_as_on_the_bare_function(first, second):
    def f(p: str): ...

    assert tool(tool(f, **first), **second).read_only == tool(f, **first | second).read_only


def buggy(answer=None):
    return {}["password=hunter2"]


def tracebacks(caplog):
    return [each.exc_info[0] for each in caplog.records if each.levelno == logging.WARNING and each.exc_info]


@pytest.mark.parametrize("mask", [False, True])
async def test_a_tools_bug_is_a_warning_and_can_be_masked(caplog, mask):
    model = ScriptedBackend(Call("buggy"), "ok")
    await agent_of(model, tools=[buggy], mask_errors=mask).run("go", route="standard")
    assert tracebacks(caplog) == [KeyError]
    assert ("KeyError" in seen(model.requests[1]), "hunter2" in seen(model.requests[1])) == (True, not mask)


@pytest.mark.parametrize("route", [None, Cascade("fast", "standard", "planner")])
async def test_a_check_that_keeps_raising_stops_the_run(caplog, route):
    model = ScriptedBackend(then="4")
    with pytest.raises(CheckError, match="keeps raising KeyError") as caught:
        await agent_of(model, fast=model, planner=model, mask_errors=True).run("go", check=buggy, route=route)
    assert len(model.requests) <= (2 if route else 5)
    assert (tracebacks(caplog), caught.value.result.output) == ([KeyError], "4")
    assert not any("hunter2" in seen(request) for request in model.requests)


@pytest.mark.parametrize(
    ("check", "route"),
    [
        (lambda answer: answer.split()[1] == "b", Cascade(Race("fast", "fast", "fast"), "standard")),
        (lambda answer: answer == "a b" or int(answer) > 0, Cascade("fast", "fast", "fast", "standard")),
    ],
)
async def test_a_check_that_raises_on_bad_answers_only_refuses_them(check, route):
    result = await agent_of(ScriptedBackend("a b"), fast=ScriptedBackend(then="a")).run("go", check=check, route=route)
    assert (result.status, result.output) == ("ok", "a b")


@pytest.mark.parametrize("plan", [False, Plan([Step(id="a", tool="later")])])
async def test_an_approver_that_raised_is_asked_again_on_resuming(tmp_path, caplog, plan):
    def offline(request):
        raise ConnectionError("no answer")

    def run(model, approve):
        agent = agent_of(model, tools=[tool(later, approval=True)], approve=approve, state=tmp_path)
        return agent.run("go", route="standard", run_id="r", plan=plan)

    if plan:
        assert not (await run(ScriptedBackend(), offline)).final
    else:
        with pytest.raises(RunError, match="ConnectionError: no answer"):
            await run(ScriptedBackend(Call("later")), offline)
    assert tracebacks(caplog) == [ConnectionError]
    result = await run(ScriptedBackend(then="Done."), lambda request: True)
    assert (result.status, [each.status for each in result.effects]) == ("ok", ["done"])


@pytest.mark.parametrize("answer", [True, "Private."])
async def test_drafts_that_share_a_read_ask_one_question(answer):
    questions = []

    async def approve(request):
        questions.append(request)
        await anyio.sleep(0.01)
        return answer

    model = ScriptedBackend(then=lambda request: ((tool_results(request.messages) or [0])[0] and "ok") or Call("later"))
    agent = agent_of(model, tools=[tool(later, read_only=True, approval=True)], approve=approve)
    result = await agent.run("go", route=Ensemble(drafts=4))
    assert (len(questions), tool_results(result.messages)[0].is_error) == (1, answer is not True)


async def test_runs_nest_to_a_stated_depth():
    async def deeper():
        return (await agent.run("go", route="standard")).output

    def reply(request):
        return request.messages[-1].text.split("\n")[0] if tool_results(request.messages) else Call("deeper")

    agent = agent_of(ScriptedBackend(then=reply), tools=[deeper])
    assert "may nest 32 deep" in await deeper()
