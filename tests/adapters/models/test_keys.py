"""Secrets show up nowhere, even when the provider quotes them."""

import json
import logging
import re
import traceback
from base64 import b64encode
from dataclasses import replace

import pytest
from tests.provider import Failure, Provider, Raw
from tests.support import watch

from gearshift import ConfigError, GearshiftError, Limits, Model, Orchestrator
from gearshift_adapters.models.target import ProviderTarget

SECRET = "hunter2"


async def test_no_secret_is_in_any_output(link, caplog, capfd, tmp_path):
    caplog.set_level(logging.DEBUG)
    model = replace(link.model, api_key=f"{SECRET}-key", params={"extra_headers": {"X-Team": f"Token {SECRET}-header"}})
    with_password = replace(model, api_key=None, base_url=model.base_url.replace("//", f"//me:{SECRET}%2Durl@"))
    echo = f"Refused: {SECRET}-key {SECRET}-header"
    link.provider.play(Failure(401, echo), "ok", Raw([{"error": {"code": 401, "message": echo}}]))
    link.provider.play(*[Failure(401, f"Refused: {SECRET}-url {SECRET}-header")] * 9)
    async with Orchestrator(standard=[model, with_password], state=tmp_path, limits=Limits(attempts=1)) as agent:
        result, events = await watch(agent, "hi", plan=False)
        agent.feedback(result.run_id, correct=True)
    async with Orchestrator(standard=[model, with_password], limits=Limits(attempts=1)) as agent:
        with pytest.raises(GearshiftError, match=r"\[hidden\]") as caught:
            await agent.run("hi", plan=False)
    assert link.provider.exchanges[0].key == f"{SECRET}-key"
    assert link.provider.exchanges[1].headers["authorization"] == f"Basic {b64encode(b'me:hunter2-url').decode()}"
    outputs = {
        "results": result.model_dump_json() + caught.value.result.model_dump_json(),
        "reprs": repr([result, events, agent, model, with_password, caught.value, ProviderTarget.of(with_password)]),
        "error": "".join(traceback.format_exception(caught.value, limit=0)),
        "log": caplog.text,
        "printed": "".join(capfd.readouterr()),
        "state": repr([path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]),
    }
    assert result.output == "ok" and "model.finished" in outputs["log"] and outputs["state"] != "[]"
    assert [line for text in outputs.values() for line in text.splitlines() if SECRET in line] == []


@pytest.mark.parametrize(
    "options",
    [
        {"base_url": f"http://127.0.0.1/v1?key={SECRET}-0123456789"},
        {"base_url": f"http://127.0.0.1/{SECRET}-0123456789/v1"},
        {"params": {"aws_secret_access_key": f"{SECRET}-0123456789"}},
        {"params": {"extra_body": {"credentials": {"id": f"{SECRET}-0123456789"}}}},
    ],
)
def test_a_secret_in_an_address_or_a_parameter_is_hidden(options):
    target = ProviderTarget.of(Model("hosted_vllm/qwen", **options))
    assert target.redact(f"No such key: {SECRET}-0123456789.") == "No such key: [hidden]."


@pytest.mark.parametrize("name", ["api_base", "api_key"])
async def test_params_cannot_redirect_a_key(link, name):
    with pytest.raises(ConfigError, match=f"hold {name}"):
        await link.using(params={name: link.provider.url}).ask()


async def test_after_a_failover_each_provider_has_seen_its_own_key_alone(monkeypatch):
    async with Provider(Failure(400)) as first, Provider(Failure(400)) as second, Provider("ok") as third:
        for name, provider, root in (("ANTHROPIC", first, ""), ("GROQ", second, "/v1")):
            monkeypatch.setenv(f"{name}_API_BASE", provider.url + root)
            monkeypatch.setenv(f"{name}_API_KEY", f"key-of-{name}")
        monkeypatch.setenv("OPENAI_API_KEY", "key-of-OPENAI")
        own = Model("openai/gpt-6-luna", base_url=f"{third.url}/v1")
        async with Orchestrator(standard=["anthropic/claude-opus-5-5", "groq/openai/gpt-oss-20b", own]) as agent:
            assert (await agent.run("hi", plan=False)).output == "ok"
    seen = [
        re.findall(r"key-of-\w+", json.dumps([each.last.headers, each.last.body])) for each in (first, second, third)
    ]
    assert seen == [["key-of-ANTHROPIC"], ["key-of-GROQ"], []]
