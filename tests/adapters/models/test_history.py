"""Histories that change provider, tools or shape between calls, against providers that check them."""

import json
from dataclasses import replace
from itertools import pairwise

import anyio
import pytest
from tests.provider import Answer, Call, Failure, gemini
from tests.support import assert_valid_history, nap, notices, tool_results, watch

from gearshift import Budget, Limits, Model, Orchestrator, Relay, Result, tool
from gearshift.errors import ModelError
from gearshift.types.messages import Message

BINDING = {"thinking": {"type": "adaptive"}}
"""Without our default leave to drop stale thinking, so that Claude refuses it."""
claude = pytest.mark.parametrize("link", ["direct-anthropic", "litellm-anthropic"], indirect=True)
both = pytest.mark.parametrize("link", ["direct-chat", "litellm-chat"], indirect=True)


async def read(size: int) -> str:
    """Some text."""
    return "x" * size


def reads(size, thought="hm"):
    return Answer(reasoning=thought, calls=[Call("read", {"size": size})])


def refusals(link):
    return [exchange.refusal for exchange in link.provider.exchanges if exchange.refusal]


def sent(link, at=-1):
    return json.dumps(link.provider.exchanges[at].body)


@claude
async def test_the_provider_refuses_thinking_whose_prefix_changed(link):
    link = link.using(params=BINDING)
    before = await link.ask(Answer("a", reasoning="hm"), system="One.")
    now = await link.ask("a", system="Two.")
    forged = Message("assistant", "a", model=link.model.id, opaque={**before.opaque, "prefix": now.opaque["prefix"]})
    with pytest.raises(ModelError, match="different conversation"):
        await link.ask(system="Two.", messages=[Message("user", "hi"), forged, Message("user", "more")])


@claude
async def test_thinking_is_replayed_until_the_tools_or_the_schema_change(link):
    model = link.using(params=BINDING).model
    link.provider.play(reads(1, "first"), reads(500, "second"), reads(2, "third"), "Done.", "Again.", "[1]")
    async with Orchestrator(standard=model, tools=[read], limits=Limits(tool_output=100)) as agent:
        result = await agent.run("Read.", plan=False)
        assert "first" in sent(link, 1)
        assert "third" in sent(link, 3) and "first" in sent(link, 3)
        history = Result.model_validate_json(result.model_dump_json()).messages
        async with Orchestrator(standard=model, tools=[read, nap]) as other:
            await other.run("Again.", history=history, plan=False)
        assert "first" not in sent(link) and "third" not in sent(link)
        assert (await agent.run("As a list.", history=history, output=list[int], plan=False)).output == [1]
    assert not refusals(link)


async def test_a_compacted_history_is_accepted(link):
    model = link.using(window=1500, params=BINDING if "anthropic" in link.name else {}).model
    link.provider.play(*(reads(1200 + turn, f"thought {turn}") for turn in range(5)), "Done.")
    async with Orchestrator(standard=model, tools=[read]) as agent:
        result, events = await watch(agent, "Read it all.", plan=False)
    assert (result.output, refusals(link)) == ("Done.", [])
    assert "compacted" in notices(events)
    assert "Read it all." in sent(link) and "left out" in sent(link)


async def test_a_providers_own_window_error_leads_to_compaction(link):
    history = [Message(role, f"{n} " + "word " * 100) for n in range(6) for role in ("user", "assistant")]
    link.provider.play(Failure(400, "prompt is too long: 9 tokens > 8 maximum"), "ok")
    async with Orchestrator(standard=link.model) as agent:
        assert (await agent.run("Go on.", history=history, plan=False)).output == "ok"
    assert len(sent(link, 1)) < 0.8 * len(sent(link, 0))


@claude
async def test_a_conversation_goes_round_every_dialect_and_back(link):
    url = link.provider.url
    models = [
        link.using(params=BINDING).model,
        replace(link.model, id="gemini/gemini-3.8-flash", base_url=f"{url}/v1beta", backend="auto"),
        replace(link.model, id="openai/responses/gpt-6-luna", base_url=f"{url}/v1"),
        Model("cerebras/gpt-oss-120b", base_url=f"{url}/v1"),
    ]
    history = []
    async with Orchestrator(standard=models, tools=[read]) as agent:
        for turn, model in enumerate(models * 2):
            link.provider.play(reads(turn, f"thought {turn}"), "Done.")
            result = await agent.run("Read.", history=history, plan=False, allow=model.__eq__)
            history = Result.model_validate_json(result.model_dump_json()).messages
    assert not refusals(link)
    replayed = [[n for n in range(8) if f"thought {n}" in sent(link, 2 * turn + 1)] for turn in range(4, 8)]
    assert replayed == [[0, 4], [], [2, 6], []]
    assert sent(link, 11).count(gemini.signature("gemini-3.8-flash", "read")) == 2


@pytest.mark.parametrize("link", ["litellm-gemini"], indirect=True)
async def test_gemini_takes_over_in_the_middle_of_a_tool_loop(link):
    fast = Model("cerebras/gpt-oss-120b", base_url=f"{link.provider.url}/v1")
    link.provider.play(reads(3), Failure(400), reads(4), "Done.")
    async with Orchestrator(fast=fast, standard=link.model, tools=[read]) as agent:
        result = await agent.run("Read.", route="fast", plan=False)
    assert (result.output, refusals(link), link.provider.last.dialect) == ("Done.", [], "gemini")
    assert "xxx" in sent(link, 2)


@both
@pytest.mark.parametrize("id", ["", "c0"])
async def test_blank_and_reused_ids_pair_up_and_stay_the_same(link, id):
    turns = [Answer(calls=[Call("read", {"size": size + n}, id) for n in (1, 2)]) for size in (0, 2, 4)]
    link.provider.play(*turns, "Done.")
    async with Orchestrator(standard=link.model, tools=[read]) as agent:
        result = await agent.run("Read.", plan=False)
    assert_valid_history(result.messages)
    requests = [exchange.body["messages"] for exchange in link.provider.exchanges]
    assert [message["content"].count("x") for message in requests[-1] if message["role"] == "tool"] == [
        1,
        2,
        3,
        4,
        5,
        6,
    ]
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(requests))


@both
async def test_odd_arguments_are_decoded_or_refused_but_never_mended(link):
    ran = []

    async def write(paths: list[str], text: str) -> str:
        """Write files."""
        ran.append((paths, text))
        return "written"

    calls = [Call("write", {"paths": '["a"]', "text": "[1]"}), Call("write", ""), Call("write", '{"text":"def f(')]
    link.provider.play(*(Answer(calls=[call]) for call in calls), "Done.")
    async with Orchestrator(standard=link.model, tools=[write]) as agent:
        result = await agent.run("Write.", plan=False)
    assert (ran, result.output) == ([(["a"], "[1]")], "Done.")
    _, empty, cut = tool_results(result.messages)
    assert empty.is_error and "paths" in empty.text
    assert cut.is_error and "cut off" in cut.text


@both
async def test_a_history_that_the_deadline_cut_can_be_continued(link):
    @tool(exclusive=True)
    async def wait(seconds: float) -> str:
        """Wait."""
        await anyio.sleep(seconds)
        return "waited"

    link.provider.play("ready", Answer(calls=[Call("wait", {"seconds": each}) for each in (0, 60, 61)]), "Sorry.")
    async with Orchestrator(standard=link.model, tools=[wait]) as agent:
        await agent.run("hi", plan=False)
        cut = await agent.run("Wait.", plan=False, budget=Budget(seconds=0.5))
        assert (await agent.run("Well?", history=cut.messages, plan=False)).output == "Sorry."
    done, running, queued = (message.text.lower() for message in tool_results(cut.messages))
    assert "waited" in done and "interrupted" in running and "not started" in queued


@both
async def test_a_lone_closing_think_tag(link):
    assert (await link.using(params={"starts_thinking": True}).ask("hm</think>Yes")).text == "Yes"


async def test_a_relay_keeps_a_history_that_the_provider_accepts(link):
    link.provider.play(reads(1), Answer(calls=[Call("ask_for_help", {})]), reads(2), "Wrong.", "Right.")
    async with Orchestrator(fast=replace(link.model, price=(1, 1)), standard=link.model, tools=[read]) as agent:
        result = await agent.run("Read.", route=Relay("fast", "standard", "standard"), check=lambda a: a == "Right.")
    assert (result.status, refusals(link)) == ("ok", [])
