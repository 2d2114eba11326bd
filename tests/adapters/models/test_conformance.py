"""What every backend must do, in every dialect it speaks."""

import asyncio
import json
import socket
import traceback

import anyio
import pytest
from tests.provider import Answer, Call, Failure, Hangup, Provider, Raw, Tokens

from gearshift.backend import Reply, ToolSpec, Usage
from gearshift.errors import ModelError
from gearshift.types.messages import Image, Message, ToolCall

READ = ToolSpec("read", "Read a file.", {"type": "object", "properties": {"p": {"type": "string"}}, "required": ["p"]})
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def only(*names):
    return pytest.mark.parametrize("link", names, indirect=True)


OWN = ("direct-anthropic", "direct-responses", "direct-websocket")


def calls_of(reply):
    return [(call.name, call.arguments()) for call in reply.calls]


def history_after(reply, model):
    """The history that the core keeps of a reply with calls."""
    calls = [
        ToolCall(f"call_{n}", call.name, json.dumps(call.arguments()), {**call.opaque, "id": call.provider_id})
        for n, call in enumerate(reply.calls)
    ]
    opaque = json.loads(json.dumps(reply.opaque))
    said = Message("assistant", reply.text, calls=tuple(calls), model=model, opaque=opaque)
    return [Message("user", "hi"), said, *(Message("tool", "done", call_id=call.id) for call in calls)]


async def test_text_streams_in_pieces_with_the_providers_usage(link):
    pieces = []
    answer = Answer(["Tromsø", " \u2028雨", " 🌧\n\ndata: x"], tokens=Tokens(1000, 5, cached=900))
    reply = await link.ask(answer, system="Be brief.", reply=Reply(on_text=pieces.append))
    assert pieces == answer.text
    assert (reply.finished, reply.usage) == ("stop", Usage(input=1000, output=5, cached=900))
    assert link.provider.last.key == link.model.api_key
    assert "Be brief." in json.dumps(link.provider.last.body)


@only(
    "direct-chat", "litellm-chat", *OWN
)  # on its Responses bridge, litellm estimates missing usage and leaves no sign
async def test_usage_is_not_invented(link):
    assert (await link.ask(Answer("a b c", tokens=None))).usage is None


async def test_parallel_calls_are_announced_and_replayed_under_their_own_ids(link):
    announced = []
    answer = Answer(calls=[Call("read", {"p": 'a}{"\\'}, id="theirs_a"), Call("read", {"p": "b"}), Call("now", "")])
    reply = await link.ask(answer, tools=[READ], reply=Reply(on_call=announced.append))
    assert calls_of(reply) == [("read", {"p": 'a}{"\\'}), ("read", {"p": "b"}), ("now", {})]
    assert announced[:2] == reply.calls[:2]
    assert (await link.ask("ok", tools=[READ], messages=history_after(reply, link.model.id))).text == "ok"
    assert json.dumps(link.provider.last.body).count('"theirs_a"') == 2


@only("direct-chat", "litellm-chat", "litellm-anthropic", "litellm-responses", *OWN)  # Gemini sends calls whole
@pytest.mark.parametrize("finish", ["length", "stop"])
async def test_cut_arguments_are_never_repaired(link, finish):
    reply = await link.ask(Answer(calls=[Call("read", '{"p":"def f(')], finish=finish), tools=[READ])
    assert calls_of(reply) == [("read", None)]


@pytest.mark.parametrize("finish", ["length", "refused"])
async def test_finish_reasons(link, finish):
    assert (await link.ask(Answer("So", finish=finish))).finished == finish


@pytest.mark.parametrize(
    "answer", [Answer("Yes", reasoning="let me see"), Answer(["<th", "ink>hm</thi", "nk>\n", "Yes"])]
)
async def test_reasoning_stays_out_of_the_answer(link, answer):
    reply = await link.ask(answer)
    assert reply.text == "Yes"
    assert reply.size > len("Yes")


@only("litellm-anthropic", "litellm-responses", *OWN)
async def test_signed_reasoning_goes_back_to_its_own_model_alone(link):
    reply = await link.ask(Answer(reasoning="a private thought", calls=[Call("read", {"p": "a"})]), tools=[READ])
    await link.ask("ok", tools=[READ], messages=history_after(reply, link.model.id))
    assert json.dumps(link.provider.last.body).count("a private thought") == 1
    await link.ask("ok", tools=[READ], messages=history_after(reply, "other/model"))
    assert "a private thought" not in json.dumps(link.provider.last.body)


@pytest.mark.parametrize("tools", [[READ], []])
async def test_another_providers_untidy_history_is_accepted(link, tools):
    opaque = {"id": "x." * 450, "provider_specific_fields": {"thought_signature": "sig"}}
    calls = (ToolCall("call_1", "read", '{"a":', opaque), ToolCall("call_2", "read", "{}", opaque))
    messages = [
        Message("user", "hi"),
        Message("assistant", "", calls=calls, model="gemini/x", opaque={"thinking_blocks": [{"type": "thinking"}]}),
        Message("tool", "bad arguments", call_id="call_1", is_error=True),
        Message("tool", "", call_id="call_2"),
        Message("assistant", " "),
        Message("notice", "Ten seconds are left."),
    ]
    assert (await link.ask("ok", messages=messages, tools=tools)).text == "ok"
    assert "Ten seconds are left." in json.dumps(link.provider.last.body)


async def test_half_a_surrogate_pair_in_a_prompt_is_sent(link):
    assert (await link.ask("ok", messages=[Message("user", "the file \udcff.txt")])).text == "ok"


async def test_images_reach_the_provider(link):
    image = Image.from_bytes(b"\x89PNG\r\n\x1a\n0123456789")
    await link.ask("ok", messages=[Message("user", "", images=(image,))])
    assert image.url.partition(",")[2] in json.dumps(link.provider.last.body)


async def test_a_schema_is_enforced_and_an_open_one_is_not_closed(link):
    reply = await link.ask('{"city": "Oslo"}', schema=CITY, tools=[] if "gemini" in link.name else [READ])
    assert (reply.text, reply.calls) == ('{"city": "Oslo"}', [])
    assert '"city"' in json.dumps(link.provider.last.body)
    await link.ask("{}", schema={"type": "object", "additionalProperties": {"type": "integer"}})
    assert '"additionalProperties": false' not in json.dumps(link.provider.last.body)


async def test_the_lower_token_limit_is_sent(link):
    for limit, sent in ((100, 100), (900, 500)):
        await link.using(params={"max_completion_tokens": 500}).ask("ok", max_tokens=limit)
        fields = link.provider.last.body.get("generationConfig", link.provider.last.body)
        assert [value for name, value in fields.items() if name.startswith("max")] == [sent]


@pytest.mark.parametrize("served", ["priority", "standard"])
async def test_the_lane_is_asked_for_and_the_served_one_reported(link, served):
    reply = await link.ask(Answer("ok", lane=served), lane="priority")
    body = link.provider.last.body
    assert "priority" in (body.get("service_tier"), body.get("serviceTier")) or body.get("speed") == "fast"
    assert reply.lane == served


@only("litellm-anthropic", "direct-anthropic")
async def test_claude_gets_cache_markers_a_token_limit_and_leave_to_drop_stale_thinking(link):
    await link.using(params={"reasoning_effort": "low"}).ask("ok", system="Be brief.")
    body = link.provider.last.body
    assert "cache_control" in body["system"][-1]
    assert "cache_control" in body["messages"][-1]["content"][-1]
    assert body["max_tokens"] == 32_000
    assert body["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}
    assert body["output_config"]["effort"] == "low"


async def test_a_refused_request_is_sent_once_and_classified(link):
    for status, message, fault in [
        (400, "no such field", "bad_request"),
        (400, "prompt is too long: 9 tokens > 8 maximum", "window"),
        (400, "Your credit balance is too low", "billing"),
        (401, "who?", "auth"),
        (402, "pay", "billing"),
        (404, "no such model", "bad_request"),
        (429, "slow down", "rate_limit"),
        (429, "insufficient_quota", "billing"),
        (500, "oops", "server"),
        (503, "oops", "server"),
        (529, "overloaded", "server"),
    ]:
        link.provider.exchanges.clear()
        with pytest.raises(ModelError, match=message) as caught:
            await link.ask(Failure(status, message, {"Retry-After": "3"}))
        error = caught.value
        assert (error.fault, error.status, error.retry_after, error.model) == (fault, status, 3, link.model.id)
        assert len(link.provider.exchanges) == 1


async def test_a_quoted_key_is_hidden(link):
    with pytest.raises(ModelError, match="api_key") as caught:
        await link.using(api_key="hunter2hunter2").ask(Failure(401, "Wrong: hunter" + "2hunter2"))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value, limit=0))


async def test_a_custom_address_gets_no_key_from_the_environment(link, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "GEMINI_API_KEY", "GOOGLE_API_KEY"):
        monkeypatch.setenv(name, "sk-from-the-environment")
    await link.using(api_key=None).ask("ok")
    assert "from-the-environment" not in str(link.provider.last.headers)


async def test_a_redirect_never_takes_the_key_elsewhere(link):
    async with Provider() as elsewhere:
        path = {"anthropic": "/v1/messages", "gemini": "/v1beta/models/x:streamGenerateContent"}
        location = elsewhere.url + path.get(link.name.partition("-")[2], "/v1/chat/completions")
        with pytest.raises(ModelError):
            await link.ask(Failure(307, headers={"Location": location}))
    assert not any(exchange.key for exchange in elsewhere.exchanges)


@only("direct-chat", "litellm-anthropic", "litellm-gemini", *OWN)
async def test_the_first_call_finds_a_connection_open(link):
    await link.backend.warm(link.model)
    opened = link.provider.peers
    await link.ask("ok")
    assert [exchange.peer for exchange in link.provider.exchanges] == list(opened)


async def test_a_stale_connection_is_replaced_once(link):
    await link.ask("first")
    assert (await link.ask(Hangup(), "ok")).text == "ok"
    await link.ask("again")
    with pytest.raises(ModelError) as caught:
        await link.ask(Hangup(), Hangup(), "unused")
    assert (caught.value.fault, len(link.provider.exchanges)) == ("connection", 6)


async def test_a_refused_connection(link):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(ModelError) as caught:
            await link.using(base_url=f"http://127.0.0.1:{unheard.getsockname()[1]}").ask()
    assert caught.value.fault == "connection"


@pytest.mark.parametrize(
    "broken", [*(Answer("The total is 12", fault=fault, after=3) for fault in ("cut", "reset", "error")), Raw([])]
)
async def test_a_broken_stream_is_a_failure_worth_retrying(link, broken):
    reply = Reply()
    await link.backend.aclose()  # an idle WebSocket that closes unanswered is taken to be stale
    with pytest.raises(ModelError) as caught:
        await link.ask(broken, "unused", reply=reply)
    assert caught.value.retryable
    assert reply.finished is None
    assert len(link.provider.exchanges) == 1


@pytest.mark.parametrize("fault", ["stall", "keepalive"])
async def test_cancelling_closes_the_socket(link, fault):
    with anyio.CancelScope() as scope:
        await link.ask(Answer("one two three", fault=fault), reply=Reply(on_text=lambda _: scope.cancel()))
    await asyncio.wait_for(link.provider.last.disconnected.wait(), 5)


async def test_an_oversized_reply_is_stopped(link):
    with pytest.raises(ModelError) as caught:
        await link.ask(Answer("one two three four", fault="keepalive", after=3), reply=Reply(limit=5))
    assert caught.value.fault == "too_long"
    await asyncio.wait_for(link.provider.last.disconnected.wait(), 5)


async def test_keepalives_are_not_progress(link):
    reply = Reply()
    with anyio.move_on_after(0.1):
        await link.ask(Answer("never", fault="keepalive", after=0), reply=reply)
    assert reply.first_at is None


async def test_closing_leaves_no_task_and_the_backend_opens_again(link):
    before = asyncio.all_tasks()
    for _ in range(2):
        assert (await link.ask("ok")).text == "ok"
        await link.backend.aclose()
    if left := asyncio.all_tasks() - before:  # the server's side of each connection ends once it sees the close
        assert not (await asyncio.wait(left, timeout=5))[1]


def delta(finish=None, **fields):
    return {"id": "c", "choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def call(name=None, arguments=None, **fields):
    return delta(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


CAT, DOG = '{"q":"cat"}', '{"q":"dog"}'
BOTH = [("find", {"q": "cat"}), ("find", {"q": "dog"})]


@only("direct-chat", "litellm-chat")
@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        pytest.param([call("read", '{"p":', id="a"), call(None, '"x"}')], [("read", {"p": "x"})], id="no index"),
        pytest.param([call("find", CAT, id="a", index=0), call("find", DOG, id="b", index=0)], BOTH, id="one index"),
        pytest.param([call("find", CAT, index=0), call("find", DOG, index=0)], BOTH, id="one index, no ids"),
        pytest.param([call("find", CAT, id="", index=0), call("find", DOG, id="", index=1)], BOTH, id="blank ids"),
        pytest.param([call("find", CAT, id="c", index=0), call("find", DOG, id="c", index=1)], BOTH, id="one id"),
        pytest.param([call("now", None, id="a", index=0)], [("now", {})], id="null arguments"),
    ],
)
async def test_odd_call_deltas(link, chunks, expected):
    assert calls_of(await link.ask(Raw([*chunks, delta("stop"), "[DONE]"]))) == expected


@only("direct-chat", "litellm-chat")
async def test_empty_chunks_comments_and_running_totals(link):
    def usage(output):
        return {"prompt_tokens": 1000, "completion_tokens": output, "prompt_tokens_details": {"cached_tokens": 900}}

    chunks = [b": ping\n\n", {"choices": []}, {"choices": [{"index": 0}]}, {**delta(content="o"), "usage": usage(1)}]
    chunks += [{**delta("stop", content="k"), "usage": usage(3)}, {**delta(), "usage": usage(5)}, "[DONE]"]
    reply = await link.ask(Raw(chunks))
    assert (reply.text, reply.usage) == ("ok", Usage(input=1000, output=5, cached=900))


@only("direct-chat", "litellm-chat")
async def test_an_error_given_as_a_string(link):
    with pytest.raises(ModelError) as caught:
        await link.ask(Raw([delta(content="Hel"), {"choices": [], "error": "it broke"}, "[DONE]"]))
    assert caught.value.fault == "server"
