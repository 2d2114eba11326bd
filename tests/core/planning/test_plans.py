"""Plans written by hand: scheduling, references, and what each step sees."""

import random

import pytest
from pydantic import BaseModel
from tests.support import about, agent_of, by_step, nap, seen, statuses

from gearshift import Plan, Step, ToolError
from gearshift.testing import Call, ScriptedBackend

pytestmark = pytest.mark.looptime


async def echo(value: object) -> object:
    return value


async def fail() -> str:
    raise ToolError("The disk is full.")


def given(id, value, **options):
    return Step(id=id, tool=echo, args={"value": value}, **options)


async def test_there_are_no_waves():
    steps = [
        Step(id="A", tool=nap, args={"seconds": 0.1}),
        Step(id="B", tool=nap, args={"seconds": 1}),
        Step(id="C", tool=nap, args={"seconds": 1}, needs=["A"]),
    ]
    result = await agent_of(ScriptedBackend("done")).run("go", plan=Plan(steps), route="standard")
    assert (result.output, result.timing.wall) == ("done", about(1.1))


@pytest.mark.parametrize(
    ("written", "filled"),
    [
        ("${1} ${10}", "A J"),
        ({"xs": ["${1}"]}, {"xs": ["A"]}),
        ("costs $5 or $1 in ${HOME}", "costs $5 or $1 in ${HOME}"),
        ("say ${quoting}", "say ${1}"),
        ("${data}", {"n": 3, "xs": [4, 5]}),
        ("${data.n}", 3),
        ("${data.xs[1]} and ${data.xs.0}", "5 and 4"),
    ],
)
async def test_references_are_filled_in_one_pass(written, filled):
    async def quoting() -> str:
        return "${1}"

    sources = [
        given("1", "A"),
        given("10", "J"),
        given("data", {"n": 3, "xs": [4, 5]}),
        Step(id="quoting", tool=quoting),
    ]
    last = given("last", written, needs=[step.id for step in sources])
    result = await agent_of(ScriptedBackend()).run("go", plan=Plan([*sources, last]))
    assert result.steps[-1].output == filled


async def test_a_reference_implies_a_need_and_reads_typed_output():
    class Wait(BaseModel):
        seconds: int

    steps = [Step(id="b", tool=nap, args={"seconds": "${a.seconds}"}), Step(id="a", task="How long?", output=Wait)]
    result = await agent_of(ScriptedBackend(Wait(seconds=2))).run("go", plan=Plan(steps), route="standard")
    assert result.output == "slept 2"


async def test_a_missing_field_fails_the_step_by_name():
    result = await agent_of(ScriptedBackend()).run("go", plan=Plan([given("a", {"x": 1}), given("b", "${a.y}")]))
    assert (result.status, statuses(result)) == ("partial", {"a": "ok", "b": "failed"})
    assert "${a.y}" in result.reason


async def test_a_failure_skips_what_needs_it_and_nothing_else():
    steps = [Step(id="a", tool=fail), given("b", 1, needs=["a"]), Step(id="c", tool=nap, args={"seconds": 1})]
    result = await agent_of(ScriptedBackend()).run("go", plan=Plan(steps))
    assert (result.status, statuses(result)) == ("partial", {"a": "failed", "b": "skipped", "c": "ok"})
    assert "'a'" in result.steps[1].reason
    assert "The disk is full." in result.reason


async def test_a_step_sees_the_task_and_the_outputs_it_needs_and_no_more():
    replies = {"a": [Call("nap", seconds=7), "ALPHA"], "b": ["BETA"], "c": ["GAMMA"], "answer": ["done"]}
    model = ScriptedBackend(then=lambda request: replies[request.step_id].pop(0))
    steps = [Step(id="a", task="First."), Step(id="b", task="Aside."), Step(id="c", task="Third.", needs=["a"])]
    await agent_of(model, tools=[nap]).run("THE TASK", plan=Plan(steps), route="standard")
    shown = {request.step_id: seen(request) for request in model.requests}
    assert all(text in shown["c"] for text in ("THE TASK", "Third.", "ALPHA"))
    assert not any(text in shown["c"] for text in ("BETA", "slept 7"))
    assert all(text in shown["answer"] for text in ("BETA", "GAMMA"))


async def test_a_step_has_its_own_route_and_tools():
    fast = ScriptedBackend("done")
    agent = agent_of(ScriptedBackend(), fast=fast, tools=[nap, echo])
    await agent.run("go", plan=Plan([Step(id="a", task="x", route="fast", tools=["echo"])]))
    assert [spec.name for spec in fast.requests[0].tools] == ["echo", "read_output"]


async def test_an_answer_that_the_final_check_refuses_is_still_the_output():
    agent = agent_of(ScriptedBackend(then=by_step(a="notes", b="the answer")))
    plan = Plan([Step(id="a", task="x"), Step(id="b", task="y", needs=["a"])])
    result = await agent.run("go", plan=plan, route="standard", check=lambda answer: False)
    assert (result.status, result.output) == ("check_failed", "the answer")


@pytest.mark.parametrize("seed", range(10))
async def test_any_plan_takes_as_long_as_its_longest_chain(seed):
    chance, steps, ends = random.Random(seed), [], {}
    for name in "abcdefghijkl":
        needs, seconds = [each for each in ends if chance.random() < 0.25], chance.randint(1, 9)
        ends[name] = seconds + max((ends[need] for need in needs), default=0)
        steps.append(Step(id=name, tool=nap, args={"seconds": seconds}, needs=needs))
    chance.shuffle(steps)
    result = await agent_of(ScriptedBackend("done")).run("go", plan=Plan(steps), route="standard")
    assert (result.status, result.timing.wall) == ("ok", about(max(ends.values())))
