"""The server's guards and limits, what it reports, and the command that runs it."""

import asyncio
import gzip
import io
import json
import signal
import sys
from contextlib import asynccontextmanager

import openai
import pytest
from tests.adapters.server.helpers import ASK, WEATHER, at, metrics, reply, served, with_results
from tests.provider import Answer, Call, Failure
from tests.support import agent_of
from typer.testing import CliRunner

from gearshift import Budget, ConfigError, testing
from gearshift_adapters.cli.app import build
from gearshift_adapters.server import Server


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


async def test_a_key_guards_all_but_health(serve, http):
    client = await serve(agent_of(served("Dry.")), key="right")

    for wrong in ("wrong", "righ", "right2"):
        with pytest.raises(openai.AuthenticationError, check=lambda error: error.code == "invalid_api_key"):
            await reply(client.with_options(api_key=wrong), False)
    assert (await reply(client, False)).choices[0].message.content == "Dry."
    paths = {"/health": 200, "/metrics": 401, "/v1/models": 401}
    assert {path: (await http.get(at(client, path))).status for path in paths} == paths


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "localhost.example"])
async def test_any_address_but_loopback_needs_a_key(host, monkeypatch):
    monkeypatch.setattr("aiohttp.web.TCPSite", None)  # so that nothing is bound even if the guard fails
    monkeypatch.setenv("GEARSHIFT_SERVER_KEY", "")

    with pytest.raises(ConfigError, match="GEARSHIFT_SERVER_KEY"):
        await Server(agent_of(served())).listen(host).__aenter__()
    ended = CliRunner().invoke(build(), ["serve", "--host", host, "--standard", "openai/none"])
    assert (ended.exit_code, "GEARSHIFT_SERVER_KEY" in ended.stderr) == (2, True)


@pytest.mark.parametrize(
    ("options", "statuses"),
    [
        ({}, [403, 403, 403, 403, 403, 200, 200]),
        ({"key": "k"}, [403, 403, 403, 200, 403, 200, 200]),
        (
            {"allow_origins": ["https://App.example/"], "allow_hosts": ["box.example"]},
            [200, 403, 403, 200, 403, 200, 200],
        ),
    ],
)
async def test_web_pages_are_refused_unless_allowed(serve, http, options, statuses):
    client = await serve(agent_of(served(then="Dry.")), **options)
    cases = [
        *({"Origin": each} for each in ("https://app.example", "null", "http://localhost:3000")),
        {"Host": "box.example:8000"},
        {"Host": "box.example", "Origin": "http://box.example"},
        *({"Host": each} for each in ("localhost:8000", "[::1]:8000")),
    ]

    url, key = at(client, "chat/completions"), {"Authorization": "Bearer k"}
    assert [(await http.post(url, json=ASK, headers=each | key)).status for each in cases] == statuses


async def test_an_allowed_page_passes_its_preflight_and_can_read_a_stream(serve, http):
    origin = {"Origin": "https://app.example"}
    client = await serve(agent_of(served(testing.Turn("A b", seconds=0.05))), key="k", allow_origins=origin.values())
    url = at(client, "chat/completions")

    preflight = await http.options(url, headers=origin | {"Access-Control-Request-Headers": "authorization"})
    stream = await http.post(url, json=ASK | {"stream": True}, headers=origin | {"Authorization": "Bearer k"})

    assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (204, "authorization")
    assert {each.headers["Access-Control-Allow-Origin"] for each in (preflight, stream)} == {origin["Origin"]}
    assert "[DONE]" in await stream.text()


async def test_bad_bodies_and_addresses(serve, http, caplog):
    async def endless():
        for _ in range(100):
            yield b" " * 1_000

    client, packed = await serve(agent_of(served(then="Dry.")), max_body=10_000), {"Content-Encoding": "gzip"}
    url, good = at(client, "chat/completions"), json.dumps(ASK).encode()
    cases = [
        (413, {"data": io.BytesIO(b" " * 2**22)}),
        (413, {"data": endless()}),
        (413, {"data": gzip.compress(b" " * 2**22), "headers": packed}),
        (400, {"data": b"Weather in Oslo?", "headers": packed}),
        *((400, {"data": each}) for each in (b"", b"{", b"[]", b"\xff", b"[" * 9_000, b'{"model": NaN}')),
    ]

    for status, case in cases:
        response = await http.post(url, **case)
        assert (response.status, (await response.json())["error"]["type"]) == (status, "invalid_request_error")
    assert (await http.post(url, data=b"\xef\xbb\xbf" + good, expect100=True)).status == 200
    assert [(await http.get(each)).status for each in (url, at(client, "embeddings"))] == [405, 404]
    assert "Oslo" not in caplog.text


async def test_a_request_past_the_limit_is_turned_away_until_there_is_room(serve):
    answer = asyncio.get_running_loop().create_future()
    model = served(then=lambda _: answer)
    client = await serve(agent_of(model), max_requests=2)
    waiting = asyncio.gather(reply(client, False), reply(client, True))
    await until(lambda: len(model.requests) >= 2)

    with pytest.raises(openai.RateLimitError) as raised:
        await reply(client, False)
    answer.set_result("Dry.")
    await waiting

    assert raised.value.response.headers["Retry-After"] == "1"
    assert (await reply(client, False)).choices[0].message.content == "Dry."


async def test_a_bug_is_a_500_that_quotes_nothing(serve, caplog):
    def policy(context):
        raise KeyError(context.task)

    with pytest.raises(openai.InternalServerError) as raised:
        await reply(await serve(agent_of(served(), policy=policy)), True)

    assert "in policy" in caplog.text
    assert "Oslo" not in caplog.text + raised.value.response.text


async def test_a_cap_that_cannot_be_kept_or_a_port_in_use_stops_the_start(serve):
    with pytest.raises(ConfigError, match="needs the price"):
        await serve(agent_of(served()), budget=Budget(usd=1))
    with pytest.raises(ConfigError, match="Cannot listen"):
        await Server(agent_of(served())).listen(port=(await serve()).base_url.port).__aenter__()


async def test_feedback_reaches_the_policy_of_any_server_of_the_state_folder(serve, http, tmp_path):
    class Listening:
        def route(self, context):
            return "standard"

        def observe(self, outcome):
            heard.append(outcome.correct)

    heard = []
    one, other = [await serve(agent_of(served(then="Dry."), policy=Listening(), state=tmp_path)) for _ in range(2)]
    run_id = (await reply(one, False)).id

    told = await http.post(at(other, "feedback"), json={"run_id": run_id, "correct": False})
    muddled = await http.post(at(one, "feedback"), json={"run_id": run_id, "correct": "no"})
    unknown = await http.post(at(await serve(), "feedback"), json={"run_id": run_id, "correct": True})

    assert (told.status, muddled.status, unknown.status, heard) == (200, 400, 404, [None, False])


async def test_metrics(serve, provider, http):
    provider.play(Answer(calls=[Call("weather", {"city": "Oslo"})]), "Dry.")
    client = await serve()
    first = await reply(client, False, tools=[WEATHER])
    await asyncio.sleep(0.05)
    await reply(client, True, tools=[WEATHER], messages=with_results(ASK["messages"], first))
    await http.get(at(client, "/nowhere"))

    counts = await metrics(http, client)

    assert [counts["gearshift_requests_total", each] for each in ("tool_calls", "stop", "unknown_url")] == [1, 1, 1]
    assert counts["gearshift_turn_seconds_count", "standard"] == 2
    assert counts["gearshift_tokens_total", "input", "openai/large"] == 40
    assert counts["gearshift_usd_total", "openai/large"] == pytest.approx(0.0007)
    assert counts["gearshift_client_tool_seconds_total",] >= 0.05


async def test_a_stream_that_outlasts_the_grace_is_told_so():
    agent = agent_of(served(testing.Turn("First second", seconds=600)))
    async with Server(agent).listen(grace=0.01) as url:
        client = openai.AsyncOpenAI(base_url=url, api_key="unused")
        stream = await client.chat.completions.create(**ASK, stream=True)

    async with client:
        with pytest.raises(openai.APIError, match="shutting down"):
            _ = [chunk async for chunk in stream]


@asynccontextmanager
async def command(*options):
    """`gearshift serve` in a process of its own, and the official client of it."""
    arguments = sys.executable, "-m", "gearshift_adapters.cli", "serve", "--port", "0", *options
    process = await asyncio.create_subprocess_exec(*arguments, stderr=asyncio.subprocess.PIPE)
    try:
        await process.stderr.readuntil(b"Serving ")
        url = (await process.stderr.readline()).decode().strip()
        async with openai.AsyncOpenAI(base_url=url, api_key="right", max_retries=0) as client:
            yield process, client
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


async def test_the_command_obeys_its_options_and_its_settings_file(provider, tmp_path):
    busy = Failure(503, headers={"retry-after-ms": "1"})
    provider.play(busy, busy, busy, "Dry.", Answer("Late.", first_token=600))
    model = f'id = "openai/large", base_url = "{provider.url}/v1", price = [10, 30]'
    settings = tmp_path / "agent.toml"
    settings.write_text(f'instructions = "Be brief."\nstandard = {{ {model} }}\n[limits]\ndrafts = 2\n')
    options = "--config", settings, "--state", tmp_path, "--seconds", "0.3", "--usd", "0.003", "--key", "right"
    page = "https://app.example"

    async with command(*options, "--alias", "gpt-4o", "--allow-origin", page, "--max-body-mb", "1") as (_, client):
        await reply(client, False, model="gpt-4o", extra_headers={"Origin": page, "x-gearshift-seconds": "30"})
        sent = provider.last.body
        for status, asker, fields in [(401, "wrong", {}), (413, "right", {"user": "x" * 2**20}), (504, "right", {})]:
            with pytest.raises(openai.APIStatusError) as raised:
                await reply(client.with_options(api_key=asker), False, **fields)
            assert raised.value.status_code == status

    assert sent["messages"][0]["content"] == "Be brief."
    assert sent["max_tokens"] * 30e-6 <= 0.003


async def test_the_command_serves_until_sigterm_and_its_runs_can_be_reported(provider, tmp_path):
    provider.play(Answer(calls=[Call("weather", {"city": "Oslo"})]), Answer("It is dry in Oslo.", gap=0.1))
    options = "--base-url", f"{provider.url}/v1", "--standard", "large", "--state", tmp_path, "--first-token", "30"
    async with command(*options) as (process, client):
        messages = with_results(ASK["messages"], await reply(client, True, tools=[WEATHER]))
        await asyncio.sleep(0.2)
        last = asyncio.create_task(reply(client, True, tools=[WEATHER], messages=messages))
        await until(lambda: len(provider.exchanges) >= 2)
        process.send_signal(signal.SIGTERM)

        assert (await last).choices[0].message.content == "It is dry in Oslo."
        assert (await process.stderr.read(), await process.wait()) == (b"", 0)

    report = CliRunner().invoke(build(), ["report", "--last", "5", "--state", str(tmp_path)]).stdout
    assert ("2 runs" in report, "weather" in report) == (True, True)
    assert not any(b"Oslo" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
