"""The fault-free part of the conformance suite, against a real llama.cpp server running SmolLM2-135M."""

import asyncio
import json
from dataclasses import replace

import pytest
from tests.adapters.models.local.conftest import tiny  # noqa: F401

from gearshift import Model
from gearshift.backend import Reply, Request, ToolSpec
from gearshift.errors import ModelError
from gearshift.types.messages import Message, ToolCall
from gearshift_adapters.models.direct import DirectBackend
from gearshift_adapters.models.litellm import LitellmBackend
from gearshift_adapters.models.local.servers import LlamaServers

pytestmark = pytest.mark.timeout(600)  # the model may have to be downloaded

CAPITAL = Message("user", "What is the capital of France?")
SKY = {"type": "object", "properties": {"sky": {"type": "string", "enum": ["雨"]}}, "required": ["sky"]}


@pytest.fixture(scope="module")
def model(tiny):  # noqa: F811
    servers = LlamaServers()
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        server = runner.run(servers.get(replace(tiny, window=256)))
        yield Model("openai/smol", base_url=f"{server.url}/v1", api_key=server.key, params={"temperature": 0})
        runner.run(servers.aclose())


@pytest.fixture(params=[DirectBackend, LitellmBackend])
async def ask(request, model):
    backend = request.param()
    await backend.warm(model)

    async def ask(*messages, on_text=None, max_tokens=8, **options):
        reply = Reply(on_text=on_text)
        await backend.stream(Request(model=model, messages=messages, max_tokens=max_tokens, **options), reply)
        return reply

    yield ask
    await backend.aclose()


async def test_text_usage_and_finish_reasons_over_connections_that_the_server_drops(ask):
    pieces = []
    reply = await ask(CAPITAL, on_text=pieces.append, max_tokens=7)
    assert "Paris" in reply.text and len(pieces) > 1 and "".join(pieces) == reply.text
    for _ in range(2):
        again = await ask(CAPITAL, max_tokens=1)
        assert (again.finished, again.usage.input, again.usage.output) == ("length", reply.usage.input, 1)
        assert again.usage.cached > 0


async def test_a_schema_is_enforced_and_split_characters_are_joined(ask):
    reply = await ask(CAPITAL, schema=SKY, max_tokens=40)
    assert (json.loads(reply.text), reply.finished) == ({"sky": "雨"}, "stop")


async def test_another_providers_history_is_accepted(ask):
    call = ToolCall("call_1", "read", '{"a":', {"id": "x." * 450})
    said = Message("assistant", calls=(call,), model="gemini/x", opaque={"thinking_blocks": [{"type": "thinking"}]})
    tools = [ToolSpec("read", "Read.", {"type": "object", "properties": {}})]
    assert (await ask(CAPITAL, said, Message("tool", call_id="call_1"), CAPITAL, tools=tools, max_tokens=2)).text


async def test_a_prompt_beyond_the_window(ask):
    with pytest.raises(ModelError) as caught:
        await ask(Message("user", "word " * 1000))
    assert caught.value.fault == "window"
