"""The Responses API, which agent libraries use unless told otherwise."""

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter
from tests.adapters.server.helpers import WEATHER, served
from tests.provider import Answer
from tests.support import agent_of

from gearshift import Limits, ModelError
from gearshift.testing import Call, Turn

both = pytest.mark.parametrize("stream", [False, True])
TOOLS = [{"type": "function", **WEATHER["function"]}]
PICTURE = "data:image/png;base64,iVBORw0KGgo="


async def respond(client, stream, **fields):
    """The response, once it and every event has been held to the client's own types."""
    fields = {"model": "gearshift", "input": "Weather in Oslo?", **fields}
    if not stream:
        return Response.model_validate((await client.responses.create(**fields)).to_dict())
    events = [event async for event in await client.responses.create(**fields, stream=True)]
    TypeAdapter(list[ResponseStreamEvent]).validate_python([event.to_dict() for event in events])
    response = events[-1].response
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert (
        "".join(event.delta for event in events if event.type == "response.output_text.delta") == response.output_text
    )
    assert [event.item for event in events if event.type == "response.output_item.done"] == response.output
    return response


@both
async def test_a_tool_loop_keeps_its_model(serve, stream):
    calls = [Call("weather", city="Oslo"), Call("weather", city="Rome")]
    fast = served(Turn("Let me look.", calls=calls, seconds=0.02), "Both dry.")
    client, items = await serve(agent_of(served(), fast=fast)), [{"role": "user", "content": "Weather?"}]

    first = await respond(client, stream, model="gearshift/fast", input=items, tools=TOOLS)
    items += first.output
    items += [{"type": "function_call_output", "call_id": call.call_id, "output": "Dry."} for call in first.output[1:]]
    last = await respond(client, stream, input=items, tools=TOOLS)

    assert (first.output_text, last.output_text, last.status, last.model) == (
        "Let me look.",
        "Both dry.",
        "completed",
        "fast",
    )
    assert [(each.role, len(each.calls)) for each in fast.requests[-1].messages] == [
        ("user", 0), ("assistant", 2), ("tool", 0), ("tool", 0)
    ]  # fmt: skip
    assert last.usage.total_tokens > 0


async def test_instructions_images_settings_and_a_typed_answer(serve):
    class Place(BaseModel):
        city: str

    model, content = served({"city": "Oslo"}), [{"type": "input_image", "image_url": PICTURE, "detail": "auto"}]
    client = await serve(agent_of(model))
    fields = {"instructions": "Be brief.", "temperature": 0, "reasoning": {"effort": "low"}, "max_output_tokens": 50}

    async with client.responses.stream(
        model="gearshift", input=[{"role": "user", "content": content}], text_format=Place, store=True, **fields
    ) as stream:
        assert (await stream.get_final_response()).output_parsed == Place(city="Oslo")

    (request,) = model.requests
    assert (request.messages[0].text, request.messages[1].images[0].url) == ("Be brief.", PICTURE)
    assert (request.params, request.max_tokens) == ({"temperature": 0, "reasoning_effort": "low"}, 50)


@both
async def test_a_cut_reply_is_incomplete_and_a_refusal_says_so(serve, stream):
    client = await serve(agent_of(served("one two six ten", Turn("", finish="refused"))))

    cut, declined = await respond(client, stream, max_output_tokens=2), await respond(client, stream)

    assert (cut.status, cut.incomplete_details.reason, cut.output_text) == (
        "incomplete",
        "max_output_tokens",
        "one two ",
    )
    assert declined.output[0].content[0].type == "refusal"


async def test_text_that_a_filter_cuts_off_is_incomplete(serve, provider):
    provider.play(Answer("Transfer 100", finish="refused", gap=0.01))

    cut = await respond(await serve(), True)

    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "content_filter")


async def test_a_stream_that_breaks_off_ends_in_an_error(serve):
    broken = served(Turn("Transfer 100", seconds=0.05, error=ModelError("Broken.")))

    with pytest.raises(openai.APIError, match="Broken"):
        await respond(await serve(agent_of(broken, limits=Limits(attempts=1))), True)


async def test_what_cannot_be_honoured_is_named(serve):
    client = await serve(agent_of(served()))
    fields = {
        "previous_response_id": "resp_1",
        "conversation": "conv_1",
        "background": True,
        "truncation": "auto",
        "tools": [{"type": "web_search"}],
        "input": [{"type": "item_reference", "id": "msg_1"}],
        "include": ["message.output_text.logprobs"],
        "max_output_tokens": 0,
        "tool_choice": {"type": "mcp"},
        "reasoning": {"effort": "low", "mode": "pro"},
        "max_tokens": 5,
        "response_format": {"type": "json_object"},
    }

    for name, value in fields.items():
        with pytest.raises(openai.BadRequestError) as raised:
            await respond(client, False, extra_body={name: value})
        assert raised.value.param.startswith(name)
    small = {"type": "input_image", "image_url": PICTURE, "detail": "low"}
    with pytest.raises(openai.BadRequestError, match="detail cannot be 'low'"):
        await respond(client, False, input=[{"role": "user", "content": [small]}])
