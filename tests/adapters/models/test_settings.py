"""What a call's settings, and a history from elsewhere, become on the wire."""

import json

import pytest
from tests.core.types.test_openai_messages import HISTORY

from gearshift import Message
from gearshift.backend import ModelSettings, ToolSpec

READ = ToolSpec("read", "Read a file.", {"type": "object", "properties": {}})


@pytest.mark.parametrize("link", ["direct-chat", "litellm-chat"], indirect=True)
async def test_settings_win_over_the_models_params(link):
    settings = ModelSettings(temperature=0, seed=7, stop=["END"], tool_choice=READ, parallel_tool_calls=False)
    link = link.using(params={"temperature": 1, "reasoning_effort": "none"})
    await link.ask("ok", tools=[READ], settings=settings, max_tokens=9)
    wanted = {
        "temperature": 0,
        "reasoning_effort": "none",
        "seed": 7,
        "tool_choice": {"type": "function", "function": {"name": "read"}},
        "parallel_tool_calls": False,
        "max_completion_tokens": 9,
    }
    assert {name: link.provider.last.body.get(name) for name in wanted} == wanted


async def test_no_dialect_refuses_a_stop_sequence_or_a_forced_call(link):
    await link.ask("ok", tools=[READ], settings=ModelSettings(stop=["END"], tool_choice="required"))
    assert ("END" in json.dumps(link.provider.last.body)) == ("gpt-" not in link.model.id)


async def test_every_dialect_takes_a_history_from_elsewhere(link):
    reply = await link.ask("Oui.", messages=[*Message.from_openai(HISTORY), Message("user", "Sure?")], tools=[READ])
    sent = json.dumps(link.provider.last.body)
    assert reply.text == "Oui." and all(each in sent for each in ("in French", "iVBORw0KGgo=", "slept", "Un chat."))
