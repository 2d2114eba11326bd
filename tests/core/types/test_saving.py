"""Any result that a run returns can be saved and loaded."""

import math
import os
import sqlite3
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, Json, computed_field
from tests.support import agent_of, tool_results

from gearshift import (
    Budget,
    Cascade,
    Council,
    Ensemble,
    GearshiftError,
    Image,
    Message,
    ModelError,
    Plan,
    Race,
    Result,
    Specialist,
    Step,
)
from gearshift.testing import Call, ScriptedBackend, Turn

LATIN = os.fsdecode(b"caf\xe9")
CYCLE = []
CYCLE.append(CYCLE)
ODD = [LATIN, math.nan, math.inf, b"\xff\0", Decimal("1.10"), np.bool_(True), CYCLE, object(), 10**30, sqlite3]
VALUES = st.recursive(
    st.sampled_from([*ODD, Image("https://example.com/a.png"), None, {1}]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from([LATIN, 1, (1, 2), None]), inner, max_size=2)
    ),
    max_leaves=3,
)
ROUTES = [
    None,
    "standard",
    Cascade("fast", "standard"),
    Race("fast", "standard"),
    Ensemble(drafts=2),
    Council("a", "b"),
]
REPLIES = ['{"n": 1}', "Prose.", Turn("cut", finish="length"), ModelError(LATIN, fault="refused")]


class Count(BaseModel):
    n: int


@settings(derandomize=True, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck))
@given(
    VALUES,
    st.sampled_from(ROUTES),
    st.lists(st.sampled_from(REPLIES), min_size=2, max_size=2),
    st.sampled_from([str, Count]),
    st.sampled_from([None, Budget(seconds=0), Budget(seconds=math.inf, risk=0)]),
    st.booleans(),
    st.booleans(),
)
def test_any_result_is_saved_and_loaded(value, route, replies, output, budget, planned, raises):
    async def look(name: str = ""):
        if raises:
            raise KeyError(value)
        return value

    def reply(request):
        if request.purpose == "step" and request.tools and not tool_results(request.messages):
            return Call("look", name=LATIN)
        return replies[request.purpose == "draft"]

    model = ScriptedBackend(then=reply)
    agent = agent_of(model, fast=model, tools=[look], specialists={name: Specialist(name) for name in "ab"})
    plan = planned and Plan([Step(id="a", tool="look"), Step(id="b", task="Use ${a}.")])
    try:
        options = {"route": route, "plan": plan, "budget": budget, "history": [Message("system", LATIN)]}
        result = agent.run_sync(LATIN, output=output, **options)
    except GearshiftError as error:
        result = error.result
    loaded = Result[output].model_validate_json(saved := result.model_dump_json())
    assert (loaded.status, loaded.output, len(loaded.messages)) == (result.status, result.output, len(result.messages))
    assert loaded.model_dump_json() == saved


class ReadByAlias(BaseModel):
    name: str = Field("", validation_alias="fullName")


class WrittenByAlias(BaseModel):
    name: str = Field("", serialization_alias="fullName")


class Computed(BaseModel):
    model_config = ConfigDict(extra="forbid")
    name: Json[list[int]]

    @computed_field
    def size(self) -> int:
        return len(self.name)


@pytest.mark.parametrize(
    ("kind", "reply"),
    [(ReadByAlias, {"fullName": "Ada"}), (WrittenByAlias, {"name": "Ada"}), (Computed, {"name": "[1]"})],
)
async def test_an_output_that_is_not_written_as_it_is_read_loads_equal(kind, reply):
    result = await agent_of(ScriptedBackend(reply)).run("go", output=kind, route="standard")
    assert result.output.name and Result[kind].model_validate_json(result.model_dump_json()).output == result.output
