"""Retries, stalls and money through `Orchestrator`, over each backend and dialect."""

import asyncio
import json
import re
import time
from email.utils import formatdate

import pytest
from benchmarks import chaos
from tests.provider import Answer, Call, Failure, Tokens
from tests.support import notices, only, spoken, watch

from gearshift import Budget, ConfigError, Limits, Orchestrator, Single
from gearshift.errors import ModelError
from gearshift.events import Notice
from gearshift.testing import ScriptedBackend

both_backends = pytest.mark.parametrize("link", ["direct-chat", "litellm-chat"], indirect=True)
PINNED = {"route": "standard", "plan": False}


def requests(result):
    return [span for span in result.trace.spans if span.kind == "model"]


async def hung_up(exchange):
    await asyncio.wait_for(exchange.disconnected.wait(), 5)


async def test_three_attempts_are_three_traced_requests(link):
    link.provider.play(*[Failure(503, headers={"retry-after-ms": "1"})] * 12)
    async with Orchestrator(standard=link.model, limits=Limits(attempts=3)) as agent:
        with pytest.raises(ModelError) as caught:
            await agent.run("hi", **PINNED)
    assert len(link.provider.exchanges) == 3
    marks = [(span.attributes["fault"], span.attributes.get("retry")) for span in requests(caught.value.result)]
    assert marks == [("server", None), ("server", True), ("server", True)]


async def test_a_retry_does_not_repeat_an_effect(link):
    sent = []

    async def send() -> str:
        """Send it."""
        sent.append(1)
        return "sent"

    link.provider.play(Answer(calls=[Call("send")]), Failure(500, headers={"retry-after-ms": "1"}), "done")
    async with Orchestrator(standard=link.model, tools=[send]) as agent:
        assert ((await agent.run("Send it.", **PINNED)).output, sent) == ("done", [1])


@both_backends
@pytest.mark.parametrize(
    ("headers", "low", "high"),
    [
        ({"retry-after": "3"}, 2.9, 3),
        ({"retry-after": "0.5"}, 0.4, 0.5),
        ({"retry-after-ms": "750"}, 0.7, 0.8),
        ({"retry-after": lambda: formatdate(time.time() + 60, usegmt=True)}, 50, 61),
        ({"retry-after": lambda: formatdate(time.time() - 60, usegmt=True)}, 0.1, 0.3),
        *[({"retry-after": value}, 0.1, 0.3) for value in ("-5", "nan", "later")],
    ],
)
async def test_every_form_of_retry_after(link, headers, low, high):
    link.provider.play(Failure(429, headers={name: v() if callable(v) else v for name, v in headers.items()}), "ok")
    async with Orchestrator(standard=link.model) as agent, agent.stream("hi", **PINNED) as run:
        async for event in run:
            if isinstance(event, Notice):
                break
    assert low <= float(event.text.split()[-2]) <= high


@both_backends
async def test_an_exhausted_quota_fails_now_or_waits_with_an_event(link):
    link.provider.play(Failure(429, headers={"retry-after": "10800"}))
    async with Orchestrator(standard=link.model) as agent:
        with pytest.raises(ModelError, match="deadline") as caught:
            await agent.run("hi", budget=Budget(seconds=30), **PINNED)
        assert caught.value.retry_after == 10800
        async with agent.stream("hi", budget=Budget(seconds=8 * 3600), **PINNED) as run:
            assert await anext(event.kind async for event in run if isinstance(event, Notice)) == "cool_down"
    assert len(link.provider.exchanges) == 1


@pytest.mark.parametrize("failure", [Failure(401), Failure(429, "insufficient_quota")], ids=["key", "balance"])
async def test_a_bad_key_or_an_empty_balance_is_not_retried(link, failure):
    link.provider.play(failure, "never sent")
    async with Orchestrator(standard=link.model) as agent:
        with pytest.raises(ModelError, match=f"{link.model.id}.*api_key"):
            await agent.run("hi", **PINNED)
    assert len(link.provider.exchanges) == 1


@pytest.mark.parametrize(
    ("answer", "limits", "clock"),
    [
        (Answer("late", fault="keepalive", after=0), Limits(first_content=0.3), "first_content"),
        (Answer("one two", fault="keepalive"), Limits(silence=0.3), "silence"),
        (Answer([f" w{n}" for n in range(500)], gap=0.02), Limits(call_seconds=0.3, attempts=1), "call_seconds"),
    ],
    ids=["first_content", "silence", "call_seconds"],
)
async def test_keep_alives_and_trickles_do_not_reset_the_clocks(link, answer, limits, clock):
    await link.ask("warm")
    link.provider.play(answer)
    async with Orchestrator(standard=[link.model, ScriptedBackend("other").model()], limits=limits) as agent:
        result, events = await watch(agent, "hi", check=bool, **PINNED)
        await hung_up(link.provider.last)
    assert result.output == "other"
    assert f"Limits.{clock}" in only(Notice, events)[-1].text


async def test_a_hedge_closes_and_costs_the_loser(link):
    await link.ask("warm")
    link.provider.play(Answer("loser", fault="keepalive", after=0), "winner")
    async with Orchestrator(standard=link.using(price=(1, 1)).model) as agent:
        result, events = await watch(agent, "hi", budget=Budget(first_token=0.5), **PINNED)
        await hung_up(link.provider.exchanges[1])
    loser = requests(result)[0]
    assert (spoken(events), loser.status, loser.attributes["lost"]) == ("winner", "cancelled", True)
    assert loser.usd > 0 and result.cost.estimated


async def test_an_abandoned_stream_is_closed_and_its_spend_estimated(link):
    link.provider.play(Answer([f" w{n}" for n in range(100)], gap=0.05))
    async with Orchestrator(standard=link.using(price=(1, 1)).model) as agent:
        async with agent.stream("hi", **PINNED) as run:
            async for event in run:
                if spoken([event]):
                    break
        await hung_up(link.provider.last)
    assert run.result.cost.usd > 0 and run.result.cost.estimated


async def test_a_retry_does_not_replay_delivered_text(link):
    link.provider.play(Answer("Your balance is 5", fault="cut", after=2), "Your balance is 5")
    async with Orchestrator(standard=link.model) as agent:
        result, events = await watch(agent, "Balance?", **PINNED)
    assert (spoken(events), result.output, notices(events)) == ("Your balance is 5", "Your balance is 5", ["retry"])


async def test_the_budget_caps_the_reply_and_stops_a_server_that_writes_on(link):
    link.provider.play(Answer([f" w{n}" for n in range(500)], fault="stall", after=500))
    async with Orchestrator(standard=link.using(price=(1, 1000)).model) as agent:
        result = await agent.run("hi", budget=Budget(usd=0.1), **PINNED)
        await hung_up(link.provider.last)
    [limit] = map(int, re.findall(r'"max\w*[tT]okens": (\d+)', json.dumps(link.provider.last.body)))
    assert result.status == "limit" and limit < 100 and 0.05 < result.cost.usd <= 0.1


@both_backends
async def test_a_usd_budget_needs_a_price(link):
    async with Orchestrator(standard=link.using(id="openai/unheard-of").model) as agent:
        with pytest.raises(ConfigError, match="price="):
            await agent.run("hi", budget=Budget(usd=1))
        link.provider.play("ok")
        assert (await agent.run("hi", **PINNED)).cost.usd is None


async def test_cached_tokens_are_counted_once(link):
    link.provider.play(Answer("ok", tokens=Tokens(1000, 5, cached=900)))
    async with Orchestrator(standard=link.model) as agent:
        [span] = requests(await agent.run("hi", **PINNED))
    assert (span.usage.input, span.usage.cached, span.usage.output, span.usage.estimated) == (1000, 900, 5, False)


@both_backends
async def test_a_full_lane_falls_back_to_standard(link):
    link.provider.play(Failure(429, headers={"retry-after": "600"}), Answer("ok", lane="standard"))
    async with Orchestrator(standard=link.model) as agent:
        result, events = await watch(agent, "hi", route=Single("standard", lane="flex"))
    assert [each.body.get("service_tier") for each in link.provider.exchanges] == ["flex", None]
    assert [span.attributes["lane"] for span in requests(result)] == ["flex", "standard"]
    assert (result.output, notices(events)) == ("ok", ["lane", "retry"])


@pytest.mark.parametrize(("backend", "protocol"), [*(("direct", each) for each in chaos.MODELS), ("litellm", "chat")])
async def test_chaos(backend, protocol):
    limits = Limits(silence=1, first_content=3, attempts=5)
    report = await chaos.measure(60, 20, seed=1, backend=backend, protocol=protocol, limits=limits)
    assert report.faults.total() >= 10
    assert (report.statuses, report.wrong, report.repeated) == ({"ok": 60}, 0, 0)
    assert (report.refused, report.sockets_left, report.tasks_left) == (0, 0, 0)
    assert report.holds


async def test_a_bug_of_ours_is_not_blamed_on_the_provider(link, monkeypatch):
    def broken(self, delta):
        raise KeyError("ours")

    monkeypatch.setattr("gearshift.strategies.text_stream.TextStream.add", broken)
    link.provider.play("one two", "unused")
    async with Orchestrator(standard=link.model) as agent:
        with pytest.raises(KeyError, match="ours"):
            await agent.run("go", route="standard", plan=False)
    assert len(link.provider.exchanges) == 1
