"""Tools: their schemas, how they run, and how their failures reach the model."""

import asyncio
import threading
from functools import partial
from typing import Literal

import pytest
from pydantic import BaseModel
from tests.support import about, agent_of, assert_valid_history, nap, tool_results

from gearshift import Limits, ToolError, tool
from gearshift.testing import Call, ScriptedBackend

virtual = pytest.mark.looptime


class Point(BaseModel):
    x: int


async def use(tools, *calls, **options):
    """Run one turn of calls. Returns the result, and the tools' results as the model got them."""
    model = ScriptedBackend(list(calls), "done")
    result = await agent_of(model, tools=tools, **options).run("go", route="standard")
    assert result.status == "ok"
    assert_valid_history(result.messages)
    return result, tool_results(model.requests[1].messages)


async def test_the_schema_comes_from_the_signature_and_docstring():
    def weather(city: str, unit: Literal["C", "F"] = "C") -> str:
        """Current weather.

        Args:
            city: Its English name.
        """

    model = ScriptedBackend("done")
    await agent_of(model, tools=[weather]).run("go", route="standard")
    spec, *_ = model.requests[0].tools
    assert (spec.name, spec.description, spec.parameters["required"]) == ("weather", "Current weather.", ["city"])
    assert spec.parameters["properties"] == {
        "city": {"type": "string", "description": "Its English name."},
        "unit": {"type": "string", "enum": ["C", "F"], "default": "C"},
    }


async def test_arguments_arrive_as_their_types_and_results_leave_as_json():
    def move(point: Point, /, by: int = 1, *, schema: str, model_config: int = 0) -> Point:
        return Point(x=point.x + by + len(schema))

    _, [moved] = await use([move], Call("move", point={"x": 1}, schema="abc"))
    assert (moved.text, moved.is_error) == ('{"x": 5}', False)


async def test_json_in_a_string_is_decoded_only_where_a_container_is_wanted():
    async def show(paths: list[str], text: str) -> str:
        return repr((paths, text))

    _, [shown] = await use([show], Call("show", paths='["a"]', text="[1]"))
    assert shown.text == "(['a'], '[1]')"


async def test_methods_and_partials_are_tools():
    class Shop:
        async def price(self, item: str) -> str:
            return f"{item}: 3"

    _, results = await use([Shop().price, partial(nap, seconds=0)], Call("price", item="tea"), Call("nap"))
    assert [each.text for each in results] == ["tea: 3", "slept 0"]


async def test_a_tool_can_be_renamed_and_keeps_what_it_declared():
    first = tool(nap, read_only=True, description="Rest.")
    result, [slept] = await use([first, tool(first, name="doze")], Call("doze", seconds=0))
    assert (slept.text, result.effects) == ("slept 0", [])
    assert await first(0) == "slept 0"


async def test_sync_tools_run_side_by_side_off_the_loop():
    barrier = threading.Barrier(3, timeout=10)

    def meet() -> int:
        return barrier.wait()

    _, results = await use([meet], *[Call("meet")] * 3)
    assert sorted(each.text for each in results) == ["0", "1", "2"]


@virtual
async def test_calls_overlap_and_results_keep_call_order():
    result, results = await use([nap], *(Call("nap", seconds=seconds) for seconds in (3, 1, 2)))
    assert [each.text.splitlines()[0] for each in results] == ["slept 3", "slept 1", "slept 2"]
    assert result.timing.wall == about(3)


@virtual
async def test_calls_overlap_only_up_to_the_cap():
    result, _ = await use([nap], *[Call("nap", seconds=1)] * 5, limits=Limits(concurrent_tools=2))
    assert result.timing.wall == about(3)


@virtual
async def test_a_timeout_is_a_result_and_runs_from_the_calls_own_start():
    calls = Call("nap", seconds=60), Call("nap", seconds=1.5)
    result, [late, fine] = await use([tool(nap, timeout=2)], *calls, limits=Limits(concurrent_tools=1))
    assert (late.is_error, fine.is_error, result.timing.wall) == (True, False, about(3.5))
    assert "Timed out after 2 s" in late.text
    assert [effect.status for effect in result.effects] == ["unknown", "done"]


async def test_a_sync_tool_that_times_out_is_left_behind():
    release = threading.Event()
    stuck = tool(lambda: release.wait(60), name="stuck", timeout=0.05)
    result, [late] = await use([stuck], Call("stuck"))
    release.set()
    assert "may have taken effect" in late.text
    assert result.effects[0].status == "unknown"


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (Call("nap"), "seconds: Field required"),
        (Call("nap", seconds="soon"), "seconds: Input should be a valid number"),
        (Call("nap", seconds=1, deep=True), "deep: Extra inputs"),
        (Call("nip", seconds=1), "Did you mean 'nap'?"),
    ],
)
async def test_a_bad_call_goes_back_to_the_model_without_running(call, told):
    result, [refused] = await use([nap], call)
    assert refused.is_error
    assert told in refused.text
    assert result.effects == []


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("error", "told"),
    [
        (ValueError("no such city"), "ValueError: no such city"),
        (ToolError("Try Oslo."), "Try Oslo."),
        (TimeoutError("upstream"), "TimeoutError: upstream"),
        (SystemExit(2), "SystemExit: 2"),
        (asyncio.CancelledError("its own task"), "CancelledError: its own task"),
    ],
)
async def test_an_exception_goes_back_to_the_model_and_spares_other_calls(error, told, is_async):
    def fail():
        raise error

    async def fail_on_the_loop():
        raise error

    failing = tool(fail_on_the_loop if is_async else fail, name="fail")
    _, results = await use([failing, nap], Call("fail"), Call("nap", seconds=0), Call("fail"))
    assert [(each.is_error, each.text) for each in results] == [(True, told), (False, "slept 0"), (True, told)]


@virtual
async def test_huge_output_keeps_its_head_and_tail():
    async def dump() -> str:
        return "HEAD" + "x" * 2_000_000 + "TAIL"

    _, [shown] = await use([dump], Call("dump"), limits=Limits(tool_output=1_000))
    assert (shown.text[:4], shown.text[-4:]) == ("HEAD", "TAIL")
    assert len(shown.text) < 1_200
