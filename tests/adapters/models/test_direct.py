"""What the direct backend promises beyond the conformance suite."""

import json
import shutil
import ssl
import subprocess

import anyio
import pytest
from tests.provider import Answer, Failure, Hangup, Provider, Raw

from gearshift.backend import ToolSpec
from gearshift.errors import ConfigError, ModelError
from gearshift.models.pool import ModelPool
from gearshift.types.messages import Message

pytestmark = pytest.mark.parametrize("link", ["direct-chat"], indirect=True)
OK = {"choices": [{"delta": {"content": "ok"}, "finish_reason": "stop"}]}
NOW = "Wed, 21 Oct 2026 07:28:00 GMT"


async def test_one_connection_serves_a_conversation_and_each_request_extends_the_last(link):
    first = [Message("user", "hi"), Message("notice", "9 s left")]
    await link.ask("a", messages=first, system="Be brief.")
    await link.ask("b", messages=[*first, Message("assistant", "a"), Message("notice", "4 s left")], system="Be brief.")
    one, two = link.provider.exchanges
    assert one.peer == two.peer
    assert two.body["messages"][:3] == one.body["messages"]


@pytest.mark.parametrize(
    ("headers", "message", "wait"),
    [
        ({"Retry-After": "0.5"}, "", 0.5),
        ({"Retry-After": "3", "retry-after-ms": "250"}, "", 0.25),
        ({"Retry-After": "Wed, 21 Oct 2026 07:28:30 GMT", "Date": NOW}, "", 30),
        ({"Retry-After": NOW, "Date": "Wed, 21 Oct 2026 08:00:00 GMT"}, "", None),
        *(({"Retry-After": bad}, "", None) for bad in ("-5", "nan", "inf", "later", "")),
        ({"x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "2m59.5s"}, "", 179.5),
        ({"x-ratelimit-remaining-tokens": "7", "x-ratelimit-reset-tokens": "9"}, "", None),
        ({}, '"retryDelay": "12s"', 12),
        ({}, "Please try again in 250ms.", 0.25),
    ],
)
async def test_every_form_of_retry_after(link, headers, message, wait):
    with pytest.raises(ModelError) as caught:
        await link.ask(Failure(429, message, headers))
    assert caught.value.retry_after == wait


async def test_redirects_are_not_followed(link):
    async with Provider("ok") as elsewhere:
        with pytest.raises(ModelError, match="Redirects are not followed"):
            await link.ask(Failure(307, headers={"Location": f"{elsewhere.url}/v1/chat/completions"}))
    assert not elsewhere.exchanges


async def test_an_error_page_becomes_one_short_plain_line(link):
    with pytest.raises(ModelError) as caught:
        await link.ask(Failure(502, body="\x1b[2J<html>\n" + "x" * 1_000_000))
    assert str(caught.value).isprintable()
    assert len(str(caught.value)) < 500


@pytest.mark.parametrize("block", [b"data: {oops\n\n", [1], 7, {"choices": [7]}, {"choices": [{"delta": "x"}]}])
async def test_a_malformed_chunk_is_never_skipped(link, block):
    with pytest.raises(ModelError) as caught:
        await link.ask(Raw([block, OK]))
    assert caught.value.fault == "incomplete"


@pytest.mark.parametrize(
    "body",
    [
        json.dumps({"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]}),
        f"data: {json.dumps(OK)}\n\n",
    ],
)
async def test_a_reply_labelled_as_json(link, body):
    assert (await link.ask(Raw([body.encode()], content_type="application/json"))).text == "ok"


async def test_our_own_params_are_not_sent(link):
    params = {"starts_thinking": True, "extra_headers": {"X-Team": "blue"}, "extra_body": {"seed": 1}}
    assert (await link.using(params=params).ask("hm</think>Yes")).text == "Yes"
    assert (link.provider.last.headers["x-team"], link.provider.last.body["seed"]) == ("blue", 1)


@pytest.mark.parametrize(
    ("model_id", "tools", "enforced"),
    [("openai/qwen", False, True), ("openai/qwen", True, False), ("groq/qwen", False, False)],
)
async def test_a_schema_is_sent_only_where_it_works(link, model_id, tools, enforced):
    specs = [ToolSpec("now", "The time.", {"type": "object"})] * tools
    await link.using(id=model_id).ask("{}", schema={"type": "object"}, tools=specs)
    assert ("response_format" in link.provider.last.body) == enforced


async def test_a_providers_own_variables_give_the_address_and_key(link, monkeypatch):
    monkeypatch.setenv("CEREBRAS_API_BASE", link.model.base_url)
    monkeypatch.setenv("CEREBRAS_API_KEY", "csk-1234\n")
    await link.using(id="cerebras/gpt-oss-120b", base_url=None, api_key=None).ask("ok")
    assert (link.provider.last.key, link.provider.last.body["model"]) == ("csk-1234", "gpt-oss-120b")


async def test_the_proxy_is_used_except_for_loopback(link, monkeypatch):
    async with Provider("by proxy") as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "unrelated.invalid")
        assert (await link.using(base_url="http://models.invalid/v1").ask()).text == "by proxy"
        assert (await link.using(id="openai/near").ask("direct")).text == "direct"
    assert proxy.last.headers["host"] == "models.invalid"


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
async def test_the_certificate_variable_is_honoured(link, monkeypatch, tmp_path):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key -out cert -subj /CN=t"
    subprocess.run(
        [*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    async with Provider("ok", ssl=context) as secure:
        with pytest.raises(ModelError, match="certificate"):
            await link.using(base_url=f"{secure.url}/v1").ask()
        await link.backend.aclose()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        assert (await link.using(base_url=f"{secure.url}/v1").ask()).text == "ok"


@pytest.mark.parametrize(
    ("changes", "fix"),
    [
        ({"base_url": "http://"}, "base_url"),
        ({"api_key": "two\nlines"}, "one line"),
        ({"params": {"seed": object()}}, "JSON"),
        ({"id": "hosted_vllm/qwen", "base_url": None}, "base_url"),
    ],
)
async def test_bad_settings_are_named_at_warm_up(link, changes, fix):
    with pytest.raises(ConfigError, match=fix):
        await link.backend.warm(link.using(**changes).model)


async def test_a_new_connection_that_is_dropped_is_not_tried_again(link):
    await link.backend.aclose()
    with pytest.raises(ModelError) as caught:
        await link.ask(Hangup(), "unused")
    assert (caught.value.fault, len(link.provider.exchanges)) == ("connection", 1)


async def test_keeping_warm_reopens_a_connection_that_was_closed(link, monkeypatch):
    monkeypatch.setattr("gearshift.models.pool._REWARM_SECONDS", 0.01)
    fleet = ModelPool({"standard": link.model}, None, {})
    await fleet.warm()
    with pytest.raises(ModelError):
        await link.ask(Answer("one two", fault="reset"))
    assert not link.provider.peers
    with anyio.fail_after(5):
        while not link.provider.peers:
            with anyio.move_on_after(0.05):
                await fleet.keep_warm()
    assert len(link.provider.exchanges) == 1
