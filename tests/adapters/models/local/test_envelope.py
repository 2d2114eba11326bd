import json
import re

import pytest

from gearshift.backend import Reply
from gearshift_adapters.models.local.envelope import Envelope


def unwrap(text, size):
    reply = Reply()
    envelope = Envelope(reply)
    for start in range(0, len(text), size):
        envelope.feed(text[start : start + size])
    return reply


@pytest.mark.parametrize("size", [1, 2, 5, 1000])
async def test_any_split_of_an_envelope_reads_the_same(size):
    text = 'a "quote", {braces}, \\u0041, \\, é, 😀 and\na line\\'
    for escaped in (True, False):
        assert unwrap(json.dumps({"answer": text}, ensure_ascii=escaped, indent=1), size).text == text
    value = {"answer": [text], "tool": {}}
    assert json.loads(unwrap(json.dumps({"answer": value}), size).text) == value
    reply = unwrap(json.dumps({"tool": "note", "arguments": value}), size)
    assert (reply.text, [(call.name, call.arguments()) for call in reply.calls]) == ("", [("note", value)])


async def test_an_answer_is_live():
    assert unwrap('{"answer": "It is sun', 1).text == "It is sun"


async def test_half_a_surrogate_pair_does_not_hold_up_the_rest():
    assert unwrap(r'{"answer": "a\ud83d b\ud83d"}', 1).text == "a? b?"


@pytest.mark.parametrize(
    ("text", "stuck"),
    [
        ("1234567890" * 60, True),
        (" ".join(f"{n}. Fix the bugs in stats.py." for n in range(30)), True),
        ("-" * 120, False),
        (str(list(range(300))), False),
        (" ".join(f"assert square({n}) == {n * n};" for n in range(50)), False),
    ],
)
async def test_only_endless_repetition_is_a_rut(text, stuck):
    ruts = []
    envelope = Envelope(Reply(), lambda: ruts.append(True))
    for token in re.findall(r" ?[A-Za-z]+|-+|.", '{"tool": "write", "arguments": {"text": "' + text):
        envelope.feed(token)
    assert bool(ruts) == stuck
