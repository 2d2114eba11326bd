"""The Responses API over a WebSocket."""

import asyncio
import json
from dataclasses import replace

import anyio
import pytest
from tests.documents import pdf
from tests.provider import Answer, Call, Failure, Hangup, Provider, sdk_types
from tests.support import notices, watch

from gearshift import Budget, ConfigError, Document, Message, Model, Orchestrator, Race
from gearshift.backend import ModelSettings, ToolSpec


def model(provider, **options):
    options = {"base_url": f"{provider.url}/v1", "api_key": "key", "transport": "websocket", **options}
    return Model("openai/gpt-6-luna", **options)


async def add(total: int) -> int:
    """Add one."""
    await asyncio.sleep(0.001)
    return total + 1


def counting(exchange, turns=4):
    """Answers with every result in the history that the server holds, so one that was lost or repeated shows."""
    items = exchange.body["input"]
    results = [item["output"].split()[0] for item in items if "output" in item]  # a slow call also says its time
    if len(results) < turns:
        total = results[-1] if results else items[0]["content"].split()[-1]
        return Answer("Next.", reasoning="hm", calls=[Call("add", f'{{"total":{total}}}')])
    return Answer(" ".join(results))


def sizes(provider):
    return [len(exchange.event["input"]) for exchange in provider.exchanges]


async def count(provider, tool=add, **options):
    async with Orchestrator(standard=model(provider, **options), tools=[tool]) as agent:
        result, events = await watch(agent, "Count from 0", plan=False)
    assert result.output.endswith("1 2 3 4")
    return notices(events)


async def all_closed(provider):
    with anyio.fail_after(5):
        while provider.sessions:
            await asyncio.sleep(0.005)


@pytest.mark.parametrize("params", [{}, {"store": False}])
async def test_a_tool_loop_keeps_one_socket_and_sends_only_what_is_new(params):
    async with Provider(respond=counting) as provider:
        assert await count(provider, params=params) == []
        await all_closed(provider)
    assert (sizes(provider), provider.upgrades) == ([1] * 5, 1)


@pytest.mark.parametrize("loss", ["socket", "response"])
async def test_after_a_loss_between_turns_everything_is_sent_again(loss):
    ran = []

    async def add(total: int) -> int:
        """Add one."""
        ran.append(total)
        await asyncio.sleep(0.01)
        for session in provider.sessions if total == 1 else ():
            session.drop() if loss == "socket" else setattr(session, "last", None)
        return total + 1

    async with Provider(respond=counting) as provider:
        assert await count(provider, add) == []
    assert (sizes(provider), ran) == ([1, 1, 9, 1, 1], [0, 1, 2, 3])


@pytest.mark.parametrize(
    ("loss", "told"),
    [
        (Hangup(), []),
        (Failure(400, body='{"error": {"code": "websocket_connection_limit_reached", "message": "60 minutes"}}'), []),
        (Answer(reasoning="hm", fault="reset", gap=0.01), ["retry"]),
        (Failure(503, headers={"retry-after-ms": "1"}), ["retry"]),
    ],
)
async def test_after_a_loss_in_a_turn_everything_is_sent_again(loss, told):
    async with Provider(respond=lambda each: loss if each.number == 3 else counting(each)) as provider:
        assert await count(provider) == told
    assert sizes(provider) == [1, 1, 1, 9, 1, 1]


@pytest.mark.parametrize("status", [200, 307, 403, 404, 426])
async def test_a_refused_upgrade_falls_back_to_http_with_one_notice(status):
    async with (
        Provider(respond=counting, upgrade=status) as provider,
        Orchestrator(standard=model(provider), tools=[add]) as agent,
    ):
        runs = await asyncio.gather(*(watch(agent, "Count from 0", plan=False) for _ in range(3)))
    assert all(result.output == "1 2 3 4" for result, _ in runs)
    assert [kind for _, events in runs for kind in notices(events)] == ["transport"]
    assert provider.upgrades <= 4


async def test_an_upgrade_refused_for_the_moment_is_tried_again():
    async with Provider(respond=counting, upgrade=429) as provider:
        assert await count(provider) == []
    assert provider.upgrades == 6


async def test_concurrent_runs_each_keep_their_own_socket_and_later_runs_reuse_them():
    async with Provider(respond=counting) as provider, Orchestrator(standard=model(provider), tools=[add]) as agent:
        for _ in range(2):
            results = await asyncio.gather(*(agent.run(f"Count from {n}0", plan=False) for n in range(1, 6)))
            assert [each.output for each in results] == [f"{n}1 {n}2 {n}3 {n}4" for n in range(1, 6)]
    assert (set(sizes(provider)), provider.upgrades) == ({1}, 5)


async def test_the_loser_of_a_race_is_hung_up_on_and_the_winner_goes_on():
    stalled = Answer("never ending", fault="stall")
    async with (
        Provider(stalled, respond=counting) as provider,
        Orchestrator(standard=model(provider), tools=[add]) as agent,
    ):
        result = await agent.run("Count from 0", route=Race("standard", "standard"), check=bool, plan=False)
        await asyncio.wait_for(provider.exchanges[0].disconnected.wait(), 5)
    assert (result.output, set(sizes(provider))) == ("1 2 3 4", {1})


async def test_a_cancelled_reply_never_reaches_the_next_call():
    async with (
        Provider(Answer("late words", first_token=0.3), "fresh") as provider,
        Orchestrator(standard=model(provider)) as agent,
    ):
        assert (await agent.run("hi", budget=Budget(seconds=0.1), route="standard")).status == "deadline"
        assert (await agent.run("hi", plan=False)).output == "fresh"


async def test_a_compacted_history_is_sent_whole_and_then_continued():
    async def read(page: int) -> str:
        """Read a page."""
        return f"page {page} " + "x" * 1200

    turns = [Answer(reasoning="hm", calls=[Call("read", {"page": n})]) for n in range(7)]
    async with (
        Provider(*turns, "Done.") as provider,
        Orchestrator(standard=model(provider, window=2000), tools=[read]) as agent,
    ):
        result, events = await watch(agent, "Read.", plan=False)
    whole = [each for each in provider.exchanges[1:] if "previous_response_id" not in each.event]
    assert (result.output, len(whole)) == ("Done.", notices(events).count("compacted"))
    assert 0 < len(whole) < 4 and "left out" in json.dumps(provider.last.body)


@pytest.mark.parametrize("link", ["direct-websocket"], indirect=True)
async def test_a_reply_that_was_edited_is_not_taken_from_the_server(link):
    tools = [ToolSpec("read", "Read.", {})]
    for kept, is_continued in (("One. Two.", True), ("One.", False)):
        await link.ask("One. Two.", tools=tools)
        await link.ask("ok", messages=[Message("user", "hi"), Message("assistant", kept), Message("user", "So?")])
        assert ("previous_response_id" in link.provider.last.event) == is_continued
        await link.backend.aclose()


@pytest.mark.parametrize("link", ["direct-websocket"], indirect=True)
async def test_a_socket_is_never_shared_between_keys(link):
    await link.ask("a")
    history = [Message("user", "hi"), Message("assistant", "a"), Message("user", "So?")]
    await link.using(api_key="another-key").ask("b", messages=history)
    first, second = link.provider.exchanges
    assert (second.key, len(second.event["input"])) == ("another-key", 3) and first.peer != second.peer


async def test_users_with_keys_of_their_own_never_meet_on_a_socket():
    async with Provider(respond=counting) as provider:
        shared = model(provider, api_key=lambda context: f"key-{context.deps}")
        async with Orchestrator(standard=shared, tools=[add]) as agent:
            for users in (range(1, 5), range(3, 7)):
                await asyncio.gather(*(agent.run(f"Count from {n}0", deps=n, plan=False) for n in users))
    seen = {(each.peer, each.key, each.body["input"][0]["content"]) for each in provider.exchanges}
    assert sorted(each[1:] for each in seen) == [(f"key-{n}", f"Count from {n}0") for n in range(1, 7)]
    assert (provider.upgrades, set(sizes(provider))) == (6, {1})


@pytest.mark.parametrize("link", ["direct-websocket"], indirect=True)
async def test_a_turn_that_is_continued_has_its_own_settings_and_documents(link):
    await link.ask("a", settings=ModelSettings(reasoning_effort="high", verbosity="low"))
    order = Document.from_bytes(pdf("order"), "order")
    history = [Message("user", "hi"), Message("assistant", "a"), Message("user", "So?", documents=(order,))]
    await link.ask("b", messages=history, settings=ModelSettings(reasoning_effort="low"))
    sent = link.provider.last.event
    assert (sent["reasoning"], "text" in sent, len(sent["input"])) == ({"effort": "low"}, False, 1)
    assert order.url in json.dumps(sent) and not sdk_types.complaint("websocket", sent)


@pytest.mark.parametrize("link", ["direct-websocket"], indirect=True)
async def test_an_idle_socket_answers_pings_and_is_closed_in_the_end(link, monkeypatch):
    monkeypatch.setattr("gearshift_adapters.models.websocket._IDLE_SECONDS", 0.2)
    await link.ask("a")
    await asyncio.wait_for(next(iter(link.provider.sessions)).ping(), 5)
    await all_closed(link.provider)
    assert (await link.ask("b")).text == "b"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"id": "anthropic/claude-opus-5-5"}, "only the Responses API"),
        ({"backend": "litellm"}, "litellm serves it"),
        ({"base_url": None, "params": {"seed": 1}}, "seed"),
        ({"params": {"seed": 1}}, "seed"),
    ],
)
async def test_a_model_that_cannot_have_one_is_refused(changes, cause, monkeypatch):
    async with Provider() as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
        with pytest.raises(ConfigError, match=cause):
            await Orchestrator(standard=replace(model(provider), **changes)).run("hi")


async def test_the_official_client_works_against_the_loopback_provider():
    from openai import AsyncOpenAI

    async def turn(connection, **request):
        await connection.response.create(model="gpt-6-luna", store=False, **request)
        async for event in connection:
            if event.type in ("response.completed", "error"):
                return event
        return None

    async with (
        Provider(respond=lambda each: counting(each, turns=1), key="key") as provider,
        AsyncOpenAI(base_url=f"{provider.url}/v1", api_key="key") as client,
        client.responses.connect() as connection,
    ):
        first = (await turn(connection, input="Count from 6")).response
        result = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "7"}
        second = await turn(connection, input=[result], previous_response_id=first.id)
        stale = await turn(connection, input=[result], previous_response_id=first.id)
    assert (second.response.output_text, stale.error.code) == ("7", "previous_response_not_found")
