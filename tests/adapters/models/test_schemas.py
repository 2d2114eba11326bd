"""Schemas as they reach a provider."""

import inspect
import json

import jsonschema
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter
from tests.generated import typed_values
from tests.provider import Provider
from tests.support import agent_of

from gearshift import Model, Orchestrator, tool
from gearshift.testing import Call, ScriptedBackend
from gearshift_adapters.models.portable_schema import portable_schema

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def assert_accepted(schema):
    """The rules that providers are reported to answer 400 for."""
    jsonschema.Draft202012Validator.check_schema(json.loads(json.dumps(schema, allow_nan=False)))
    assert schema["type"] == "object" and isinstance(schema["properties"], dict)
    assert not schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not", "$ref"}
    assert set(schema.get("required", ())) <= schema["properties"].keys()
    nodes = [schema]
    for node in nodes:
        assert "array" not in node.get("type", ()) or isinstance(node["items"], dict)
        nodes += [each for key in ("properties", "$defs") for each in node.get(key, {}).values()]
        nodes += [each for key in ("anyOf", "oneOf", "allOf", "prefixItems") for each in node.get(key, ())]
        nodes += [node[key] for key in ("items", "additionalProperties") if isinstance(node.get(key), dict)]


def fields(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


@pytest.mark.parametrize(
    ("schema", "arguments"),
    [
        ({"anyOf": [fields("a", a=TEXT), fields("b", a=NUMBER, b=TEXT), {"type": "null"}]}, {"a": 1, "b": "x"}),
        ({**fields(a=TEXT, b=TEXT), "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"b": "x"}),
        ({"allOf": [fields("a", a=TEXT), {"$ref": "#/$defs/B"}], "$defs": {"B": fields(b=TEXT)}}, {"a": "", "b": ""}),
        ({"$ref": "#/$defs/N", "$defs": {"N": fields(next={"$ref": "#/$defs/N"})}}, {"next": {}}),
        (fields(a={"type": ["array", "null"]}, b={"type": "array", "items": [TEXT, NUMBER]}), {"b": ["x", 1]}),
        (fields("c", a=True, b={"type": "int", "required": True, "exclusiveMinimum": True}), {"b": 1, "c": 1}),
        (fields(a={"$ref": "other.json"}, b={"type": "any", "description": None, "default": float("inf")}), {"a": 1}),
        (fields(type=TEXT, items=TEXT, required=TEXT), {"type": "x", "items": "y", "required": "z"}),
    ],
)
def test_an_odd_schema_is_accepted_and_still_takes_its_arguments(schema, arguments):
    adapted = portable_schema(schema)
    assert_accepted(adapted)
    jsonschema.validate(arguments, adapted)
    assert arguments.keys() <= adapted["properties"].keys()


async def test_our_own_schemas_are_adapted_on_the_wire():
    def plot(point: tuple[int, str], limit: float = float("inf")): ...

    either = tool(lambda **_: None, name="find", schema={"anyOf": [fields("a", a=TEXT), fields("b", b=TEXT)]})
    async with Provider(respond=lambda exchange: "Hi.") as provider:
        model = Model("openai/m", base_url=f"{provider.url}/v1")
        async with Orchestrator(standard=model, tools=[plot, either]) as agent:
            await agent.run("go", plan=False)
    schemas = [each["function"]["parameters"] for each in provider.exchanges[0].body["tools"]]
    for schema in schemas:
        assert_accepted(schema)
    assert schemas[1]["description"] == 'Give the fields ["a"] or ["b"].'


@settings(derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck))
@given(
    st.dictionaries(
        st.sampled_from(["a", "schema", "_b", "type"]), st.tuples(typed_values(), st.booleans()), max_size=3
    )
)
def test_any_signature_is_accepted_and_its_arguments_arrive(parameters):
    received = []

    async def f(**arguments):
        received.append(arguments)

    f.__signature__ = inspect.Signature(
        [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, annotation=kind, **{"default": None} if optional else {}
            )
            for name, ((kind, _), optional) in parameters.items()
        ]
    )
    written = {
        name: TypeAdapter(kind).dump_python(value, mode="json") for name, ((kind, value), _) in parameters.items()
    }
    schema = portable_schema(tool(f).spec.parameters)
    assert_accepted(schema)
    jsonschema.validate(written, schema)
    agent_of(ScriptedBackend(Call("f", **written), "ok"), tools=[f]).run_sync("go", route="standard")
    assert received == [{name: value for name, ((_, value), _) in parameters.items()}]


@pytest.mark.parametrize("reference", ["#/anyOf/0/properties/a", "#/components/tags"])
def test_a_reference_outside_the_definitions_still_leads_to_a_mended_schema(reference):
    options = [{"properties": {"a": {"type": "array"}}}, {"properties": {"b": {"$ref": reference}}}]
    sent = portable_schema({"anyOf": options, "components": {"tags": {"type": "array"}}})
    name = sent["properties"]["b"]["$ref"].removeprefix("#/$defs/")
    assert sent["$defs"][name] == {"type": "array", "items": {}}
