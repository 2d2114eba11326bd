from prometheus_client.parser import text_string_to_metric_families

from gearshift.testing import ScriptedBackend

ASK = {"model": "gearshift", "messages": [{"role": "user", "content": "Weather in Oslo?"}]}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"type": "function", "function": {"name": "weather", "description": "The weather.", "parameters": CITY}}


def served(*replies, then=None):
    return ScriptedBackend(*replies, then=then, hedged=True)


async def reply(client, stream, **fields):
    """The completion, as the client puts it together if it is streamed."""
    if not stream:
        return await client.chat.completions.create(**ASK | fields)
    from openai.lib.streaming.chat import ChatCompletionStreamState

    state = ChatCompletionStreamState()
    async for chunk in await client.chat.completions.create(**ASK | fields, stream=True):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def with_results(messages, completion):
    """The next turn's messages, with nothing of the reply but its calls."""
    calls = [
        {"id": call.id, "type": "function", "function": call.function.model_dump(include={"name", "arguments"})}
        for call in completion.choices[0].message.tool_calls
    ]
    results = ({"role": "tool", "tool_call_id": call["id"], "content": "Dry."} for call in calls)
    return [*messages, {"role": "assistant", "tool_calls": calls}, *results]


def at(client, path):
    return str(client.base_url.join(path))


async def metrics(http, client):
    async with http.get(at(client, "/metrics")) as response:
        families = text_string_to_metric_families(await response.text())
    return {(each.name, *sorted(each.labels.values())): each.value for family in families for each in family.samples}
