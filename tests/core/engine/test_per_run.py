"""Instructions and tools that belong to one run."""

import asyncio

import anyio
import pytest
from tests.core.journal.crashing import Memory
from tests.support import agent_of, tool_results, watch

from gearshift import Budget, ConfigError, Context, Plan, Race, Specialist, Step, Task
from gearshift.testing import Call, ScriptedBackend

pytestmark = pytest.mark.looptime


def shared() -> str:
    return "shared"


def private() -> str:
    return "private"


def offered(request):
    return [spec.name for spec in request.tools if spec.name not in ("read_output", "make_plan")]


async def test_a_runs_instructions_and_tools_add_to_the_orchestrators_for_that_run_alone():
    model = ScriptedBackend(Call("private"), "one", "two")
    agent = agent_of(model, tools=[shared], instructions="Be brief.")
    first, _ = await watch(agent, "Go.", instructions="Speak French.", tools=[private])
    await agent.run("Go.")
    assert tool_results(first.messages)[0].text == "private"
    assert model.requests[0].system.startswith("Be brief.\n\nSpeak French.")
    assert list(map(offered, model.requests)) == [["shared", "private"], ["shared", "private"], ["shared"]]
    assert "French" not in model.requests[2].system


async def test_instruction_functions_see_the_runs_deps_and_are_asked_once():
    asked = []

    async def greeting(context: Context[str]) -> str:
        asked.append(context.run_id)
        await anyio.sleep(1)
        return f"You serve {context.deps}."

    model = ScriptedBackend(then=lambda request: request.system if tool_results(request.messages) else Call("shared"))
    agent = agent_of(model, tools=[shared], instructions=greeting)
    options = {"instructions": lambda context: f"Sign as {context.deps.upper()}.", "route": Race("fast", "standard")}
    ada, bob = await asyncio.gather(*(agent.run("Go.", deps=name, run_id=name, **options) for name in ("ada", "bob")))
    assert ada.output.startswith("You serve ada.\n\nSign as ADA.")
    assert bob.output.startswith("You serve bob.\n\nSign as BOB.")
    assert sorted(asked) == ["ada", "bob"]


async def test_the_planner_and_its_steps_have_the_runs_tools_and_instructions():
    planner = ScriptedBackend({"steps": [{"id": "a", "tool": "private", "args": {}, "needs": []}]})
    agent = agent_of(ScriptedBackend(), planner=planner)
    result = await agent.run("Go.", plan=True, tools=[private], instructions=lambda context: "Speak French.")
    assert result.output == "private"
    assert "Speak French." in planner.requests[0].system
    own = Plan([Step(id="a", tool="private")])
    assert (await agent.run("Go.", plan=own, tools=[private])).output == "private"


async def test_a_specialist_with_its_own_tools_keeps_to_them():
    model = ScriptedBackend("ok")
    agent = agent_of(model, specialists={"clerk": Specialist("Files", tools=[shared])})
    await agent.run("Go.", route="clerk", tools=[private], instructions="Speak French.")
    assert offered(model.requests[0]) == ["shared"]
    assert "Speak French." in model.requests[0].system


async def test_each_task_of_a_map_has_them():
    model = ScriptedBackend(then=lambda request: f"{request.system.splitlines()[0]} {offered(request)}")
    tasks = [Task("1", "Go.", deps="ada"), Task("2", "Go.", deps="bob")]
    async with agent_of(model).map(tasks, tools=iter([private]), instructions=lambda c: c.deps.title()) as results:
        assert sorted([each.output async for each in results]) == ["Ada ['private']", "Bob ['private']"]


@pytest.mark.parametrize("deps", [None, "ada"])
async def test_a_map_is_not_given_the_stored_answer_to_other_instructions(deps):
    agent, journal, answers = agent_of(ScriptedBackend("Bonjour.")), Memory(), []
    for language in ("French", "German", "French"):
        async with agent.map([Task("1", "Greet.", deps)], instructions=language, journal=journal) as results:
            answers += [each.output or each.reason async for each in results]
    assert answers[::2] == ["Bonjour."] * 2
    assert "different deps or instructions" in answers[1]


async def test_slow_instructions_end_at_the_deadline():
    async def slow(context):
        await anyio.sleep(60)

    result = await agent_of(ScriptedBackend(), instructions=slow).run("Go.", budget=Budget(seconds=2))
    assert result.status == "deadline"
    assert result.timing.wall < 3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"instructions": 7}, "not a int"),
        ({"instructions": lambda: "text"}, "takes a Context"),
        ({"instructions": lambda context: None}, "returned a NoneType"),
        ({"instructions": lambda context: context.deps.name}, "raised AttributeError"),
        ({"tools": [shared]}, "Two tools are named 'shared'"),
        ({"tools": private}, "takes a list"),
    ],
)
async def test_mistakes_are_named_before_a_model_is_called(options, words):
    with pytest.raises(ConfigError, match=words):
        await agent_of(ScriptedBackend(), tools=[shared]).run("Go.", **options)
