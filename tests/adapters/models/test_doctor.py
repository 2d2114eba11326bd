"""`gearshift doctor`."""

import asyncio
import json
import sys
from dataclasses import replace

import pytest
from tests.provider import Answer, Call, Failure, Provider
from typer.testing import CliRunner

from gearshift import GearshiftError, Model
from gearshift.models.pool import ModelPool
from gearshift.testing import ScriptedBackend, Turn
from gearshift_adapters.cli.app import build
from gearshift_adapters.cli.commands.doctor import doctor
from gearshift_adapters.cli.options import ModelOptions
from gearshift_adapters.models.checkup import check_up


def able(exchange):
    """A model that does what each trial asks."""
    sent = json.dumps(exchange.body)
    if "17 " in sent:
        return "It is 17 degrees."
    if "Norway" in sent:
        return '{"city": "Oslo", "country": "Norway"}'
    if "Oslo" in sent:
        return Answer(reasoning="hm", calls=[Call("weather", {"city": "Oslo"})])
    return Answer("The sea is wide.", gap=0.01)


def trials(finding):
    return finding.tools, finding.follow_up, finding.typed_output, finding.hand_over


async def test_a_working_model_and_a_refused_key(monkeypatch, tmp_path):
    monkeypatch.setenv("GEARSHIFT_API_KEY", "hunter2")
    refusal = Failure(401, "\x1b[2Jnot hunter2")
    async with Provider(respond=lambda each: able(each) if each.model == "small" else refusal) as provider:
        command = f"-m gearshift_adapters.cli doctor --base-url {provider.url}/v1 --fast small --standard large --save"
        process = await asyncio.create_subprocess_exec(
            sys.executable, *command.split(), tmp_path / "report.json", stdout=asyncio.subprocess.PIPE
        )
        out = (await process.communicate())[0].decode()
    _, small, large, _, problem = (line.split() for line in out.splitlines())
    assert (small[:3], small[-4:]) == (["fast", "openai/small", "accepted"], ["yes", "yes", "yes", "-"])
    assert large == ["standard,", "planner", "openai/large", "refused", *"------"]
    assert "GEARSHIFT_API_KEY" in problem and "hunter2" not in out and "\x1b" not in out
    assert process.returncode == 1
    report = json.loads(saved := (tmp_path / "report.json").read_text())
    assert [call["requests"][0]["body"] for call in report["calls"]] == [each.body for each in provider.exchanges]
    assert (report["ok"], report["calls"][-1]["error"]["status"]) == (False, 401)
    assert "wide." in saved and "hunter2" not in saved


async def test_every_trial_passes_on_every_protocol_and_leaves_no_secret(link):
    async with Provider(respond=able) as provider:
        url = link.model.base_url.replace(link.provider.url, provider.url)
        model = replace(link.model, base_url=url, params={"extra_headers": {"X-Team": "team-secret"}})
        other = Model("cerebras/gpt-oss-120b", base_url=f"{provider.url}/v1")
        checkup = await check_up(ModelPool({"fast": other, "standard": model}, None, {}), 60, calls := [])
    assert [trials(finding) for finding in checkup.models] == [(True,) * 4] * 2
    assert checkup.ok and all(request["events"] for call in calls for request in call["requests"])
    assert len(calls) == 10 and model.api_key not in json.dumps(calls) and "team-secret" not in json.dumps(calls)


async def test_no_secret_is_saved_from_a_list_of_params_or_an_address_variable(monkeypatch):
    servers = [{"name": "docs", "authorization_token": "hunter2"}]
    model = Model("anthropic/claude-sonnet-5-5", api_key="key", params={"extra_body": {"mcp_servers": servers}})
    async with Provider(Failure(403, "swordfish has expired"), strict=False) as provider:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{provider.url}?token=swordfish")
        await check_up(ModelPool({"standard": model}, None, {}), 60, calls := [])
    saved = json.dumps(calls)
    assert "docs" in saved and "has expired" in saved
    assert [secret for secret in ("hunter2", "swordfish") if secret in saved] == []


async def test_a_websocket_model_is_tried_from_the_settings_file(tmp_path):
    async with Provider(respond=able) as provider:
        file = tmp_path / "config.toml"
        file.write_text(
            f"[standard]\nid = 'openai/gpt-6-luna'\nbase_url = '{provider.url}/v1'\ntransport = 'websocket'"
        )
        checkup = await check_up(ModelPool({"standard": ModelOptions(config=file).models()["standard"]}, None, {}), 60)
    assert checkup.models[0].follow_up
    assert ["previous_response_id" in each.event for each in provider.exchanges] == [False, False, True, False]


async def test_a_refused_follow_up_is_a_problem_and_the_other_trials_still_run():
    def respond(exchange):
        return Failure(400, "no such item") if exchange.model == "b" and "17 " in str(exchange.body) else able(exchange)

    async with Provider(respond=respond) as provider:
        models = [Model(f"openai/{name}", base_url=f"{provider.url}/v1") for name in "ab"]
        checkup = await check_up(ModelPool({"fast": models}, None, {}), 60)
    good, bad = checkup.models
    assert (checkup.ok, trials(good), trials(bad)) == (False, (True,) * 4, (True, False, True, False))
    assert bad.problem.startswith("Follow-up: openai/b") and "Hand-over from openai/a: " in bad.problem


def test_a_file_that_cannot_be_written_is_named_before_any_call(tmp_path):
    with pytest.raises(GearshiftError, match=r"Cannot write .*absent"):
        doctor(ModelOptions(preset="groq"), save=tmp_path / "absent" / "report.json")


def test_a_missing_key_is_named():
    ended = CliRunner().invoke(build(), ["doctor", "--preset", "groq", "--json"])
    models = json.loads(ended.stdout)["models"]
    assert [(model["key"], "GROQ_API_KEY" in model["problem"]) for model in models] == [("missing", True)] * 2
    assert ended.exit_code == 1


@pytest.mark.looptime
async def test_speeds_are_measured_and_a_stall_is_given_up_on():
    quick = ScriptedBackend(Turn("sea " * 100, first_token=2, seconds=4), "It is raining.", "Oslo.")
    stalled = ScriptedBackend(Turn("sea", first_token=999))
    checkup = await check_up(ModelPool({"fast": quick.model(), "standard": stalled.model()}, None, {}), 60)
    first, second = checkup.models
    assert (first.first_token, first.tokens_per_second) == (pytest.approx(2, abs=0.05), pytest.approx(50, rel=0.05))
    assert (trials(first), first.problem, checkup.ok) == ((False, None, False, None), None, False)
    assert "60 s" in second.problem


async def test_a_server_that_refuses_tools_still_works():
    async with Provider("The sea.", Failure(400, "tools are not supported"), respond=able) as provider:
        checkup = await check_up(ModelPool({"fast": Model("openai/x", base_url=f"{provider.url}/v1")}, None, {}), 60)
    assert (checkup.ok, checkup.models[0].key, checkup.models[0].tools) == (True, "none", False)
