"""Messages and Responses on the direct backend, beside litellm and the official SDKs."""

import json
import random
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise

import pytest
from aiohttp import web
from pydantic import BaseModel
from tests.provider import Answer, Call, Failure, Provider, Raw, Tokens, anthropic_messages, openai_responses, sdk_types
from tests.support import nap

from gearshift import ConfigError, Image, Message, Model, ModelError, Orchestrator, Pause, Result, tool
from gearshift.backend import ModelSettings, Reply, ToolSpec
from gearshift_adapters.models.litellm import LitellmBackend

READ = ToolSpec("read", "Read a file.", {"type": "object", "properties": {"p": {"type": "string"}}})
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
NAP = Call("nap", {"seconds": 0})
DIALECTS = {"direct-anthropic": anthropic_messages, "direct-responses": openai_responses}
both = pytest.mark.parametrize("link", DIALECTS, indirect=True)
claude = pytest.mark.parametrize("link", ["direct-anthropic"], indirect=True)
openai = pytest.mark.parametrize("link", ["direct-responses"], indirect=True)


@pytest.mark.parametrize("link", [*DIALECTS, "direct-websocket"], indirect=True)
async def test_requests_are_of_the_official_sdks_types(link):
    task = ["What is it?", Image.from_bytes(b"\x89PNG\r\n\x1a\n0123456789"), Image("https://example.invalid/a.png")]
    model = replace(link.model, params={"reasoning_effort": "low", "user": "u1"}, lane="priority")
    link.provider.play(Answer("Wait.", reasoning="hm", calls=[NAP, NAP]), Answer("[1]", commentary="So:"))
    async with Orchestrator(standard=model, tools=[nap], instructions="Be brief.") as agent:
        history = (await agent.run(task, output=list[int], plan=False)).messages
    settings = ModelSettings(
        temperature=0, seed=1, stop=["END", "\n"], verbosity="low", tool_choice=READ, parallel_tool_calls=False
    )
    await link.ask("ok", messages=[*history, Message("system", "In French."), Message("user", "More.")], schema=CITY)
    await link.ask("ok", tools=[READ], settings=settings, max_tokens=9)
    protocol = link.name.removeprefix("direct-").replace("anthropic", "messages")
    sent = [exchange.event or exchange.body for exchange in link.provider.exchanges]
    assert [sdk_types.complaint(protocol, body) for body in sent] == [None] * 4
    assert sdk_types.complaint(protocol, {**sent[0], "reasoning_effort": "low"})


@pytest.mark.parametrize(
    ("model_id", "params"),
    [
        ("anthropic/claude-haiku-5-5", {"reasoning_effort": "minimal", "max_completion_tokens": 700, "stop": "END"}),
        ("anthropic/claude-haiku-5-5", {"reasoning_effort": "none", "tool_choice": "required", "user": "u1"}),
        ("anthropic/claude-sonnet-5-5", {"reasoning_effort": "none", "parallel_tool_calls": False}),
        ("anthropic/claude-opus-5-5", {"speed": "fast", "output_config": {"effort": "max"}}),
        ("anthropic/claude-opus-4-6", {"reasoning_effort": "high"}),
        ("anthropic/claude-haiku-4-5", {"reasoning_effort": "medium"}),
        ("anthropic/claude-haiku-4-5", {"temperature": 0.2, "stop": ["A", "B"], "extra_body": {"top_k": 5}}),
        ("anthropic/claude-haiku-4-5", {"top_p": 0.9, "top_k": 5}),
        ("openai/responses/gpt-6-luna", {"reasoning_effort": "low", "verbosity": "low", "max_tokens": 700}),
        ("openai/responses/gpt-6-luna", {"reasoning_effort": {"effort": "high", "summary": "auto"}, "user": "u1"}),
        ("openai/responses/gpt-4o", {"temperature": 0.2, "tool_choice": "required", "service_tier": "priority"}),
    ],
)
@openai
async def test_params_mean_what_they_do_to_litellm(link, model_id, params):
    link = link.using(id=model_id, params=params, base_url=link.provider.url + "/v1" * ("openai" in model_id))
    await link.ask("ok", tools=[READ])
    await replace(link, backend=(other := LitellmBackend())).ask("ok", tools=[READ])
    await other.aclose()
    ours, theirs = (
        {name: value for name, value in exchange.body.items() if name not in ("input", "tools", "store")}
        for exchange in link.provider.exchanges
    )
    assert ours == theirs


@pytest.mark.parametrize(
    ("link", "model_id", "sent"),
    [
        ("direct-anthropic", "anthropic/claude-opus-5-5", {"tool_choice": {"type": "auto"}}),
        ("direct-anthropic", "anthropic/claude-haiku-4-5", {"temperature": 0, "tool_choice": {"type": "any"}}),
        ("direct-responses", "openai/gpt-6-luna", {"tool_choice": "required"}),
        ("direct-responses", "openai/responses/gpt-4o", {"temperature": 0, "tool_choice": "required"}),
    ],
    indirect=["link"],
)
async def test_a_calls_settings_are_sent_to_the_models_that_take_them(link, model_id, sent):
    settings = ModelSettings(temperature=0, seed=1, presence_penalty=1, tool_choice="required")
    await link.using(id=model_id).ask("ok", tools=[READ], settings=settings)
    assert {name: value for name, value in link.provider.last.body.items() if name in settings.as_params()} == sent


class City(BaseModel):
    city: str


@pytest.mark.parametrize(
    ("model_id", "params"),
    [
        ("anthropic/claude-sonnet-5-5", {"thinking": {"type": "disabled"}}),
        ("anthropic/claude-opus-5-5", {"thinking": {"type": "disabled"}}),
        ("anthropic/claude-sonnet-5-5", {"user": "ada@example.com"}),
        ("anthropic/claude-sonnet-5-5", dict.fromkeys(["temperature", "speed", "thinking", "output_config"])),
        ("openai/gpt-5", {"max_tokens": 100}),
        ("openai/gpt-5", {"reasoning_effort": {"effort": "low", "summary": "auto"}}),
        ("openai/gpt-5.4", {"reasoning_effort": "high"}),
        ("openai/gpt-5.6-sol", {}),
        ("openai/gpt-6.2-sol", {"temperature": None}),
        ("openai/gpt-6.2-sol", {"response_format": City}),
    ],
)
async def test_params_that_litellm_put_right_are_not_refused(model_id, params, monkeypatch):
    async with Provider("ok") as provider:
        for name, path in (("ANTHROPIC", ""), ("OPENAI", "/v1")):
            monkeypatch.setenv(f"{name}_BASE_URL", provider.url + path)
            monkeypatch.setenv(f"{name}_API_KEY", "key")
        async with Orchestrator(standard=Model(model_id, params=params), tools=[nap]) as agent:
            assert (await agent.run("hi", plan=False)).output == "ok"


@claude
async def test_a_reply_that_failed_its_schema_is_discarded_with_its_calls(link):
    paid = []

    async def pay(bill: int) -> str:
        """Pay a bill."""
        paid.append(bill)
        return "paid"

    call = {"type": "tool_use", "id": "toolu_1", "name": "pay", "input": {"bill": 1}}
    events = [
        {"type": "content_block_start", "index": 0, "content_block": call},
        {"type": "message_delta", "delta": {"stop_reason": "schema_enforcement_failed"}},
        {"type": "message_stop"},
    ]
    link.provider.play(Raw(events), "ok")
    async with Orchestrator(standard=link.model, tools=[pay]) as agent:
        assert ((await agent.run("Pay.", plan=False)).output, paid) == ("ok", [])


@openai
@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("bio_policy", "refused"),
        ("misalignment_policy_violation", "refused"),
        ("image_content_policy_violation", "refused"),
        ("image_too_large", "bad_request"),
        ("failed_to_download_image", "bad_request"),
        ("data_residency_mismatch", "bad_request"),
        ("server_error", "server"),
    ],
)
async def test_a_failed_response_is_tried_again_only_if_that_can_help(link, code, fault):
    with pytest.raises(ModelError) as caught:
        await link.ask(Raw([{"type": "response.failed", "response": {"error": {"code": code, "message": "No."}}}]))
    assert caught.value.fault == fault


@claude
async def test_a_param_that_cannot_be_translated_is_never_dropped(link):
    with pytest.raises(ConfigError, match="translate the params seed"):
        await link.using(id="openai/responses/gpt-6-luna", params={"seed": 1}).ask()


@openai
async def test_only_a_response_with_reasoning_under_one_key_is_stored(link):
    await link.ask("ok")
    await link.using(params={"reasoning_effort": "none"}).ask("ok")
    await link.using(api_key=lambda _: "key").ask("ok", api_key="key")
    assert [exchange.body.get("store") for exchange in link.provider.exchanges] == [None, False, False]


@both
async def test_a_saved_history_goes_from_litellm_to_the_direct_backend_and_back(link):
    params = (
        {"thinking": {"type": "adaptive"}} if "anthropic" in link.name else {}
    )  # so that a changed prefix is refused
    history = []
    for turn, backend in enumerate(["litellm", "direct", "litellm", "direct"]):
        link.provider.play(Answer("Wait.", reasoning=f"thought {turn}", calls=[NAP]), "Done.")
        async with Orchestrator(standard=replace(link.model, backend=backend, params=params), tools=[nap]) as agent:
            result = await agent.run("Rest.", history=history, plan=False)
        history = Result.model_validate_json(result.model_dump_json()).messages
        assert all(f"thought {n}" in json.dumps(link.provider.last.body) for n in range(turn + 1))
    assert len(link.provider.exchanges) == 8


@both
async def test_a_journalled_run_goes_from_litellm_to_the_direct_backend_and_back(link, tmp_path):
    paid = []

    @tool(approval=True)
    async def pay(bill: int) -> str:
        """Pay a bill."""
        paid.append(bill)
        return "paid"

    params = {"thinking": {"type": "adaptive"}} if "anthropic" in link.name else {}
    link.provider.play(*(Answer(reasoning=f"thought {n}", calls=[Call("pay", {"bill": n})]) for n in range(3)), "Done.")
    result = None
    for backend in ("litellm", "direct", "litellm", "direct"):
        model = replace(link.model, backend=backend, params=params)
        async with Orchestrator(standard=model, tools=[pay], approve=lambda _: Pause(), state=tmp_path) as agent:
            if result:
                result = await agent.resume("bills", approvals={result.pending[0].call_id: True})
            else:
                result = await agent.run("Pay.", run_id="bills", plan=False)
    assert (result.output, paid, len(link.provider.exchanges)) == ("Done.", [0, 1, 2], 4)
    assert all(f"thought {n}" in json.dumps(link.provider.last.body) for n in range(3))


def reading(reply):
    calls = [(call.provider_id, call.name, call.arguments()) for call in reply.calls]
    return reply.text, calls, reply.finished, reply.usage, reply.opaque


@both
async def test_a_stream_reads_the_same_wherever_it_is_split(link):
    calls = [Call("read", {"p": 'é"}\n\n'}), Call("now", ""), Call("read", {"p": "🌧"})]
    answer = Answer(["Tromsø", " 雨", "\n\ndata: x"], reasoning="hm, å", calls=calls, tokens=Tokens(99, 7, 50))
    whole = reading(await link.ask(answer))
    frames = b"".join(block for part in DIALECTS[link.name].frames(answer, link.provider.last) for block in part)
    lines = (
        json.dumps(json.loads(line[6:]), ensure_ascii=False) if line[:5] == b"data:" else line
        for line in frames.split(b"\n")
    )
    lines = [line if isinstance(line, bytes) else b"data: " + line.encode() for line in lines]
    chance = random.Random(18)
    for ending, count in [(b"\n", None), *((chance.choice([b"\n", b"\r\n", b"\r"]), n) for n in range(1, 60, 2))]:
        stream = ending.join(lines)
        cuts = sorted(chance.sample(range(len(stream)), count)) if count else range(1, len(stream))
        assert reading(await link.ask(Raw([stream[a:b] for a, b in pairwise([0, *cuts, None])]))) == whole


@both
async def test_a_stream_that_ends_at_any_event_but_its_last_is_not_a_reply(link):
    answer = Answer("It is 12", reasoning="hm", calls=[Call("read", {"p": "a"})])
    await link.ask(answer)
    opening, deltas, _ = DIALECTS[link.name].frames(answer, link.provider.last)
    for count in range(len(deltas) + 1):
        with pytest.raises(ModelError, match="cut off"):
            await link.ask(Raw([*opening, *deltas[:count], "[DONE]"]))


@both
async def test_each_call_is_announced_before_the_reply_ends(link):
    announced = []
    answer = Answer(calls=[Call("now", ""), Call("read", {"p": "a"})], fault="cut", after=99)
    with pytest.raises(ModelError):
        await link.ask(answer, reply=Reply(on_call=announced.append))
    assert [(call.name, call.arguments()) for call in announced] == [("now", {}), ("read", {"p": "a"})]


@claude
async def test_claudes_blocks_go_back_in_the_order_in_which_they_came(link):
    blocks = [
        {"type": "redacted_thinking", "data": "a"},
        {"type": "text", "text": "First."},
        {"type": "tool_use", "id": "toolu_1", "name": "nap", "input": {"seconds": 0}},
        {"type": "redacted_thinking", "data": "b"},
        {"type": "text", "text": " Then."},
        {"type": "tool_use", "id": "toolu_2", "name": "nap", "input": {"seconds": 0.001}},
    ]
    whole = json.dumps({"type": "message", "content": blocks, "stop_reason": "tool_use"}).encode()
    link.provider.play(Raw([whole], "application/json"), "Done.")
    async with Orchestrator(standard=link.model, tools=[nap]) as agent:
        await agent.run("Rest.", plan=False)
    assert link.provider.last.body["messages"][1]["content"] == blocks


@openai
async def test_a_response_that_is_not_streamed_and_a_refusal(link):
    def whole(*parts):
        output = [{"type": "message", "content": [part]} for part in parts]
        return Raw([json.dumps({"status": "completed", "output": output}).encode()], "application/json")

    reply = await link.ask(whole({"type": "output_text", "text": "One."}, {"type": "output_text", "text": "Two."}))
    assert (reply.text, reply.finished) == ("One.\n\nTwo.", "stop")
    reply = await link.ask(whole({"type": "refusal", "refusal": "Not that."}))
    assert (reply.text, reply.finished, reply.refusal) == ("", "refused", "Not that.")


@both
@pytest.mark.parametrize("event", [[1], {"type": "content_block_delta"}, {"type": "response.output_text.delta"}])
async def test_a_malformed_event_is_a_failure(link, event):
    with pytest.raises(ModelError) as caught:
        await link.ask(Raw([event]))
    assert caught.value.fault == "incomplete"


@pytest.mark.parametrize(
    ("preset", "variables", "headers"),
    [
        ("anthropic", {"ANTHROPIC_BASE_URL": "{}", "ANTHROPIC_API_KEY": "key"}, {"x-api-key": "key"}),
        (
            "anthropic",
            {"ANTHROPIC_API_BASE": "{}/v1/messages", "ANTHROPIC_API_KEY": "sk-ant-oat01"},
            {"authorization": "Bearer sk-ant-oat01", "x-api-key": None},
        ),
        (
            "openai",
            {"OPENAI_API_BASE": "{}/v1", "OPENAI_API_KEY": "key", "OPENAI_ORGANIZATION": "org"},
            {"authorization": "Bearer key", "openai-organization": "org"},
        ),
    ],
)
async def test_the_variables_that_litellm_read_still_hold(preset, variables, headers, monkeypatch):
    async with Provider("ok") as provider:
        for name, value in variables.items():
            monkeypatch.setenv(name, value.format(provider.url))
        async with Orchestrator(preset=preset) as agent:
            assert (await agent.run("hi", route="standard", plan=False)).output == "ok"
    assert provider.last.dialect == {"openai": "responses"}.get(preset, preset)
    assert {name: provider.last.headers.get(name) for name in headers} == headers


NOT_FOUND = Failure(404, body=web.HTTPNotFound().text)


@pytest.mark.parametrize(
    ("model_id", "backend", "refusal"),
    [
        ("openai/gpt-6-luna", "auto", NOT_FOUND),
        ("anthropic/claude-x", "direct", NOT_FOUND),
        ("anthropic/claude-x", "direct", Failure(401, "No bearer token")),
    ],
)
async def test_a_gateway_that_has_only_the_chat_protocol_still_serves(model_id, backend, refusal):
    chunk = {"choices": [{"delta": {"content": "ok"}, "finish_reason": "stop"}]}
    async with (
        Provider(refusal, Raw([chunk]), "again", strict=False) as provider,
        Orchestrator(standard=Model(model_id, base_url=f"{provider.url}/v1", backend=backend)) as agent,
    ):
        assert [(await agent.run("hi", plan=False)).output for _ in range(2)] == ["ok", "again"]
    assert [exchange.dialect == "chat" for exchange in provider.exchanges] == [False, True, True]


async def test_a_404_about_the_model_is_not_tried_again_as_chat():
    async with (
        Provider(Failure(404, "Check the model's spelling"), "ok", strict=False) as provider,
        Orchestrator(standard=Model("openai/gpt-6-luna", base_url=f"{provider.url}/v1")) as agent,
    ):
        with pytest.raises(ModelError, match="spelling"):
            await agent.run("hi", plan=False)
    assert [exchange.dialect for exchange in provider.exchanges] == ["responses"]


@claude
async def test_a_refused_key_is_reported_as_that_where_there_is_no_chat_protocol(link):
    with pytest.raises(ModelError, match="invalid x-api-key"):
        await link.using(backend="direct").ask(Failure(401, "invalid x-api-key"), NOT_FOUND)


PRESETS_ALONE = """
import asyncio, os, sys
from gearshift import Orchestrator
from tests.provider import Provider

async def main():
    async with Provider("ok", "ok") as provider:
        os.environ.update(ANTHROPIC_API_BASE=provider.url, OPENAI_BASE_URL=provider.url + "/v1")
        os.environ.update(ANTHROPIC_API_KEY="key", OPENAI_API_KEY="key")
        for preset in ("anthropic", "openai"):
            async with Orchestrator(preset=preset) as agent:
                print((await agent.run("hi", route="standard", plan=False)).output)

asyncio.run(main())
print(sys.modules.keys() & {"litellm", "openai", "anthropic"})
"""


def test_the_presets_import_neither_litellm_nor_an_sdk(pytestconfig):
    command = [sys.executable, "-W", "always::ResourceWarning", "-c", PRESETS_ALONE]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("ok\nok\nset()\n", "")
