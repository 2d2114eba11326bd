"""What a run is given beside its task: history, deps, allow and images."""

import pytest
from tests.support import about, agent_of, assert_valid_history, nap, seen, tool_results

from gearshift import Budget, Cascade, Context, Image, ModelError, Orchestrator, Plan, Step
from gearshift.testing import Call, ScriptedBackend

pytestmark = pytest.mark.looptime
PNG = b"\x89PNG\r\n\x1a\n"
ONE_STEP = {"steps": [{"id": "a", "task": "Do it."}]}


async def test_history_goes_on_with_call_ids_that_stay_unique():
    model = ScriptedBackend(Call("nap", seconds=1), "one", Call("nap", seconds=2), "two")
    agent = agent_of(model, tools=[nap])
    first = await agent.run("first", route="standard")
    second = await agent.run("second", route="standard", history=first.messages)
    assert len(first.messages) == 4
    assert second.messages[:4] == first.messages == list(model.requests[2].messages[:4])
    assert_valid_history(second.messages)


async def test_a_planned_run_reads_history_and_leaves_one_that_tells_of_its_effects():
    planner, standard = ScriptedBackend(ONE_STEP), ScriptedBackend("Noted.", Call("nap", seconds=2), "done")
    agent = agent_of(standard, planner=planner, tools=[nap])
    first = await agent.run("My name is Ada.", route="standard")
    second = await agent.run("Greet me.", route="standard", plan=True, history=first.messages)
    assert "Ada" in seen(planner.requests[0])
    assert "Ada" in seen(standard.requests[1])
    assert [message.role for message in second.messages] == ["user", "assistant", "user", "notice", "assistant"]
    assert "slept 2" in second.messages[3].text


async def test_tools_and_checks_are_given_a_context_that_the_model_never_sees():
    contexts = []

    async def look(key: str, context: Context[dict]) -> str:
        contexts.append(context)
        return context.deps[key]

    async def check(answer, context: Context[dict]):
        contexts.append(context)
        return answer == context.deps["a"]

    model = ScriptedBackend([Call("look", key="a"), Call("look", key="a")], "apple")
    agent = agent_of(model, tools=[look])
    result = await agent.run("go", route="fast", deps={"a": "apple"}, check=check, run_id="r", budget=Budget(seconds=9))
    assert result.status == "ok"
    assert [message.text.splitlines()[0] for message in tool_results(result.messages)] == ["apple", "apple"]
    assert list(model.requests[0].tools[0].parameters["properties"]) == ["key"]
    assert {(each.run_id, each.step_id) for each in contexts} == {("r", result.steps[0].id)}
    assert len({each.idempotency_key for each in contexts}) == 3
    assert contexts[0].seconds_left == about(9)


async def test_allow_binds_the_planner_and_pinned_routes():
    agent = agent_of(ScriptedBackend(), planner=ScriptedBackend(), fast=ScriptedBackend(ONE_STEP, "done"))
    result = await agent.run("go", plan=True, route=Cascade("standard"), allow=lambda model: model.id == "fast")
    assert result.output == "done"


async def test_allow_binds_failover():
    forbidden = ScriptedBackend("leak")
    agent = agent_of(forbidden, fast=ScriptedBackend(then=ModelError("down")))
    with pytest.raises(ModelError, match="down"):
        await agent.run("go", route="fast", allow=lambda model: model.id == "fast")
    assert not forbidden.requests


@pytest.mark.parametrize("plan", [False, Plan([Step(id="a", task="Look.")])])
async def test_images_reach_the_model(plan, tmp_path):
    (tmp_path / "a.png").write_bytes(PNG)
    image, model = Image.from_file(tmp_path / "a.png"), ScriptedBackend("a cat")
    await agent_of(model).run(["What is this?", image], route="standard", plan=plan)
    assert image.url.startswith("data:image/png;base64,")
    assert model.requests[0].messages[-1].images == (image,)


async def test_an_image_alone_is_a_task():
    assert (await agent_of(ScriptedBackend("a cat")).run([Image.from_bytes(PNG)], route="fast")).output == "a cat"


async def test_a_prompt_goes_to_a_model_whose_window_holds_it():
    agent = Orchestrator(fast=ScriptedBackend().model("small", window=100), standard=ScriptedBackend("ok").model("big"))
    assert (await agent.run("word " * 500, route="fast")).steps[0].model == "big"
