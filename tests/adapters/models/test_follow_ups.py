"""Where providers differ in the follow-ups that they take and the errors that they give."""

import json

import pytest
from tests.provider import Answer, Call, Failure, Provider, Raw
from tests.support import nap

from gearshift import Budget, Message, Model, ModelError, Orchestrator, ToolCall
from gearshift.backend import ToolSpec
from gearshift_adapters.models.direct import DirectBackend

NAP = Call("nap", {"seconds": 0})
READ = ToolSpec("read", "Read a file.", {"type": "object", "properties": {}})
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
MID_LOOP = [
    Message("user", "hi"),
    Message("assistant", calls=(ToolCall("call_1", "read"),), model="other/model"),
    Message("tool", "done", call_id="call_1"),
]


def on(*names):
    return pytest.mark.parametrize("link", names, indirect=True)


async def run(link, *replies, task="Rest.", **options):
    link.provider.play(*replies)
    async with Orchestrator(standard=link.model, tools=[nap]) as agent:
        result = await agent.run(task, plan=False, **options)
    assert [exchange.refusal for exchange in link.provider.exchanges if exchange.refusal] == []
    return result


@on("direct-responses", "litellm-responses", "litellm-chat")
@pytest.mark.parametrize("params", [{}, {"store": False}])
async def test_gpt_6_goes_to_responses_and_gets_its_reasoning_back(link, params):
    link = link.using(id="openai/gpt-6-luna", params=params)
    await run(link, Answer("Wait.", reasoning="one", calls=[NAP]), Answer(reasoning="two", calls=[NAP]), "Done.")
    body = link.provider.last.body
    assert [item["summary"][0]["text"] for item in body["input"] if "encrypted_content" in item] == ["one", "two"]
    assert ("id" in body["input"][1]) == (link.name == "direct-responses" and not params)


@on("direct-responses", "direct-websocket")
async def test_commentary_is_text_beside_a_call_but_no_part_of_a_final_answer(link):
    first = Answer(reasoning="hm", commentary="I will rest.", calls=[NAP])
    result = await run(link, first, Answer("[1]", commentary="Here is [2].\n"), output=list[int])
    assert (result.output, result.messages[1].text, result.messages[-1].text) == ([1], "I will rest.", "[1]")
    await link.backend.aclose()
    await link.ask("ok", messages=[*result.messages, Message("user", "Again.")])
    said = [(item["phase"], item["content"]) for item in link.provider.last.body["input"] if "phase" in item]
    assert [(phase, text if isinstance(text, str) else text[0]["text"]) for phase, text in said] == [
        ("commentary", "I will rest."),
        ("commentary", "Here is [2].\n"),
        ("final_answer", "[1]"),
    ]


@on("litellm-responses")
async def test_commentary_through_litellm(link):
    first = Answer(reasoning="hm", commentary="I will rest.", calls=[NAP])
    result = await run(link, first, Answer("[1]", commentary="Here is [2]."), output=list[int])
    assert (result.messages[1].text, result.messages[-1].text) == ("I will rest.", "[1]")
    assert [item["phase"] for item in link.provider.last.body["input"] if "phase" in item] == ["commentary"]


@on("direct-responses")
async def test_a_reply_whose_text_was_changed_goes_back_as_changed(link):
    reply = await link.ask(Answer("One. Two.", reasoning="hm"))
    cut = Message("assistant", "One.", model=link.model.id, opaque=reply.opaque)
    await link.ask("ok", messages=[Message("user", "hi"), cut, Message("user", "Stop.")])
    assert link.provider.last.body["input"][2] == {"role": "assistant", "content": "One."}


@on("direct-responses", "direct-websocket")
async def test_reasoning_that_the_provider_can_no_longer_read_is_left_out(link):
    lost = Failure(400, "The encrypted content gAAA...Zg== could not be verified.")
    assert (await run(link, Answer(reasoning="hm", calls=[NAP]), lost, "Done.")).output == "Done."
    assert "encrypted_content" not in json.dumps(link.provider.last.body["input"])


@pytest.mark.parametrize(
    ("link", "model_id", "field"),
    [
        ("litellm-chat", "deepseek/deepseek-v4-flash", "reasoning_content"),
        ("direct-chat", "openai/deepseek-v4-flash", "reasoning_content"),
        ("direct-chat", "ollama_chat/qwen3:4b", "reasoning"),
        ("direct-chat", "groq/openai/gpt-oss-20b", None),
        ("direct-chat", "cerebras/gpt-oss-120b", None),
    ],
    indirect=["link"],
)
async def test_plain_reasoning_goes_back_only_where_it_is_wanted(link, model_id, field):
    await run(link.using(id=model_id), Answer(reasoning="a thought", calls=[NAP]), "Done.", history=MID_LOOP)
    said = link.provider.last.body["messages"][-2]
    assert [name for name in said if said[name] == "a thought"] == [field] * bool(field)


@pytest.mark.parametrize(
    ("link", "model_id"),
    [("litellm-chat", "mistral/mistral-small-latest"), ("direct-chat", "hosted_vllm/mistral-small")],
    indirect=["link"],
)
async def test_mistral_takes_a_notice_after_a_result(link, model_id):
    await link.using(id=model_id).ask("ok", messages=[*MID_LOOP, Message("notice", "Hurry.")], tools=[READ])
    assert link.provider.last.body["messages"][-1] == {"role": "user", "content": "Hurry."}


@on("direct-chat")
@pytest.mark.parametrize(("usd", "limited"), [(0.02, False), (0.0005, True)])
async def test_a_usd_budget_does_not_use_up_groqs_tokens_a_minute(link, usd, limited):
    result = await run(link.using(id="groq/openai/gpt-oss-120b"), "Done.", budget=Budget(usd=usd))
    assert (result.output, "max_completion_tokens" in link.provider.last.body) == ("Done.", limited)


@on("direct-anthropic", "litellm-anthropic")
@pytest.mark.parametrize(
    "params", [{"reasoning_effort": "high"}, {"thinking": {"type": "enabled", "budget_tokens": 4096}}]
)
async def test_claudes_thinking_budget_stays_below_its_token_limit(link, params):
    for limit, budget in ((5000, 4096), (4096, 2048), (900, None)):
        await link.using(id="anthropic/claude-haiku-4-5", params=params).ask("ok", max_tokens=limit)
        body = link.provider.last.body
        assert (body["max_tokens"], body.get("thinking", {}).get("budget_tokens")) == (limit, budget)


@on("direct-anthropic", "litellm-anthropic")
async def test_claude_takes_a_schema_in_its_output_config_beside_the_effort(link):
    await link.using(params={"reasoning_effort": "low"}).ask("{}", schema=CITY)
    config = link.provider.last.body["output_config"]
    assert (config["effort"], config["format"]["schema"]["required"]) == ("low", ["city"])


@on("litellm-gemini")
@pytest.mark.parametrize(("name", "enforced"), [("gemini-3.8-flash", True), ("gemini-2.5-flash", False)])
async def test_gemini_3_takes_a_schema_beside_tools(link, name, enforced):
    await link.using(id=f"gemini/{name}").ask("{}", schema=CITY, tools=[READ])
    assert ('"city"' in json.dumps(link.provider.last.body.get("generationConfig"))) == enforced


@on("litellm-gemini")
async def test_geminis_error_is_plain_words(link):
    said = "You exceeded your current quota, please check your plan and billing details.\nIt’s 'free'"
    body = json.dumps({"error": {"code": 429, "message": said, "status": "RESOURCE_EXHAUSTED"}}, indent=2)
    with pytest.raises(ModelError) as caught:
        await link.ask(Failure(429, body=body))
    assert caught.value.fault == "rate_limit"
    assert str(caught.value).endswith(f"429: {' '.join(said.split())}.")


@on("direct-chat", "direct-responses", "direct-websocket", "litellm-chat", "litellm-responses")
@pytest.mark.parametrize(
    ("status", "error", "fault"),
    [
        (429, {"message": "You exceeded your current quota.", "code": "insufficient_quota"}, "billing"),
        (
            429,
            {"message": "Request too large for gpt on tokens per min (TPM)", "code": "rate_limit_exceeded"},
            "window",
        ),
        (400, {"message": "Incorrect API key provided."}, "auth"),
        (400, {"message": "The total length of all messages is too long.", "type": "too_many_prompt_tokens"}, "window"),
    ],
)
async def test_errors_that_their_status_misnames(link, status, error, fault):
    with pytest.raises(ModelError) as caught:
        await link.ask(Failure(status, body=json.dumps({"error": error})))
    assert caught.value.fault == fault


@on("direct-anthropic")
@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"retry-after-ms": "0", "retry-after": "1"}, 1),
        ({"retry-after": "0"}, 0),
        (
            {
                "date": "Wed, 21 Oct 2026 07:28:00 GMT",
                "anthropic-ratelimit-input-tokens-remaining": "0",
                "anthropic-ratelimit-input-tokens-reset": "2026-10-21T07:28:12Z",
                "anthropic-ratelimit-requests-remaining": "7",
                "anthropic-ratelimit-requests-reset": "2026-10-21T07:29:00Z",
            },
            12,
        ),
    ],
)
async def test_the_wait_that_headers_state(link, headers, wait):
    with pytest.raises(ModelError) as caught:
        await link.ask(Failure(429, headers=headers))
    assert caught.value.retry_after == wait


@pytest.mark.parametrize(("own_key", "usd"), [(True, 0.25), (False, 0.05)])
async def test_openrouter_counts_what_the_users_own_key_is_billed(own_key, usd):
    usage = {"prompt_tokens": 9, "cost": 0.05, "is_byok": own_key, "cost_details": {"upstream_inference_cost": 0.2}}
    chunk = {"choices": [{"delta": {"content": "ok"}, "finish_reason": "stop"}], "usage": usage}
    async with (
        Provider(Raw([chunk])) as provider,
        Orchestrator(standard=Model("openrouter/a/b", base_url=f"{provider.url}/v1")) as agent,
    ):
        assert (await agent.run("hi", plan=False)).cost.usd == pytest.approx(usd)


@pytest.mark.parametrize(
    ("model_id", "same_as"),
    [
        ("bedrock/converse/us.anthropic.claude-sonnet-4-6", "bedrock/us.anthropic.claude-sonnet-4-6"),
        ("openrouter/anthropic/claude-sonnet-4.5", "anthropic/claude-sonnet-4-5"),
    ],
)
def test_other_spellings_of_a_model_find_its_price(model_id, same_as):
    describe = DirectBackend().describe
    assert describe(Model(model_id)).prices["standard"] == describe(Model(same_as)).prices["standard"]


def test_deepseek_reasoner_has_tools():
    assert DirectBackend().describe(Model("deepseek/deepseek-reasoner")).tools
