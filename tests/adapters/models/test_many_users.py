"""Users with keys of their own, on the wire."""

import asyncio
import json
import re

import pytest
from tests.provider import Answer, Call, Failure, Provider

from gearshift import Message, Model, ModelError, Orchestrator, tool

TROUBLE = {
    1: (Failure(401, "Incorrect API key provided"), "auth"),
    2: (Failure(402, "Insufficient credits"), "billing"),
    3: (Failure(429, "Rate limit reached", headers={"retry-after": "600"}), "rate_limit"),
}


def key_of(context):
    return context.deps and f"sk-{context.deps}"


async def test_two_hundred_users_at_once_share_nothing_but_the_models():
    waiting, everybody = set(), asyncio.Event()

    async def respond(exchange):
        user, last = exchange.key.removeprefix("sk-"), exchange.body["messages"][-1]
        waiting.add(user)
        if len(waiting) == 200:
            everybody.set()
        await everybody.wait()
        if trouble := TROUBLE.get(int(user[5:]) % 10):
            return trouble[0]
        return last["content"].split()[0] if last["role"] == "tool" else Answer(calls=[Call(f"orders_{user}")])

    async def serve(number):
        user = f"user-{number}"

        async def orders() -> str:
            return f"parcel/{user}"

        history = [Message("user", f"I am {user}."), Message("assistant", f"Hello, {user}.")]
        own = {"instructions": f"Sign for {user}.", "tools": [tool(orders, name=f"orders_{user}")], "history": history}
        try:
            return (await agent.run("Where is my order?", deps=user, **own)).output
        except ModelError as error:
            return error.fault

    async with Provider(respond=respond) as provider:
        address = {"base_url": f"{provider.url}/v1", "api_key": key_of}
        tiers = {tier: Model(f"openai/{tier}", **address) for tier in ("fast", "standard")}
        async with Orchestrator(**tiers, instructions=lambda context: f"You serve {context.deps}.") as agent:
            answers = await asyncio.gather(*map(serve, range(200)))
    assert answers == [TROUBLE[n % 10][1] if n % 10 in TROUBLE else f"parcel/user-{n}" for n in range(200)]
    for exchange in provider.exchanges:
        sent, user = json.dumps(exchange.body), exchange.key.removeprefix("sk-")
        assert set(re.findall(r"user-\d+", sent)) == {user}
        assert all(f"{words}{user}" in sent for words in ("You serve ", "Sign for ", "orders_", "I am "))


async def test_every_protocol_sends_the_runs_key_hides_it_and_never_falls_back_to_the_environments(link, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"):
        monkeypatch.setenv(name, "sk-the-operators-own")
    agent = Orchestrator(standard=link.using(api_key=key_of).model)
    link.provider.play("One.", "Two.", Failure(401, "Incorrect API key provided: sk-user-3"))
    assert [(await agent.run("Go.", deps=user)).output for user in ("user-1", "user-2")] == ["One.", "Two."]
    with pytest.raises(ModelError, match=r"provided: \[hidden\]"):
        await agent.run("Go.", deps="user-3")
    with pytest.raises(ModelError, match="has no key"):
        await agent.run("Go.")
    assert [each.key for each in link.provider.exchanges] == ["sk-user-1", "sk-user-2", "sk-user-3"]
