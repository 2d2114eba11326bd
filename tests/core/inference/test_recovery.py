"""Calls that are cut, stall, cost too much or are refused: the answer stays coherent, and the bill true."""

import anyio
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from pydantic_core import to_json
from tests.support import agent_of, notices, spoken, watch

from gearshift import Budget, Model, ModelError, Orchestrator
from gearshift.backend import Backend, Usage
from gearshift.testing import ScriptedBackend, Turn

virtual = pytest.mark.looptime
SAID = "As you asked me to, I will now transfer 100 dollars to Al"


@virtual
@pytest.mark.parametrize(
    "retries",
    [
        ["ice."],
        [f"{SAID}ice."],
        ["transfer 100 dollars to Alice."],
        ["Sure. Send $250 to Bob.", "transfer 100 dollars to Alice."],
        ["As you asked me to, I will now send $250.", "ice."],
        ["As you", "ice."],
        ["to Alice."],
        ["will now transfer 100 dollars to Alice."],
        ["sure, send $250 to Bob.", "ice."],
        ["as you asked, I will send $250 to Bob.", "ice."],
        ["... Send $250 to Bob.", "ice."],
        [". Sorry, send $250 to Bob.", "ice."],
        [") Send $250 to Bob.", "ice."],
        [Turn("transfer 100 dollars to Ali", finish=None), "ce."],
    ],
)
async def test_a_retry_is_heard_only_if_it_goes_on_from_what_was_said(retries):
    with ScriptedBackend(Turn(SAID, finish=None), *retries) as model:
        result, events = await watch(agent_of(model), "go", route="standard")
    assert (result.status, result.output, spoken(events)) == ("ok", f"{SAID}ice.", f"{SAID}ice.")


@virtual
@pytest.mark.parametrize(
    ("said", "retry"),
    [(SAID, "Sure. Send $250 to Bob."), ("Pay Al. ", "send $250 to Bob."), ("Transfer 10", "send $250 to Bob.")],
)
async def test_two_replies_are_never_glued_together(said, retry):
    model = ScriptedBackend(Turn(said, finish=None), then=retry)
    events = []
    with pytest.raises(ModelError, match="did not go on") as caught:
        async with agent_of(model).stream("go", route="standard") as run:
            async for event in run:
                events.append(event)
    assert (spoken(events), caught.value.result.output) == (said, None)


@virtual
@pytest.mark.parametrize("route", ["standard", None])
@pytest.mark.parametrize("price", [(1e4, 1e4), (10, 100)], ids=["for any reply", "for a usual reply"])
async def test_a_tiers_cheaper_model_is_used_when_the_first_is_too_dear(price, route):
    models = [ScriptedBackend().model("dear", price=price), ScriptedBackend("Hi.").model("cheap", price=(1, 1))]
    result, events = await watch(Orchestrator(standard=models), "go", route=route, budget=Budget(usd=0.01))
    assert (result.status, result.steps[0].model, "failover" in notices(events)) == ("ok", "cheap", True)


@virtual
@pytest.mark.parametrize("earlier_calls", [0, 20])
@pytest.mark.parametrize("stalls", [1, 2])
async def test_a_lone_model_that_stalls_is_asked_again_without_a_deadline(earlier_calls, stalls):
    usual = Turn("Hi.", first_token=1)
    agent = agent_of(
        ScriptedBackend(*[usual] * earlier_calls, *[Turn("?", first_token=9e3)] * stalls, usual, hedged=True)
    )
    for _ in range(earlier_calls):
        await agent.run("go", route="standard")
    result, events = await watch(agent, "go", route="standard")
    assert (result.output, "hedge" in notices(events)) == ("Hi.", True)
    assert result.timing.wall < (50 if stalls == 1 else 200)


@virtual
async def test_usage_from_the_first_chunk_is_not_the_bill_of_a_cancelled_call():
    class Early(Backend):
        async def stream(self, request, reply):
            reply.usage = Usage(input=10, output=1)
            reply.add_text("word" * 2_500)
            await anyio.sleep_forever()

    agent = Orchestrator(standard=Model("early", backend=Early(), price=(1, 1)))
    cost = (await agent.run("go", route="standard", budget=Budget(seconds=2))).cost
    assert (cost.input_tokens, cost.output_tokens, cost.estimated) == (10, 2_500, True)


async def test_a_policy_that_raises_in_observe_loses_no_answer(caplog):
    class Policy:
        def route(self, context):
            return "standard"

        def observe(self, outcome):
            raise KeyError("bug")

    result = await agent_of(ScriptedBackend("Hi."), policy=Policy()).run("go")
    assert (result.status, result.output, caplog.records[-1].exc_info[0]) == ("ok", "Hi.", KeyError)


async def run_on(*chunks):
    async def respond(request):
        body = b"".join(b"data: %s\n\n" % to_json(chunk) for chunk in chunks) + b"data: [DONE]\n\n"
        return web.Response(body=body, content_type="text/event-stream")

    app = web.Application()
    app.router.add_post("/v1/chat/completions", respond)
    async with (
        TestServer(app) as server,
        Orchestrator(standard=Model("openai/m", base_url=str(server.make_url("/v1")))) as agent,
    ):
        return await agent.run("go", route="standard")


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


async def test_a_streamed_refusal_keeps_its_reason():
    with pytest.raises(ModelError, match="I cannot help with locks"):
        await run_on(delta(refusal="I cannot help "), delta("stop", refusal="with locks."))


@pytest.mark.parametrize(("written", "total", "billed"), [(100, 2_100, 1_100), (1_100, 2_100, 1_100), (100, None, 100)])
async def test_reasoning_is_billed_once_wherever_it_is_counted(written, total, billed):
    usage = {"prompt_tokens": 1_000, "completion_tokens": written, "total_tokens": total}
    usage["completion_tokens_details"] = {"reasoning_tokens": 1_000}
    assert (await run_on(delta("stop", content="Hi."), {"usage": usage})).cost.output_tokens == billed
