"""Whole runs over each backend and dialect."""

import asyncio
import gc
import json
from dataclasses import replace

import pytest
from pydantic import BaseModel
from tests.provider import Answer, Call, Failure, Tokens

from gearshift import Budget, GearshiftError, Image, Limits, Orchestrator


class Place(BaseModel):
    city: str
    rain_mm: int


async def rain(city: str) -> int:
    """Today's rain in a city, in millimetres."""
    return 4711


async def test_a_tool_loop_ends_in_typed_output_and_is_costed(link):
    link.provider.play(
        Answer(reasoning="look it up", calls=[Call("rain", {"city": "Oslo"})], tokens=Tokens(100, 10)),
        Answer('{"city": "Oslo", "rain_mm": 4711}', tokens=Tokens(200, 20)),
    )
    async with Orchestrator(standard=link.using(price=(1, 10)).model, tools=[rain]) as agent:
        result = await agent.run("Rain in Oslo?", output=Place, plan=False)
    assert (result.status, result.output) == ("ok", Place(city="Oslo", rain_mm=4711))
    assert "4711" in json.dumps(link.provider.last.body)
    assert result.cost.usd == pytest.approx(600 / 1e6)
    assert link.model.api_key not in repr(result)


async def test_an_image_in_the_task(link):
    link.provider.play("A dot.")
    image = Image.from_bytes(b"\x89PNG\r\n\x1a\n0123456789")
    async with Orchestrator(standard=link.model) as agent:
        assert (await agent.run(["What is this?", image], plan=False)).output == "A dot."
    assert image.url.partition(",")[2] in json.dumps(link.provider.last.body)


async def test_a_cut_stream_is_asked_again(link):
    link.provider.play(Answer("The total is 12", fault="cut", after=3), "It is 12.")
    async with Orchestrator(standard=link.model) as agent:
        assert (await agent.run("Total?", plan=False)).output == "It is 12."


@pytest.mark.parametrize(("status", "requests"), [(503, 3), (401, 1)])
async def test_retries_do_not_multiply(link, status, requests):
    link.provider.play(*[Failure(status, headers={"retry-after-ms": "1"})] * 12)
    async with Orchestrator(standard=link.model, limits=Limits(attempts=3)) as agent:
        with pytest.raises(GearshiftError, match=link.model.id):
            await agent.run("hi", plan=False)
    assert len(link.provider.exchanges) == requests


async def test_the_deadline_closes_the_socket(link):
    link.provider.play("ready", Answer("one two", fault="keepalive"))
    async with Orchestrator(standard=link.model) as agent:
        await agent.run("hi", plan=False)
        result = await agent.run("hi", budget=Budget(seconds=0.5), plan=False)
        assert result.status == "deadline"
        await asyncio.wait_for(link.provider.last.disconnected.wait(), 5)


@pytest.mark.parametrize("link", ["direct-chat"], indirect=True)
async def test_an_orchestrator_that_is_dropped_closes_its_connections_quietly(link, caplog):
    link.provider.play("ready")
    await Orchestrator(standard=replace(link.model, backend="direct")).run("hi", plan=False)
    async with asyncio.timeout(5):
        while link.provider.last.peer in link.provider.peers:
            gc.collect()
            await asyncio.sleep(0.05)
    assert not caplog.records
