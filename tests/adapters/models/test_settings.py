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


@pytest.mark.parametrize("effort", ["none", "minimal", "max"])
async def test_no_dialect_refuses_any_setting(link, effort):
    sampling = {"temperature": 1.5, "top_p": 0.9, "seed": 7, "frequency_penalty": 1, "presence_penalty": 1}
    settings = ModelSettings(**sampling, reasoning_effort=effort, verbosity="low", parallel_tool_calls=False)
    assert (await link.ask("ok", tools=[READ], settings=settings)).text == "ok"


@pytest.mark.parametrize("link", ["direct-anthropic", "litellm-anthropic"], indirect=True)
@pytest.mark.parametrize(
    ("name", "params", "settings", "sent"),
    [
        ("opus-5-5", {"output_config": {"effort": "max"}}, {"reasoning_effort": "low"}, {"effort": "low"}),
        ("opus-4-6", {"temperature": 0}, {"reasoning_effort": "xhigh"}, {"effort": "high"}),
        ("opus-4-6", {"reasoning_effort": "low"}, {"temperature": 0}, {"effort": "low"}),
        ("haiku-4-5", {}, {"reasoning_effort": "xhigh"}, {"budget_tokens": 8192}),
        ("haiku-4-5", {"thinking": {"type": "enabled", "budget_tokens": 2000}}, {"reasoning_effort": "none"}, {}),
        ("haiku-4-5", {}, {"temperature": 1.5, "top_p": 0.9}, {"temperature": 1}),
        ("haiku-4-5", {"temperature": 0}, {"top_p": 0.9}, {"top_p": 0.9}),
    ],
)
async def test_claude_is_sent_the_nearest_settings_that_it_takes(link, name, params, settings, sent):
    await link.using(id=f"anthropic/claude-{name}", params=params).ask("ok", settings=ModelSettings(**settings))
    body = link.provider.last.body
    body = {**body, **body.get("thinking", {}), **body.get("output_config", {})}
    assert {name: body[name] for name in body.keys() & {"effort", "budget_tokens", "temperature", "top_p"}} == sent


@pytest.mark.parametrize("link", ["direct-responses", "direct-websocket"], indirect=True)
@pytest.mark.parametrize(
    ("name", "sent"),
    [
        ("gpt-6-luna", {"reasoning": {"effort": "none"}, "temperature": 0, "text": {"verbosity": "low"}}),
        ("gpt-6.2-sol", {"reasoning": {"effort": "low"}, "text": {"verbosity": "low"}}),
        ("responses/gpt-4o", {"temperature": 0}),
    ],
)
async def test_openai_is_sent_the_nearest_settings_that_it_takes(link, name, sent):
    settings = ModelSettings(reasoning_effort="none", temperature=0, verbosity="low")
    await link.using(id=f"openai/{name}").ask("ok", settings=settings)
    body = link.provider.last.body
    assert {name: body[name] for name in body.keys() & {"reasoning", "temperature", "text"}} == sent


async def test_no_dialect_refuses_a_stop_sequence_or_a_forced_call(link):
    await link.ask("ok", tools=[READ], settings=ModelSettings(stop=["END"], tool_choice="required"))
    assert ("END" in json.dumps(link.provider.last.body)) == ("gpt-" not in link.model.id)


async def test_every_dialect_takes_a_history_from_elsewhere(link):
    reply = await link.ask("Oui.", messages=[*Message.from_openai(HISTORY), Message("user", "Sure?")], tools=[READ])
    sent = json.dumps(link.provider.last.body)
    assert reply.text == "Oui." and all(each in sent for each in ("in French", "iVBORw0KGgo=", "slept", "Un chat."))
