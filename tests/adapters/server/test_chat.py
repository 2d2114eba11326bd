"""Chat completions, through the official client."""

import asyncio
import gc
import json

import aiohttp
import openai
import pytest
from pydantic import BaseModel
from tests.adapters.server.helpers import ASK, CITY, WEATHER, at, metrics, reply, served, with_results
from tests.provider import Answer, Call, Failure, Tokens
from tests.support import agent_of

from gearshift import Backstop, Budget, Limits, Model, ModelError, Orchestrator, Prior, Race, testing
from gearshift.backend import ToolSpec
from gearshift.testing import Turn

both = pytest.mark.parametrize("stream", [False, True])
PICTURE = "data:image/png;base64,iVBORw0KGgo="


@both
async def test_an_answer_with_its_usage(serve, provider, stream):
    provider.play(Answer("It is dry in Oslo.", tokens=Tokens(1_000, 10, 400), gap=0.005))

    completion = await reply(await serve(), stream, **{"stream_options": {"include_usage": True}} if stream else {})

    choice, usage = completion.choices[0], completion.usage
    assert (choice.message.role, choice.message.content) == ("assistant", "It is dry in Oslo.")
    assert choice.finish_reason == "stop"
    assert (usage.prompt_tokens, usage.total_tokens, usage.prompt_tokens_details.cached_tokens) == (1_000, 1_010, 400)
    assert provider.last.body["messages"] == ASK["messages"]


async def test_replies_name_the_run_the_route_the_model_and_the_cost(serve, provider):
    provider.play(*[Answer("It is dry.", tokens=Tokens(1_000, 10), gap=0.01)] * 2)
    client = await serve()

    raw = await client.chat.completions.with_raw_response.create(**ASK)
    chunks = [each async for each in await client.chat.completions.create(**ASK, stream=True)]

    whole, named = raw.parse(), {"route": "standard", "model": "openai/large", "usd": pytest.approx(0.0103)}
    for each in (whole, chunks[-1]):
        assert {name: each.gearshift[name] for name in named} == named
        assert (each.id, each.model) == (f"chatcmpl-{each.gearshift['run_id']}", "openai/large")
    headers = [raw.headers[f"x-gearshift-{name}"] for name in ("run-id", "route", "model", "usd")]
    assert headers == [whole.gearshift["run_id"], "standard", "openai/large", "0.01030000"]


async def test_instructions_images_and_settings_reach_the_model(serve):
    model = served("A dot.")
    picture = [{"type": "text", "text": "What is it?"}, {"type": "image_url", "image_url": {"url": PICTURE}}]
    roles = {"system": "Be brief.", "developer": "Be kind.", "user": picture}
    settings = {"temperature": 0, "top_p": 0.5, "seed": 7, "stop": ["END"], "presence_penalty": 1}
    harmless = {"n": 1, "user": "u1", "store": False, "logprobs": False, "audio": None}

    messages = [{"role": role, "content": content} for role, content in roles.items()]
    await reply(await serve(agent_of(model)), False, messages=messages, max_tokens=50, **settings, **harmless)

    (request,) = model.requests
    assert [each.text for each in request.messages] == ["Be brief.", "Be kind.", "What is it?"]
    assert (request.messages[-1].images[0].url, request.params, request.max_tokens) == (PICTURE, settings, 50)


@both
async def test_a_tool_loop_with_parallel_calls(serve, provider, stream):
    calls = [Call("weather", {"city": "Oslo"}), Call("weather", '{"city": "Tromsø", "at": 1.234567890123456789}')]
    provider.play(Answer("Looking.", calls=calls), "Both dry.")
    client = await serve()

    first = await reply(client, stream, tools=[WEATHER], tool_choice="required")
    last = await reply(client, stream, tools=[WEATHER], messages=with_results(ASK["messages"], first))

    message = first.choices[0].message
    assert (first.choices[0].finish_reason, message.content) == ("tool_calls", "Looking.")
    assert [each.function.arguments for each in message.tool_calls] == ['{"city": "Oslo"}', calls[1].arguments]
    assert last.choices[0].message.content == "Both dry."
    assert [each.body.get("tool_choice") for each in provider.exchanges] == ["required", None]
    assert [each["function"]["name"] for each in provider.last.body["tools"]] == ["weather"]


async def test_a_call_whose_arguments_hold_half_a_character_is_still_sent(serve, provider):
    provider.play(Answer(calls=[Call("weather", '{"city": "\\ud83d"}')]))

    (call,) = (await reply(await serve(), False, tools=[WEATHER])).choices[0].message.tool_calls

    assert json.loads(call.function.arguments) == {"city": "\ud83d"}


async def test_a_named_tool_and_allowed_tools(serve):
    model, other = served(then=testing.Call("weather", city="Oslo")), {"type": "function", "function": {"name": "b"}}
    client, named = await serve(agent_of(model)), {"type": "function", "function": {"name": "weather"}}

    for choice in (named, {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [named]}}):
        await reply(client, False, tools=[WEATHER, other], tool_choice=choice)

    assert [(each.params["tool_choice"], len(each.tools)) for each in model.requests] == [(named, 2), ("required", 1)]


async def test_typed_answers_are_valid_or_an_error(serve):
    class Place(BaseModel):
        city: str

    fenced, exact = '```json\n{"city": "Oslo"}\n```', '{"price": 1.234567890123456789}'
    client = await serve(agent_of(served({"city": 7}, fenced, "No.", {"city": "Rome"}, exact, then="Sorry.")))

    parsed = await client.chat.completions.parse(**ASK, response_format=Place)
    streamed = await reply(client, True, response_format={"type": "json_schema", "json_schema": {"schema": CITY}})
    any_object = await reply(client, False, response_format={"type": "json_object"})

    assert parsed.choices[0].message.parsed == Place(city="Oslo")
    assert json.loads(streamed.choices[0].message.content) == {"city": "Rome"}
    assert any_object.choices[0].message.content == exact
    with pytest.raises(openai.InternalServerError, check=lambda error: error.code == "invalid_model_output"):
        await client.chat.completions.parse(**ASK, response_format=Place)


async def test_a_schemas_references_are_not_fetched(serve, provider):
    schema = {"properties": {"city": {"$ref": f"{provider.url}/city.json"}}}
    client = await serve(agent_of(served({"city": "Oslo"})))

    with pytest.raises(openai.BadRequestError, match="not inside it"):
        await reply(client, False, response_format={"type": "json_schema", "json_schema": {"schema": schema}})
    assert not provider.peers


@both
async def test_finish_reasons(serve, stream):
    client = await serve(agent_of(served("one two six ten", "One. Two.", Turn("No.", finish="refused"))))

    ends = [await reply(client, stream, **fields) for fields in ({"max_completion_tokens": 2}, {"stop": " Two"}, {})]

    cut, stopped, declined = (each.choices[0] for each in ends)
    assert (cut.finish_reason, cut.message.content) == ("length", "one two ")
    assert (stopped.finish_reason, stopped.message.content) == ("stop", "One.")
    assert (declined.finish_reason, "declined" in declined.message.refusal) == ("content_filter", True)


async def test_the_models_name_chooses(serve):
    tiers = {name: served(then=f"From {name}.") for name in ("fast", "standard", "planner")}
    client = await serve(agent_of(**tiers), aliases=["my-old-model"])

    routes = {
        each.id: (await reply(client, False, model=each.id)).gearshift["route"] async for each in client.models.list()
    }

    assert routes.pop("gearshift/ensemble").startswith("ensemble")
    assert routes == {"gearshift": "standard", "my-old-model": "standard"} | {f"gearshift/{t}": t for t in tiers}
    assert (await client.models.retrieve("gearshift/fast")).id == "gearshift/fast"
    with pytest.raises(openai.NotFoundError, check=lambda error: error.code == "model_not_found"):
        await reply(client, False, model="openai/other")


async def test_headers_change_the_budget_but_cannot_raise_the_cap(serve):
    budgets = []
    agent = Orchestrator(
        standard=served(then="Dry.").model(price=(1, 1)),
        policy=lambda context: budgets.append(context.budget) or "standard",
    )
    client = await serve(agent, budget=Budget(seconds=9, usd=0.5))

    for asked in ({}, {"seconds": "20", "first-token": "1.5", "risk": "0.2", "usd": "0.1"}, {"usd": "100"}):
        await reply(client, False, extra_headers={f"x-gearshift-{name}": each for name, each in asked.items()})

    assert budgets == [Budget(seconds=9, usd=0.5), Budget(seconds=20, first_token=1.5, risk=0.2, usd=0.1), budgets[0]]
    with pytest.raises(openai.RateLimitError, check=lambda error: error.code == "insufficient_quota") as raised:
        await reply(client, False, extra_headers={"x-gearshift-usd": "0"})
    assert raised.value.response.headers["x-should-retry"] == "false"


async def test_what_cannot_be_honoured_is_named(serve, provider):
    client = await serve()
    fields = {
        "n": 2,
        "logprobs": True,
        "logit_bias": {"1": 5},
        "audio": {"voice": "a"},
        "functions": [{"name": "f"}],
        "api_base": provider.url,
        "api_key": "k",
        "temperature": 3,
        "max_tokens": "9",
        "stop": 5,
        "stream": "yes",
        "messages": [],
        "tools": [{"type": "custom"}],
        "tool_choice": "required",
        "response_format": {"type": "json_schema", "json_schema": {"schema": {"required": 1}}},
    }
    cases = [(name, {"extra_body": {name: each}}) for name, each in fields.items()]
    allowed = {"mode": "auto", "tools": [{"type": "function", "function": {"name": "wether"}}]}
    cases += [("tool_choice", {"tools": [WEATHER], "tool_choice": {"type": "allowed_tools", "allowed_tools": allowed}})]
    cases += [("messages[0].role", {"messages": [{"role": "robot", "content": "Hi"}]})]
    cases += [("x-gearshift-usd", {"extra_headers": {"x-gearshift-usd": each}}) for each in ("nan", "inf", "-1", "$1")]
    cases += [("x-gearshift-second", {"extra_headers": {"X-Gearshift-Second": "2"}})]
    small = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"}}
    cases += [("detail", {"messages": [{"role": "user", "content": [small]}]})]

    for name, case in cases:
        with pytest.raises(openai.BadRequestError) as raised:
            await reply(client, False, **case)
        assert raised.value.param.startswith(name)
        assert name in raised.value.body["message"]
    assert not provider.exchanges


@both
@pytest.mark.parametrize(
    ("error", "status", "code", "wait"),
    [
        (ModelError("Slow down.", fault="rate_limit", retry_after=300.2), 429, "rate_limit_exceeded", "301"),
        (ModelError("Overloaded.", status=529), 503, "provider_unavailable", "1"),
        (ModelError("Broken."), 502, "provider_failed", None),
        (ModelError("No such model.", fault="bad_request", status=404), 502, "provider_failed", None),
        (ModelError("Too long.", fault="window"), 400, "context_length_exceeded", None),
    ],
)
async def test_failures_have_openais_statuses(serve, stream, error, status, code, wait):
    client = await serve(agent_of(served(then=error), limits=Limits(attempts=1)))

    with pytest.raises(openai.APIStatusError) as raised:
        await reply(client, stream)

    response = raised.value.response
    assert (response.status_code, raised.value.code, response.headers.get("Retry-After")) == (status, code, wait)
    assert response.headers["x-gearshift-run-id"]


@pytest.mark.parametrize("status", [400, 401])
async def test_neither_a_providers_key_nor_a_prompt_is_given_away(serve, provider, caplog, status):
    provider.play(Failure(status, "Bad key sk-upstream-secret for 'Weather in Oslo?'"))

    with pytest.raises(openai.APIStatusError) as raised:
        await reply(await serve(key="client-key"), False)

    assert raised.value.status_code == (502 if status == 401 else 400)
    assert "upstream-secret" not in raised.value.response.text
    assert "client-key" not in str(provider.last.headers)
    assert ("openai/large" in caplog.text, "Oslo" in caplog.text) == (True, False)


async def test_a_failover_is_logged_without_the_providers_words(serve, caplog):
    quoting = served(ModelError("Cannot take 'Weather in Oslo?'", fault="bad_request"))

    completion = await reply(await serve(agent_of(quoting, fast=served("Dry."))), False, model="gearshift/standard")

    assert completion.choices[0].message.content == "Dry."
    assert ("failover" in caplog.text, "bad_request" in caplog.text, "Oslo" in caplog.text) == (True, True, False)


@both
async def test_on_a_first_request_the_fast_model_stands_in_for_one_that_stalls(serve, stream):
    agent = agent_of(served(then=Turn("Late.", first_token=600)), fast=served(then="Quick."))

    completion = await reply(await serve(agent), stream, extra_headers={"x-gearshift-seconds": "2"})

    assert (completion.choices[0].message.content, completion.choices[0].finish_reason) == ("Quick.", "stop")


@pytest.mark.parametrize("version", [aiohttp.HttpVersion10, aiohttp.HttpVersion11])
async def test_a_stream_is_whole_and_in_order_for_a_client_that_falls_behind(serve, provider, version):
    words = [f" {n}" + "\N{BUS}" * 9_000 for n in range(100)]
    provider.play(Answer(words, gap=0.002))
    url = at(await serve(keep_alive=0.01), "chat/completions")

    async with aiohttp.request("POST", url, json=ASK | {"stream": True}, version=version) as response:
        await asyncio.sleep(0.3)
        chunks = [json.loads(line[6:]) for line in (await response.text()).split("\n") if line.startswith("data: {")]

    assert "".join(each["choices"][0]["delta"].get("content", "") for each in chunks) == "".join(words)
    assert chunks[-1]["choices"][0]["finish_reason"] == "stop"


async def test_keep_alives_go_out_while_there_is_nothing_to_say(serve, http):
    answer = asyncio.get_running_loop().create_future()
    client = await serve(agent_of(served(lambda _: answer)), keep_alive=0.01)

    async with http.post(at(client, "chat/completions"), json=ASK | {"stream": True}) as response:
        await response.content.readuntil(b": keep-alive\n\n: keep-alive\n\n")
        answer.set_result("Dry.")
        rest = await response.text()

    assert (response.content_type, response.headers["x-gearshift-route"]) == ("text/event-stream", "standard")
    assert '"content":"Dry."' in rest
    assert rest.endswith("data: [DONE]\n\n")


@pytest.mark.parametrize(("fault", "code"), [("reset", "provider_failed"), ("stall", "deadline_exceeded")])
async def test_a_stream_that_breaks_off_ends_in_an_error(serve, provider, fault, code):
    provider.play(Answer("Transfer 100 dollars", fault=fault, after=2, gap=0.05), *["Sure. Send $250 to Bob."] * 5)
    client, choices = await serve(budget=Budget(seconds=1), keep_alive=0.01), []

    with pytest.raises(openai.APIError) as raised:
        async for chunk in await client.chat.completions.create(**ASK, stream=True):
            choices += chunk.choices

    assert raised.value.code in (code, "deadline_exceeded")
    assert "".join(each.delta.content for each in choices) == "Transfer 100"
    assert not any(each.finish_reason for each in choices)


async def test_a_stream_that_is_cut_goes_on_without_a_repeat(serve, provider):
    provider.play(Answer("It is dry in Oslo.", fault="cut", after=3, gap=0.01), "It is dry in Oslo.")

    assert (await reply(await serve(), True)).choices[0].message.content == "It is dry in Oslo."


@both
async def test_a_client_that_hangs_up_cancels_its_call_and_is_still_counted(serve, provider, http, stream):
    provider.play(Answer("It is dry.", fault="stall"))
    client = await serve()
    asking = asyncio.create_task(reply(client, stream))
    while not provider.exchanges:
        await asyncio.sleep(0.01)

    asking.cancel()
    await asyncio.wait_for(provider.last.disconnected.wait(), 10)

    while (counts := await metrics(http, client))["gearshift_requests_in_flight",]:
        await asyncio.sleep(0.01)
    assert counts["gearshift_requests_total", "hung_up"] == 1
    assert counts["gearshift_model_calls_total", "cancelled", "openai/large"] == 1


async def test_a_tool_loop_keeps_its_model(serve):
    client = await serve(agent_of(served(), fast=served(testing.Call("weather", city="Oslo"), "From fast.")))
    first = await reply(client, False, model="gearshift/fast", tools=[WEATHER])

    last = await reply(client, False, messages=with_results(ASK["messages"], first), tools=[WEATHER])

    assert last.choices[0].message.content == "From fast."


@pytest.mark.parametrize(
    ("model", "path", "signed"),
    [
        ("anthropic/claude-sonnet-5-5", "", '"signature"'),
        ("openai/gpt-6.2-sol", "/v1", '"encrypted_content":'),
        ("hosted_vllm/deepseek-v4-pro", "/v1", "Thought"),
    ],
)
async def test_signed_reasoning_survives_a_client_that_drops_it_and_losing_it_breaks_nothing(
    serve, provider, model, path, signed
):
    provider.play(*(Answer(calls=[Call("weather", {"city": str(n)})], reasoning=f"Thought {n}.") for n in range(4)))
    served_model = Model(model, base_url=provider.url + path, api_key="key")
    client, restarted = [await serve(Orchestrator(standard=served_model)) for _ in range(2)]
    messages = [{"role": "system", "content": "Be brief."}, *ASK["messages"]]

    for each in (client, client, client, restarted):
        messages = with_results(messages, await reply(each, True, messages=messages, tools=[WEATHER], temperature=0))

    assert [(json.dumps(each.body).count(signed), each.refusal) for each in provider.exchanges] == [
        (count, None) for count in (0, 1, 2, 0)
    ]


@pytest.mark.parametrize("description", ["Short.", "Long. " * 5_000], ids=["short", "long"])
async def test_the_tools_of_requests_do_not_pile_up(serve, provider, description):
    provider.play(*["Dry."] * 20)
    client, function = await serve(), {"name": "passing", "description": description}

    for _ in range(20):
        await reply(client, False, tools=[{"type": "function", "function": function}])
    gc.collect()

    assert sum(isinstance(each, ToolSpec) and each.name == "passing" for each in gc.get_objects()) <= 3


async def test_the_memory_of_replies_is_bounded(serve):
    class Verbose(testing.ScriptedBackend):
        async def stream(self, request, reply):
            reply.opaque["signature"] = "x" * 25 * 2**20
            await super().stream(request, reply)

    model = Verbose(*[testing.Call("weather", city="Oslo")] * 3, then="Dry.")
    client = await serve(agent_of(model))

    for first in [await reply(client, False, tools=[WEATHER]) for _ in range(3)]:
        await reply(client, False, tools=[WEATHER], messages=with_results(ASK["messages"], first))

    assert ["signature" in each.messages[1].opaque for each in model.requests[3:]] == [False, True, True]


@pytest.mark.parametrize("speaks", [False, True])
async def test_an_answer_that_is_waiting_at_the_deadline_is_given_unless_another_has_begun(serve, speaks):
    quick = Prior(first_token=0.001, tokens_per_second=1e6)
    stalling = served(then=Turn("First second", first_token=0.1, seconds=600) if speaks else Turn("A", first_token=600))
    route = Backstop("standard", "fast") if speaks else Race("standard", "fast", agree=2)
    slow = Prior(first_token=5)  # so that the backup starts at once
    models = {"standard": stalling.model("s", prior=quick), "fast": served(then="Whole.").model("f", prior=slow)}
    client = await serve(Orchestrator(**models, policy=lambda _: route), budget=Budget(seconds=1))

    if speaks:
        with pytest.raises(openai.APIError, check=lambda error: error.code == "deadline_exceeded"):
            await reply(client, True)
    else:
        assert (await reply(client, True)).choices[0].message.content == "Whole."
