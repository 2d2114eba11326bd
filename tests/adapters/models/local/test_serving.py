"""These run the real SmolLM2-135M."""

import asyncio
import os
import signal
import sys
from dataclasses import replace
from datetime import date
from typing import Literal

import aiohttp
import pytest
from pydantic import BaseModel, Field

import gearshift
from gearshift.backend import Reply, Request, ToolSpec
from gearshift.errors import ModelError
from gearshift.types.messages import Message, ToolCall
from gearshift_adapters.models.local import LocalBackend
from gearshift_adapters.models.local.catalog import locate

pytestmark = pytest.mark.timeout(600)  # the first test may have to download the model

CAPITAL = "What is the capital of France?"
WEATHER = ToolSpec(
    "weather",
    "Current weather in a city.",
    {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"], "additionalProperties": False},
)


class Sky(BaseModel):
    cover: Literal["clear", "cloudy"]


class Report(BaseModel):
    sky: Sky
    day: date
    code: str = Field(pattern=r"^[A-Z][0-9]{2}$")


async def ask(backend, model, *messages, on_text=None, **options):
    reply = Reply(on_text=on_text)
    history = [Message("user", message) if isinstance(message, str) else message for message in messages]
    await backend.stream(Request(model=model, messages=history, **{"max_tokens": 12, **options}), reply)
    return reply


def endless(model):
    return replace(model, params={"ignore_eos": True})


async def is_listening(url):
    try:
        async with aiohttp.ClientSession() as session, session.get(f"{url}/health"):
            return True
    except aiohttp.ClientError:
        return False


async def test_a_real_run(tiny):
    async with gearshift.Orchestrator(standard=tiny) as agent:
        result = await agent.run(CAPITAL, plan=False)
    assert result.status == "ok"
    assert "Paris" in result.output
    assert result.cost.usd == 0


async def test_a_file_of_ones_own_is_served_quietly(backend, tiny, capfd):
    await backend.warm(tiny)
    capfd.readouterr()
    reply = await ask(backend, replace(tiny, id=f"local/{locate(tiny.id).path}"), CAPITAL)
    assert "Paris" in reply.text
    assert capfd.readouterr() == ("", "")


async def test_a_schema_is_enforced(backend, tiny):
    reply = await ask(backend, tiny, "Write a poem.", schema=Report.model_json_schema(), max_tokens=100)
    Report.model_validate_json(reply.text)


async def test_a_tool_is_called_and_repeats_end_in_an_answer_that_fits_the_schema(backend, tiny):
    history = ["What is the weather in Oslo?"]
    for turn in "abc":
        reply = await ask(backend, tiny, *history, tools=[WEATHER], schema=Report.model_json_schema(), max_tokens=100)
        if not reply.calls:
            break
        assert [(call.name, call.arguments()) for call in reply.calls] == [("weather", {"city": "Oslo"})]
        call = ToolCall(turn, "weather", '{"city": "Oslo"}')
        history += [Message("assistant", calls=(call,)), Message("tool", "cloudy", call_id=turn)]
    assert len(history) > 1
    Report.model_validate_json(reply.text)


async def test_conversations_that_take_turns_stay_cached(backend, tiny):
    system = "Be brief. " * 30
    first = await ask(backend, tiny, "one " * 40, system=system, max_tokens=1)
    await ask(backend, tiny, "two " * 40, system=system, max_tokens=1)
    again = await ask(backend, tiny, "one " * 40, system=system, max_tokens=1)
    assert again.usage.cached >= first.usage.input - 2


async def test_a_prompt_beyond_the_window(backend, tiny):
    with pytest.raises(ModelError) as failure:
        await ask(backend, replace(tiny, window=256), "word " * 1000)
    assert (failure.value.fault, failure.value.model) == ("window", tiny.id)


async def test_only_the_key_opens_the_server_and_aclose_stops_it(backend, tiny):
    server = await backend._servers.get(tiny)
    assert server.url.startswith("http://127.0.0.1:")
    async with aiohttp.ClientSession() as session:
        for key, status in [("wrong", 401), (server.key, 200)]:
            body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
            headers = {"Authorization": f"Bearer {key}"}
            async with session.post(f"{server.url}/v1/chat/completions", json=body, headers=headers) as response:
                assert response.status == status
    await backend.aclose()
    assert not await is_listening(server.url)


async def test_cancelling_stops_generation(backend, tiny):
    started = asyncio.Event()
    call = asyncio.create_task(ask(backend, endless(tiny), "Count.", max_tokens=8000, on_text=lambda _: started.set()))
    await started.wait()
    call.cancel()
    async with asyncio.timeout(30):  # the one slot would otherwise be busy for minutes
        assert "Paris" in (await ask(backend, tiny, CAPITAL)).text


async def test_a_dead_server_is_reported_and_restarted(backend, tiny):
    pid = (await backend._servers.get(tiny)).process._process.pid
    started = asyncio.Event()
    call = asyncio.create_task(ask(backend, endless(tiny), "Count.", max_tokens=8000, on_text=lambda _: started.set()))
    await started.wait()
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(ModelError, match=r"died \(killed by signal 9") as failure:
        await call
    assert failure.value.retryable
    assert "Paris" in (await ask(backend, tiny, CAPITAL)).text


async def test_event_loops_share_one_server(backend, tiny):
    loops = [asyncio.to_thread(asyncio.run, backend._servers.get(tiny)) for _ in range(3)]
    assert len({server.url for server in await asyncio.gather(*loops)}) == 1


async def test_the_server_goes_when_its_parent_is_killed(tiny):
    code = f"""
import asyncio, gearshift as m, gearshift_adapters.models.local as local
backend = local.LocalBackend()
print(asyncio.run(backend._servers.get(m.Model({tiny.id!r}))).url, flush=True)
input()
"""
    pipe = asyncio.subprocess.PIPE
    parent = await asyncio.create_subprocess_exec(sys.executable, "-c", code, stdin=pipe, stdout=pipe)
    try:
        url = (await parent.stdout.readline()).decode().strip()
        assert await is_listening(url)
    finally:
        parent.kill()
        await parent.wait()
    async with asyncio.timeout(10):
        while await is_listening(url):
            await asyncio.sleep(0.05)


def test_local_models_are_free_and_share_one_queue(tiny):
    small, large = (LocalBackend().describe(replace(tiny, id=f"local/smollm2-{size}")) for size in ("360m", "1.7b"))
    assert small.host == large.host == "local"
    assert small.prices["standard"].output == 0
    assert small.prior.tokens_per_second > large.prior.tokens_per_second
    assert small.prior.error_rate > large.prior.error_rate


async def test_a_forked_process_has_its_own_server_and_leaves_its_parents_alone(tiny):
    code = f"""
import asyncio, os, sys, gearshift, gearshift_adapters.models.local as local
backend, model = local.LocalBackend(), gearshift.Model({tiny.id!r})
show = lambda: print(asyncio.run(backend._servers.get(model)).url, flush=True)
show()
if os.fork() == 0:
    show()
    sys.exit(asyncio.run(backend.aclose()))
os.wait()
show()
"""
    parent = await asyncio.create_subprocess_exec(sys.executable, "-c", code, stdout=asyncio.subprocess.PIPE)
    before, child, after = (await parent.communicate())[0].split()
    assert before == after != child
