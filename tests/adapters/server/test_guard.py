"""A served orchestrator's guard."""

import asyncio

import openai
import pytest
from tests.adapters.server.helpers import reply, served
from tests.support import agent_of

from gearshift import Verdict


@pytest.mark.parametrize("stream", [False, True])
async def test_a_refusal_is_the_clients_error_and_holds_nothing_of_the_reply(serve, stream):
    async def on_topic(task):
        await asyncio.sleep(0.05)
        return Verdict("order" in task, "We only help with orders.")

    client = await serve(agent_of(served(then="A secret."), guard=on_topic))
    with pytest.raises(openai.BadRequestError, match="We only help with orders") as caught:
        await reply(client, stream)
    answered = await reply(client, stream, messages=[{"role": "user", "content": "My order?"}])

    assert (caught.value.code, "secret" in caught.value.response.text) == ("content_policy_violation", False)
    assert answered.choices[0].message.content == "A secret."
