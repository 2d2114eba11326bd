"""Which backend serves a model, what is known of it, and the presets."""

import subprocess
import sys
from dataclasses import replace

import pytest
from pydantic import BaseModel
from tests.provider import Answer, Call, Provider

from gearshift import Model, Orchestrator
from gearshift.backend import Price, Usage
from gearshift.errors import ConfigError
from gearshift_adapters.models import presets
from gearshift_adapters.models.direct import DirectBackend
from gearshift_adapters.models.litellm import LitellmBackend
from gearshift_adapters.models.providers import PROVIDERS
from gearshift_adapters.models.selection import backend_name

URL = "http://127.0.0.1:1/v1"
describe = DirectBackend().describe


class Hour(BaseModel):
    hour: int


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (Model("cerebras/gpt-oss-120b"), "direct"),
        (Model("ollama_chat/qwen3:4b"), "direct"),
        (Model("openai/qwen", base_url=URL), "direct"),
        (Model("openai/qwen.gguf", base_url=URL), "direct"),
        (Model("openai/gpt-6-luna", params={"reasoning_effort": "low"}), "direct"),
        (Model("openai/gpt-6-luna", params={"logit_bias": {}}), "litellm"),
        (Model("openai/gpt-5-pro"), "litellm"),
        (Model("claude-opus-5-5", base_url=URL), "direct"),
        (Model("anthropic/claude-opus-5-5", params={"web_search_options": {}}), "litellm"),
        (
            Model("anthropic/claude-opus-5-5", params={"thinking": {"type": "enabled", "budget_tokens": 2000}}),
            "litellm",
        ),
        (Model("gemini/gemini-3.8-flash"), "litellm"),
        (Model("local/smol"), "local"),
        (Model("models/qwen.gguf"), "local"),
    ],
)
def test_the_automatic_backend(model, name):
    assert backend_name(model) == name


def test_prices_windows_and_abilities_come_from_the_table():
    opus = describe(Model("anthropic/claude-opus-5-5"))
    assert (opus.prices["standard"], opus.prices["priority"]) == (Price(4, 20, 0.2, 5), Price(8, 40, 0.4, 10))
    assert (opus.window, opus.images) == (1_000_000, True)
    assert describe(Model("openai/gpt-6-luna")).prices["flex"].output == 0.25
    assert not describe(Model("cerebras/gpt-oss-120b")).images


@pytest.mark.parametrize(
    "model",
    [Model("openai/gpt-oss-120b", base_url=URL), Model("hosted_vllm/gpt-6-luna"), Model("groq/gpt-6-luna")],
)
def test_a_model_never_gets_another_hosts_price(model):
    assert not describe(model).prices


@pytest.mark.parametrize("name", ["anthropic", "openai", "gemini", "cerebras", "groq", "ollama"])
def test_every_preset_model_is_priced(name):
    assert all(describe(model).prices for model in presets.load(name).values())


@pytest.mark.parametrize(
    ("model_id", "lane", "tokens", "usd_in", "usd_out"),
    [
        ("anthropic/claude-haiku-5-5", "standard", 100_000, 0.1, 0.5),
        ("anthropic/claude-haiku-5-5", "standard", 100_001, 0.5, 2.5),
        ("openai/gpt-6-luna", "flex", 300_000, 0.1, 0.375),
        ("openai/gpt-6.2-sol", "priority", 300_000, 8, 30),
    ],
)
def test_a_long_prompt_raises_the_price_of_the_whole_call(model_id, lane, tokens, usd_in, usd_out):
    price = describe(Model(model_id)).prices[lane]
    assert price.of(Usage(input=tokens, output=1000)) == pytest.approx((tokens * usd_in + 1000 * usd_out) / 1e6)


@pytest.mark.parametrize("name", ["anthropic", "openai", "gemini", "cerebras", "groq", "ollama"])
async def test_no_preset_sends_what_its_models_refuse(name, monkeypatch):
    async def now() -> str:
        """The time."""
        return "noon"

    async with Provider(key="its-own-key") as provider:
        root = {"anthropic": "", "gemini": "/v1beta"}.get(name, "/v1")
        monkeypatch.setenv(PROVIDERS[name].url_variables[0], provider.url + root)
        for other, known in PROVIDERS.items():
            for variable in known.key_variables[:1]:
                monkeypatch.setenv(variable, "its-own-key" if other.startswith(name) else "another-key")
        tiers = presets.load(name)
        for lane in ("priority", "flex"):
            models = {tier: replace(model, lane=lane) for tier, model in tiers.items()}
            async with Orchestrator(**models, tools=[now] * (lane == "flex"), instructions="Be brief.") as agent:
                for tier in tiers:
                    provider.play(*[Answer(reasoning="hm", calls=[Call("now")])] * (lane == "flex"), '{"hour": 12}')
                    result = await agent.run("The hour?", output=Hour, route=tier, plan=False)
                    assert [exchange.refusal for exchange in provider.exchanges if exchange.refusal] == []
                    assert (result.output, result.steps[0].model) == (Hour(hour=12), tiers[tier].id)


@pytest.mark.parametrize("link", ["direct-chat", "litellm-chat"], indirect=True)
async def test_a_lane_that_a_model_lacks_is_not_asked_for(link):
    reply = await link.using(id="openai/gpt-6.2-sol").ask("ok", lane="flex")
    assert (reply.lane, link.provider.last.body.get("service_tier")) == ("standard", None)


def test_auto_follows_the_keys(monkeypatch):
    monkeypatch.setattr("gearshift_adapters.models.local.preset", lambda name: {"fast": Model(f"local/{name}")})
    assert presets.load("auto") == {"fast": Model("local/local")}
    monkeypatch.setenv("GROQ_API_KEY", "k")
    assert presets.load("auto") == presets.load("groq")
    with pytest.raises(ConfigError, match="Did you mean 'groq'"):
        presets.load("grok")


@pytest.mark.parametrize(
    ("backend", "model_id", "fix"),
    [
        (DirectBackend, "groq/openai/gpt-oss-20b", "GROQ_API_KEY"),
        (LitellmBackend, "anthropic/claude-opus-5-5", "ANTHROPIC_API_KEY"),
        (LitellmBackend, "mistral/mistral-small", "MISTRAL_API_KEY"),
        (LitellmBackend, "nosuch/model", "no known provider"),
        (LitellmBackend, "nosuch", "no known provider"),
    ],
)
async def test_warm_names_the_model_and_the_fix(backend, model_id, fix, monkeypatch):
    monkeypatch.delenv("MISTRAL_API_KEY", raising=False)
    with pytest.raises(ConfigError, match=f"{model_id}.*{fix}"):
        await backend().warm(Model(model_id))


FRESH_PROCESS = """
import asyncio, logging, os, sys
from gearshift import Model
from gearshift.backend import Reply, Request
from gearshift.errors import ModelError
from gearshift.types.messages import Message
from gearshift_adapters.models.litellm import LitellmBackend
from tests.provider import Failure, Provider

def only_loopback(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        print("tried to reach", arguments[0])
        raise OSError

async def main():
    async with Provider("ok", "ok", Failure(500)) as provider:
        gemini = Model("gemini/gemini-3.8-flash", base_url=provider.url + "/v1beta", api_key="k")
        await backend.stream(Request(model=gemini, messages=[Message("user", "hi")]), Reply())
        model = Model("anthropic/claude-opus-5-5", base_url=provider.url, api_key="k")
        request, reply = Request(model=model, messages=[Message("user", "hi")]), Reply()
        await backend.stream(request, reply)
        try:
            await backend.stream(request, Reply())
        except ModelError as error:
            print(reply.text, error.fault)

sys.addaudithook(only_loopback)
os.chdir(sys.argv[1])
backend = LitellmBackend()
assert backend.describe(Model("anthropic/claude-opus-5-5")).prices and "litellm" not in sys.modules
asyncio.run(main())
asyncio.run(main())
assert "FROM_DOTENV" not in os.environ
assert not logging.root.handlers and not logging.getLogger("asyncio").filters
"""


def test_litellm_is_lazy_quiet_and_offline_and_exits_cleanly_unclosed(tmp_path, pytestconfig):
    (tmp_path / ".env").write_text("FROM_DOTENV=1")
    command = [sys.executable, "-W", "always::ResourceWarning", "-c", FRESH_PROCESS, tmp_path]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert (done.stdout, done.stderr, done.returncode) == ("ok server\n" * 2, "", 0)
