"""`gearshift doctor`."""

import asyncio
import json
import sys

import pytest
from tests.provider import Answer, Call, Failure, Provider, Tokens
from typer.testing import CliRunner

from gearshift import Model
from gearshift.models.pool import ModelPool
from gearshift.testing import ScriptedBackend, Turn
from gearshift_adapters.cli.app import build
from gearshift_adapters.models.checkup import check_up


async def test_a_working_model_and_a_refused_key(monkeypatch):
    monkeypatch.setenv("GEARSHIFT_API_KEY", "hunter2")
    replies = Answer("The sea is wide.", gap=0.01), Answer(calls=[Call("weather", {"city": "Oslo"})])
    async with Provider(*replies, Failure(401, "\x1b[2Jnot hunter2")) as provider:
        command = f"-m gearshift_adapters.cli doctor --base-url {provider.url}/v1 --fast small --standard large"
        process = await asyncio.create_subprocess_exec(sys.executable, *command.split(), stdout=asyncio.subprocess.PIPE)
        out = (await process.communicate())[0].decode()
    _, small, large, _, problem = (line.split() for line in out.splitlines())
    assert (small[:3], small[-1]) == (["fast", "openai/small", "accepted"], "yes")
    assert large == ["standard,", "planner", "openai/large", "refused", "-", "-", "-"]
    assert "GEARSHIFT_API_KEY" in problem and "hunter2" not in out and "\x1b" not in out
    assert process.returncode == 1


def test_a_missing_key_is_named():
    ended = CliRunner().invoke(build(), ["doctor", "--preset", "groq", "--json"])
    models = json.loads(ended.stdout)["models"]
    assert [(model["key"], "GROQ_API_KEY" in model["problem"]) for model in models] == [("missing", True)] * 2
    assert ended.exit_code == 1


@pytest.mark.looptime
async def test_speeds_are_measured_and_a_stall_is_given_up_on():
    quick = ScriptedBackend(Turn("sea " * 100, first_token=2, seconds=4), "It is raining.")
    stalled = ScriptedBackend(Turn("sea", first_token=999))
    checkup = await check_up(ModelPool({"fast": quick.model(), "standard": stalled.model()}, None, {}), 60)
    first, second = checkup.models
    assert (first.first_token, first.tokens_per_second) == (pytest.approx(2, abs=0.05), pytest.approx(50, rel=0.05))
    assert (first.tools, first.problem, checkup.ok) == (False, None, False)
    assert "60 s" in second.problem


async def test_a_server_that_refuses_tools_still_works():
    async with Provider(Answer("The sea.", tokens=Tokens()), Failure(400, "tools are not supported")) as provider:
        checkup = await check_up(ModelPool({"fast": Model("openai/x", base_url=f"{provider.url}/v1")}, None, {}), 60)
    assert (checkup.ok, checkup.models[0].key, checkup.models[0].tools) == (True, "none", False)
