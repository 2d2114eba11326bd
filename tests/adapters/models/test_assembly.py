"""Assembly is right however a stream is split, numbered or repeated."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gearshift.backend import Reply
from gearshift.errors import ModelError
from gearshift_adapters.models.sse import EVENT_BYTES, EventSplitter
from gearshift_adapters.models.think_tags import ThinkFilter

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
cuts = st.lists(st.integers(0, 200), max_size=30)
awkward = st.text('ab "\\{}[]\n\r\u2028\x85é雨🌧', max_size=12)


def split(whole, at):
    edges = sorted({0, len(whole), *(cut % (len(whole) + 1) for cut in at)})
    return [whole[start:end] for start, end in pairwise(edges)]


def calls_of(reply):
    return [(call.name, call.arguments()) for call in reply.calls]


@seeded
@given(st.lists(awkward, max_size=4), st.sampled_from(["\n", "\r\n", "\r"]), st.booleans(), st.booleans(), cuts)
def test_events_survive_any_split(texts, newline, noisy, ended, at):
    noise = f": ping{newline}{newline}event: chunk{newline}" if noisy else ""
    events = [f"{noise}data: {json.dumps({'text': text}, ensure_ascii=False)}" for text in texts]
    stream = "\ufeff" * noisy + (newline * 2).join(events) + newline * 2 * ended
    splitter = EventSplitter()
    found = [event for block in split(stream.encode(), at) for event in splitter.feed(block)] + splitter.end()
    assert [json.loads(event)["text"] for event in found] == texts


@pytest.mark.parametrize("block", [b"x" * 2**20, b"data: " + b"x" * 2**20 + b"\n"], ids=["one line", "many lines"])
def test_an_endless_event_is_stopped(block):
    splitter = EventSplitter()
    with pytest.raises(ModelError, match="8 MiB"):
        for _ in range(EVENT_BYTES // 2**20 + 1):
            splitter.feed(block)


@seeded
@given(
    st.lists(awkward, min_size=1, max_size=3, unique=True),
    st.sampled_from(["each", "zero", "none", "counting"]),
    st.sampled_from(["each", "same", "none"]),
    st.booleans(),
    cuts,
)
async def test_calls_survive_any_numbering(texts, indexes, ids, repeats, at):
    announced, sent = [], 0
    reply = Reply(on_call=announced.append)
    for n, text in enumerate(texts):
        label = {"id": {"each": f"id{n}", "same": "id", "none": None}[ids], "name": "write"}
        for position, part in enumerate(split(json.dumps({"text": text}), at)):
            sent += 1
            index = {"each": n, "zero": 0, "none": None, "counting": sent}[indexes]
            labelled = position == 0 or (repeats and (indexes, ids) != ("counting", "none"))
            reply.add_call(index=index, arguments=part, **(label if labelled else {}))
    assert calls_of(reply) == [("write", {"text": text}) for text in texts]
    assert announced == reply.calls


@pytest.mark.parametrize(
    ("deltas", "expected"),
    [
        pytest.param(
            [(0, "a", "f", '{"x":'), (0, "b", "g", '{"x":'), (0, "a", "", "1}"), (0, "b", "", "2}")],
            "f1 g2",
            id="woven by id",
        ),
        pytest.param(
            [(0, "c", "f", ""), (1, "c", "f", ""), (0, "c", "", '{"x":1}'), (1, "", "", '{"x":2}')],
            "f1 f2",
            id="woven by index",
        ),
        pytest.param([(0, "a", "re", ""), (0, "", "ad", ""), (0, "", "", '{"x":1}')], "read1", id="name in pieces"),
        pytest.param([(0, "a", "", '{"x":1}'), (0, "", "f", "")], "f1", id="name last"),
        pytest.param([(0, "a", "f", '{"x":'), (0, "b", "", "1}")], "f1", id="an id for each delta"),
        pytest.param(
            [(0, "a", "f", '{"x":'), (0, "", "", "1}"), (0, "a", "f", '{"x": 1}')], "f1", id="said again whole"
        ),
        pytest.param([(0, "a", "f", '{"x":1}'), (1, "b", "f", '{"x":1}')], "f1 f1", id="asked for twice"),
        pytest.param([(0, "", "f", '{"x":1}{"x":2}')], "f1 f2", id="glued"),
    ],
)
async def test_odd_deltas(deltas, expected):
    announced = []
    reply = Reply(on_call=announced.append)
    for index, id, name, arguments in deltas:
        reply.add_call(index=index, id=id, name=name, arguments=arguments)
    assert " ".join(f"{name}{arguments['x']}" for name, arguments in calls_of(reply)) == expected
    assert announced == reply.calls


@pytest.mark.parametrize(
    ("text", "finish", "expected"),
    [
        ("", "stop", {}),
        ("null", "stop", {}),
        ('"{\\"x\\": 1}"', "stop", {"x": 1}),
        ("", "length", None),
        ("[1]", "stop", None),
        ('{"x": NaN}', "stop", None),
        ('{"x": 1}', "length", {"x": 1}),
    ],
)
async def test_arguments(text, finish, expected):
    reply = Reply()
    reply.add_call(id="a", name="f", arguments=text)
    reply.finish(finish)
    assert calls_of(reply) == [("f", expected)]


async def test_a_character_split_between_deltas_is_joined():
    shown = []
    reply = Reply(on_text=shown.append)
    for piece in ("a\ud83c", "\udf27", "b\udc00"):
        reply.add_text(piece)
    assert shown == ["a", "🌧", "b\ufffd"]


@pytest.mark.parametrize(
    ("text", "starts_thinking", "answer"),
    [
        ("\n<think>hm</think>\n\nYes", False, "Yes"),
        ("hm</think>Yes", True, "Yes"),
        ("<think>hm</think>Yes", True, "Yes"),
        ("Yes", True, "Yes"),
        ("<think>never ends", False, ""),
        ("Use `<think>x</think>`.", False, "Use `<think>x</think>`."),
        ("<think>a</think>Use </think>", False, "Use </think>"),
        ("  <thin", False, "  <thin"),
    ],
)
@settings(seeded, max_examples=20)
@given(at=cuts)
async def test_think_tags_survive_any_split(text, starts_thinking, answer, at):
    reply = Reply()
    tags = ThinkFilter(reply, starts_thinking=starts_thinking)
    for piece in split(text, at):
        tags.add(piece)
    reply.finish()
    tags.end()
    assert reply.text == answer
