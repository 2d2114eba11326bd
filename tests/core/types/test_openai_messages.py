import base64
import json
import re

import pytest
from tests.support import agent_of, assert_valid_history, nap

from gearshift import ConfigError, Image, Message, Orchestrator, Result
from gearshift.testing import Call, ScriptedBackend

PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}


def calling(*ids, arguments='{"seconds": 1}'):
    calls = [{"id": id, "type": "function", "function": {"name": "nap", "arguments": arguments}} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result_of(id):
    return {"role": "tool", "tool_call_id": id, "content": "slept"}


HISTORY = [
    {"role": "system", "content": "Answer in French."},
    {"role": "user", "content": [{"type": "text", "text": "What is this?"}, PICTURE]},
    calling("call_1", "call_2"),
    result_of("call_1"),
    result_of("call_2"),
    {"role": "assistant", "content": "Un chat."},
]


async def test_a_history_goes_through_a_run_the_journal_and_saving_unchanged(tmp_path):
    model = ScriptedBackend(Call("nap", seconds=0), "Oui.")
    async with agent_of(model, tools=[nap], state=tmp_path) as agent:
        history = Message.from_openai(HISTORY)
        first, again = [await agent.run("Sure?", history=history, run_id="r", plan=False) for _ in range(2)]
    assert_valid_history(first.messages)
    for result in (first, again, Result[str].model_validate_json(first.model_dump_json())):
        written = Message.to_openai(result.messages)
        assert written[:6] == HISTORY
        assert written[-1] == {"role": "assistant", "content": "Oui."}


async def test_a_developer_message_outlasts_compaction():
    talk = [{"role": role, "content": "word " * 400} for role in ("user", "assistant") * 20]
    history = Message.from_openai([{"role": "developer", "content": "Be brief."}, *talk])
    model = ScriptedBackend("ok")
    await Orchestrator(standard=model.model(window=4_000)).run("go", history=history, plan=False)
    assert Message("system", "Be brief.") in model.requests[0].messages and len(model.requests[0].messages) < 12


def test_reused_ids_become_unique_and_broken_arguments_an_object():
    messages = Message.from_openai([calling("a", "a", arguments='{"sec'), result_of("a"), result_of("a")] * 2)
    assert_valid_history(messages)
    assert json.loads(messages[0].calls[0].arguments) == {}


def test_a_notice_and_a_tools_picture_are_written_as_the_users():
    said, *_ = Message.from_openai([calling("a"), result_of("a")])
    shown = Message("tool", "slept", (Image(PICTURE["image_url"]["url"]),), call_id="a")
    assert Message.to_openai([said, shown, Message("notice", "Hurry.")])[1:] == [
        result_of("a"),
        {"role": "user", "content": [PICTURE]},
        {"role": "user", "content": "Hurry."},
    ]


@pytest.mark.parametrize(
    ("messages", "named"),
    [
        ({"role": "user"}, "Give a list"),
        (["hi"], "messages[0] is a str"),
        ([{"role": "ai", "content": "Hi"}], "messages[0].role"),
        ([{"role": "user", "content": 7}], "messages[0].content"),
        ([{"role": "user", "content": [{"type": "input_audio"}]}], "input_audio"),
        ([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "cat.png"}}]}], "[0].image_url"),
        ([result_of("a")], "messages[0] answers the call 'a'"),
        ([calling("a")], "'a' has no tool message"),
        ([calling("a"), {"role": "user", "content": "Hi"}, result_of("a")], "before messages[1]"),
    ],
)
def test_what_cannot_be_read_is_named(messages, named):
    with pytest.raises(ConfigError, match=re.escape(named)):
        Message.from_openai(messages)


def test_a_picture_has_the_limit_that_a_file_has():
    def read(size):
        url = "data:image/png;base64," + base64.b64encode(bytes(size)).decode()
        return Message.from_openai([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}])

    assert read(20 * 2**20)[0].images
    with pytest.raises(ConfigError, match=re.escape("messages[0].content[0].image_url is over 20 MiB")):
        read(20 * 2**20 + 1)


def test_only_messages_are_written():
    with pytest.raises(ConfigError, match=re.escape("messages[0] is a dict")):
        Message.to_openai([{"role": "user", "content": "Hi"}])
