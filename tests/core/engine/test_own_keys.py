"""One orchestrator for many users, each with a key of their own."""

import asyncio
import gc
import logging
import traceback

import anyio
import pytest
from tests.support import about, notices, tool_results, watch

from gearshift import Budget, ConfigError, Model, ModelError, Orchestrator, Task, tool
from gearshift.forecast.learning.loops import LoopSample
from gearshift.forecast.learning.state import EffortObservation, LearnedState, LoopObservation
from gearshift.models.health import CoolDown
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime


def key_of(context):
    return f"sk-secret-{context.deps}"


async def async_key_of(context):
    return key_of(context)


def serving(reply, **options):
    backend = ScriptedBackend(then=reply)
    return backend, Orchestrator(standard=backend.model("large", api_key=async_key_of, **options))


async def test_each_run_is_sent_with_its_own_key_which_is_asked_for_once():
    asked = []

    def key(context):
        asked.append(context.deps)
        return key_of(context)

    backend = ScriptedBackend(then=lambda request: request.api_key if tool_results(request.messages) else Call("ping"))
    models = {tier: backend.model(tier, api_key=key) for tier in ("fast", "standard")}
    agent = Orchestrator(**models, tools=[tool(lambda: "pong", name="ping")])
    results = await asyncio.gather(*(agent.run("Go.", deps=name) for name in ("ada", "bob")))
    assert [each.output for each in results] == ["sk-secret-ada", "sk-secret-bob"]
    assert sorted(asked) == ["ada", "bob"]


@pytest.mark.parametrize(
    "error",
    [
        ModelError("bad key", fault="auth", status=401),
        ModelError("no credit", fault="billing", status=402),
        ModelError("slow down", fault="rate_limit", status=429, retry_after=600),
        ModelError("slow down", fault="rate_limit", status=429),
    ],
    ids=["bad key", "empty balance", "long pause", "rate limit"],
)
async def test_one_users_failures_change_nothing_for_another(error):
    def reply(request):
        return error if request.api_key.endswith("bob") else Turn(request.model.id, first_token=1)

    backend = ScriptedBackend(then=reply)
    agent = Orchestrator(standard=[backend.model(name, api_key=async_key_of) for name in ("first", "second")])
    only_first = {"allow": lambda model: model.id == "first"}
    before = await agent.explain("Go.", deps="ada")
    failures = await asyncio.gather(
        *(agent.run("Go.", deps="bob", **only_first) for _ in range(30)), return_exceptions=True
    )
    assert {each.fault for each in failures} == {error.fault}
    assert (await agent.explain("Go.", deps="ada")).forecast.seconds == pytest.approx(before.forecast.seconds, rel=0.2)
    result, events = await watch(agent, "Go.", deps="ada")
    assert (result.output, result.timing.wall, notices(events)) == ("first", about(1), [])


async def test_a_pause_binds_the_keys_later_runs_however_many_other_keys_pass():
    replies = {"sk-secret-bob": [ModelError("slow down", fault="rate_limit", retry_after=600), "late"]}
    _, agent = serving(lambda request: replies.get(request.api_key, ["ok"]).pop(0))
    with pytest.raises(ModelError):
        await agent.run("Go.", deps="bob")
    for user in range(150):
        await agent.run("Go.", deps=user)
    result = await agent.run("Go.", deps="bob", budget=Budget(seconds=1_000))
    assert result.output == "late"
    assert result.timing.wall > 590


async def test_a_models_limits_count_for_each_key():
    _, agent = serving(Turn("ok", first_token=1), requests_per_minute=1, concurrency=1)
    users = ["bob", "bob", *range(100), "bob"]
    results = await asyncio.gather(*(agent.run("Go.", deps=user) for user in users))
    seconds = sorted(round(each.timing.wall) for each in results)
    assert seconds == [1] * 101 + [61, 121]


async def test_an_outage_and_a_models_speed_are_learned_for_everybody():
    down = ModelError("down", fault="server", status=500)
    backend = ScriptedBackend(then=lambda request: down if request.model.id == "first" else Turn("ok", first_token=20))
    agent = Orchestrator(standard=[backend.model(name, api_key=async_key_of) for name in ("first", "second")])
    await asyncio.gather(*(agent.run("Go.", deps=user) for user in range(12)))
    second = await agent.explain("Go.", deps="new", allow=lambda model: model.id == "second")
    assert second.forecast.seconds > 10

    async def newcomer():
        await anyio.sleep(3)
        backend.requests.clear()
        await agent.run("Go.", deps="new")

    await asyncio.gather(newcomer(), *(agent.run("Go.", deps=user) for user in range(12)))
    assert [each.model.id for each in backend.requests if each.api_key.endswith("new")] == ["second"]


async def test_a_model_is_left_out_for_a_user_who_has_no_key_for_it():
    backend = ScriptedBackend(then=lambda request: request.model.id)
    agent = Orchestrator(
        fast=backend.model("small", api_key=lambda context: context.deps.get("small")),
        standard=backend.model("large", api_key=lambda context: context.deps.get("large")),
    )
    assert (await agent.run("Go.", deps={"small": "sk-1"}, route="standard")).output == "small"
    with pytest.raises(ModelError, match="has no key") as raised:
        await agent.run("Go.", deps={"large": " "})
    assert raised.value.fault == "auth"
    assert len(backend.requests) == 1


async def test_a_map_of_many_keys_keeps_a_bounded_number_in_flight_and_one_bad_key_fails_one_task():
    flying = peak = 0

    async def reply(request):
        nonlocal flying, peak
        flying += 1
        peak = max(peak, flying)
        await anyio.sleep(1)
        flying -= 1
        return ModelError("bad key", fault="auth") if request.api_key.endswith("-7") else "ok"

    _, agent = serving(reply)
    async with agent.map(Task(str(user), "Go.", deps=user) for user in range(200)) as results:
        failed = [each.task_id async for each in results if each.status != "ok"]
    assert failed == ["7"]
    assert peak == 64


async def test_no_key_is_stored_logged_or_quoted(tmp_path, caplog):
    def reply(request):
        return ModelError(f"{request.api_key} is revoked", fault="auth") if request.model.id == "first" else "ok"

    caplog.set_level(logging.DEBUG)
    backend = ScriptedBackend(then=reply)
    models = [backend.model(name, api_key=key_of) for name in ("first", "second")]
    async with Orchestrator(standard=models, state=tmp_path) as agent:
        result, events = await watch(agent, "Go.", deps="ada", run_id="one")
    assert any("[hidden] is revoked" in each.to_json() for each in events)
    kept = [result.model_dump_json(), repr(backend.requests), caplog.text, *(each.to_json() for each in events)]
    kept += [file.read_text("latin-1") for file in tmp_path.iterdir() if file.is_file()]
    assert "sk-secret" not in "".join(kept)


async def test_the_traceback_of_a_backends_own_error_holds_no_key():
    def reply(request):
        raise ValueError(f"{request.api_key} is malformed")

    with pytest.raises(ModelError, match="is malformed") as raised:
        await serving(reply)[1].run("Go.", deps="ada")
    assert "sk-secret" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda context: {}["sk-secret"], "raised KeyError"),
        (lambda context: b"sk-secret", "returned a bytes"),
        (lambda context: "sk-secret\r\nX-Other: 1", "not one line"),
    ],
)
async def test_a_faulty_key_function_is_named_without_its_words(function, words):
    with pytest.raises(ConfigError, match=words) as raised:
        await Orchestrator(standard=ScriptedBackend().model(api_key=function)).run("Go.")
    assert "sk-secret" not in str(raised.value) + raised.value.result.model_dump_json()


def test_a_key_function_must_take_a_context():
    with pytest.raises(ConfigError, match="takes a Context"):
        Model("openai/gpt-6-luna", api_key=lambda: "sk-1")


async def test_a_slow_key_function_ends_at_the_deadline():
    agent = Orchestrator(standard=ScriptedBackend().model(api_key=lambda context: anyio.sleep(60)))
    assert (await agent.run("Go.", budget=Budget(seconds=2))).status == "deadline"


async def test_keys_that_are_no_longer_used_are_forgotten():
    _, agent = serving("ok")
    for user in range(400):
        await agent.run("Go.", deps=user)
    gc.collect()
    assert sum(type(each) is CoolDown for each in gc.get_objects()) < 200


def test_what_is_learned_of_tools_is_bounded_and_keeps_those_in_use():
    learned, loop = LearnedState(), LoopSample(2, 100, 20, 0.1, False)
    for user in range(3_000):
        for key in ("common", f"tools of {user}"):
            learned.observe(LoopObservation(key=key, loop=loop))
            learned.observe(EffortObservation(key=key, value=user))
    assert len(learned.loops) == len(learned.efforts) == 1_000
    assert learned.effort("common", 0) < 2_999
