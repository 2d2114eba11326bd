import pytest

from gearshift import ConfigError, Context, Orchestrator, tool
from gearshift.testing import Call, ScriptedBackend

SCHEMA = {
    "type": "object",
    "properties": {
        "paths": {"type": "array"},
        "text": {"type": ["string", "array"]},
        "filter": {"anyOf": [{"$ref": "#/$defs/Filter"}, {"type": "null"}]},
    },
    "$defs": {"Filter": {"type": "object"}},
    "required": ["paths"],
    "additionalProperties": False,
}


async def call_with(**arguments):
    received = []

    async def find(context: Context[str], **arguments):
        received.append((context.deps, arguments))

    backend = ScriptedBackend(Call("search", **arguments), "Done.")
    renamed = tool(tool(find, schema=SCHEMA), name="search", reads="text")
    result = await Orchestrator(standard=backend.model(), tools=[renamed]).run("Find.", plan=False, deps="deps")
    assert renamed.spec in backend.requests[0].tools
    assert renamed.spec.parameters == SCHEMA
    return received, next(message.text for message in result.messages if message.role == "tool")


async def test_json_text_is_decoded_only_where_the_schema_wants_a_container():
    received, _ = await call_with(paths='["a"]', text="[1]", filter='{"b": 2}')
    assert received == [("deps", {"paths": ["a"], "text": "[1]", "filter": {"b": 2}})]


async def test_an_optional_resource_may_be_left_out():
    received, _ = await call_with(paths=[])
    assert received == [("deps", {"paths": []})]


@pytest.mark.parametrize(
    ("arguments", "message"), [({}, "paths: Field required"), ({"paths": [], "txt": ""}, "Did you mean 'text'?")]
)
async def test_wrong_names_never_reach_the_function(arguments, message):
    received, told = await call_with(**arguments)
    assert not received
    assert message in told


@pytest.mark.parametrize("schema", ["{}", {"type": "string"}, {"properties": []}, {"required": "a"}, SCHEMA])
def test_a_schema_that_cannot_work_is_refused(schema):
    with pytest.raises(ConfigError, match="schema"):
        tool(lambda other: other, name="f", schema=schema)
