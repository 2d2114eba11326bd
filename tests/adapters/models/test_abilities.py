"""`Model(abilities=)` overrules the price table."""

import pytest
from tests.provider import Provider
from tests.support import nap

from gearshift import ConfigError, Image, Model, ModelError, Orchestrator

PICTURE = Image.from_bytes(b"\x89PNG\r\n\x1a\n0123456789")


async def test_a_model_takes_the_images_that_the_table_denies_it():
    async with Provider("A cat.") as provider:
        options = {"base_url": f"{provider.url}/v1", "api_key": "key"}
        async with Orchestrator(standard=Model("cerebras/gpt-oss-120b", **options)) as agent:
            with pytest.raises(ModelError, match="does not take images"):
                await agent.run(["What is it?", PICTURE], plan=False)
        seeing = Model("cerebras/gpt-oss-120b", abilities={"images": True}, **options)
        async with Orchestrator(standard=seeing, tools=[nap]) as agent:
            assert (await agent.run(["What is it?", PICTURE], plan=False)).output == "A cat."


async def test_a_call_with_tools_passes_over_a_model_that_is_said_to_have_none():
    async with Provider("Done.") as provider:
        url = f"{provider.url}/v1"
        models = [Model("openai/plain", base_url=url, abilities={"tools": False}), Model("openai/able", base_url=url)]
        async with Orchestrator(standard=models, tools=[nap]) as agent:
            await agent.run("Rest.", plan=False)
    assert [exchange.model for exchange in provider.exchanges] == ["able"]


@pytest.mark.parametrize(
    ("abilities", "words"),
    [({"image": True}, "Did you mean 'images'"), (["images"], "True or False"), ({"tools": "no"}, "True or False")],
)
def test_a_wrong_ability_is_refused(abilities, words):
    with pytest.raises(ConfigError, match=words):
        Model("openai/x", abilities=abilities)
