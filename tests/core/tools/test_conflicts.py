import asyncio
import random
import threading

import anyio
import pytest
from tests.support import about, agent_of, nap, tool_results

from gearshift import Budget, Limits, Plan, Step, tool
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime


def store_tools(store):
    """Each takes time between reading and writing, so that any overlap of conflicting calls changes the outcome."""

    @tool(reads="key")
    async def get(key: str, seconds: float = 1):
        before = store.get(key, "")
        await anyio.sleep(seconds)
        return f"{before}|{store.get(key, '')}"

    @tool(writes="key")
    async def add(key: str, text: str, seconds: float = 1):
        before = store.get(key.removeprefix("./"), "")
        await anyio.sleep(seconds)
        store[key.removeprefix("./")] = before + text

    @tool(reads=lambda source: source, writes=lambda target: [target])
    async def copy(source: str, target: str, seconds: float = 1):
        await anyio.sleep(seconds)
        store[target] = store.get(source, "")

    @tool(exclusive=True)
    async def shout(seconds: float = 1):
        before = dict(store)
        await anyio.sleep(seconds)
        store.update({key: text.swapcase() for key, text in before.items()})

    return {each.name: each for each in (get, add, copy, shout)}


def random_call(chance, number):
    key, other = chance.choices("abc", k=2)
    seconds = chance.choice([0, 0.1, 0.5, 2])
    return chance.choice(
        [Call("get", key=key, seconds=seconds), Call("add", key=key, text=f"t{number}", seconds=seconds)] * 3
        + [Call("copy", source=key, target=other, seconds=seconds), Call("shout", seconds=seconds)]
    )


@pytest.mark.parametrize("seed", range(60))
async def test_the_outcome_equals_running_the_calls_in_order(seed):
    chance = random.Random(seed)
    calls = [random_call(chance, number) for number in range(chance.randint(2, 14))]
    in_order, together = {}, {}
    expected = [await store_tools(in_order)[call.name](**call.arguments) or "Done." for call in calls]

    backend = ScriptedBackend(Turn(calls=calls, seconds=chance.choice([0, 3])), "done")
    limits = Limits(concurrent_tools=chance.choice([1, 2, 16]))
    agent = agent_of(backend, tools=store_tools(together).values(), limits=limits)
    result = await agent.run("go", budget=Budget(seconds=1_000))
    assert result.status == "ok"
    assert [message.text.splitlines()[0] for message in tool_results(result.messages)] == expected
    assert together == in_order


@pytest.mark.parametrize("seed", range(15))
async def test_concurrent_runs_lose_no_write_and_do_not_deadlock_when_some_are_cut_short(seed):
    chance, store = random.Random(seed), {}

    def reply(request):
        if len(request.messages) > 1:
            return "done"
        return [Call("add", key=key, text="x", seconds=chance.random()) for key in chance.sample("abc", 3)]

    agent = agent_of(ScriptedBackend(then=reply), tools=store_tools(store).values())
    results = await asyncio.gather(*(agent.run("go", budget=Budget(seconds=s)) for s in [1_000, 1.1, 2.3] * 3))
    assert all(result.status == "ok" for result in results[::3])
    done = [effect for result in results for effect in result.effects if effect.status == "done"]
    assert sum(map(len, store.values())) == len(done)


async def test_calls_overlap_unless_they_conflict():
    calls = [Call("add", key="a", text="1"), Call("add", key="b", text="2"), Call("get", key="a"), Call("get", key="a")]
    result = await agent_of(ScriptedBackend(calls, "done"), tools=store_tools({}).values()).run("go")
    assert result.timing.wall == about(2)


async def test_keys_are_paths_and_order_holds_across_steps():
    store = {}
    steps = [
        Step(id="one", tool="add", args={"key": "f", "text": "A"}),
        Step(id="two", tool="add", args={"key": "./f", "text": "B"}),
        Step(id="folder", tool="get", args={"key": "."}),
    ]
    result = await agent_of(ScriptedBackend("done"), tools=store_tools(store).values()).run("go", plan=Plan(steps))
    assert (store, result.timing.wall) == ({"f": "AB"}, about(3))


async def test_an_exclusive_call_runs_alone():
    calls = [Call("nap", seconds=1), Call("shout"), Call("nap", seconds=1)]
    result = await agent_of(ScriptedBackend(calls, "done"), tools=[nap, *store_tools({}).values()]).run("go")
    assert result.timing.wall == about(3)


async def test_a_run_inside_a_tool_inherits_its_locks_slot_and_deadline():
    store = {}

    @tool(exclusive=True)
    async def delegate():
        inner = await agent.run("inner")
        return inner.output

    backend = ScriptedBackend([Call("delegate"), Call("get", key="a")], Call("add", key="a", text="x"), "added", "done")
    agent = agent_of(backend, tools=[delegate, *store_tools(store).values()], limits=Limits(concurrent_tools=1))
    result = await agent.run("outer", budget=Budget(seconds=50))
    assert [message.text.splitlines()[0] for message in tool_results(result.messages)] == ["added", "x|x"]
    assert "49.0 s left" in backend.requests[2].messages[-1].text


@pytest.mark.looptime(False)
async def test_a_thread_that_timed_out_keeps_its_resource_until_it_really_ends():
    release, order = threading.Event(), []

    @tool(writes="key", timeout=0.05)
    def slow(key: str):
        release.wait(10)
        order.append("slow")

    @tool(writes="key")
    async def quick(key: str):
        order.append("quick")

    def second_turn(request):
        assert "Timed out" in request.messages[-1].text
        asyncio.get_running_loop().call_later(0.05, release.set)
        return Call("quick", key="a")

    result = await agent_of(ScriptedBackend(Call("slow", key="a"), second_turn, "done"), tools=[slow, quick]).run("go")
    assert order == ["slow", "quick"]
    assert [effect.status for effect in result.effects] == ["unknown", "done"]
