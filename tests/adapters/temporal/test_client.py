import asyncio
import os
from datetime import date

import pytest
from pydantic import BaseModel, Field
from tests.adapters.temporal import shop
from tests.adapters.temporal.cluster import free_port, until
from tests.provider import Answer, Call, Failure

from gearshift import (
    Budget,
    Cascade,
    ConfigError,
    Context,
    GearshiftError,
    Image,
    Limits,
    ModelError,
    Orchestrator,
    Plan,
    Race,
    Result,
    Step,
    Task,
)
from gearshift_adapters.temporal import Client, Worker
from gearshift_adapters.temporal.journal import read_entries
from gearshift_adapters.temporal.payloads import unpack


class Invoice(BaseModel):
    total: int
    due: date = Field(validation_alias="by")


def within_limit(invoices: list[Invoice], context: Context) -> bool:
    return invoices[0].total <= context.deps["limit"]


async def test_a_result_is_the_one_a_local_run_gives(serving, client, provider, ledger):
    local = await shop.shop(provider.url, ledger).run("tea")
    async with serving():
        result = await client.run("tea")
        again = await asyncio.to_thread(client.run_sync, "tea")
    assert isinstance(result, Result)
    assert (result.status, result.output, again.output) == ("ok", "Sent tea.", "Sent tea.")
    assert (repr(result.messages), result.effects, result.cost) == (repr(local.messages), local.effects, local.cost)
    assert result.timing.wall > 0


async def test_types_checks_and_deps_go_by_name(serving, client, provider):
    reply = '{"value": [{"total": 7, "by": "2030-01-02"}]}'
    provider.play(*[reply] * 8)
    deps = {"rich": {"limit": 10}, "poor": {"limit": 1}}
    async with serving(outputs=[list[Invoice]], checks=[within_limit], deps=deps):
        typed = await client.run("bill", output=list[Invoice], check=within_limit, deps="rich", route="standard")
        plain = await client.run("bill", output="list[Invoice]", check="within_limit", deps="poor", route="standard")
    assert (typed.status, typed.output) == ("ok", [Invoice(total=7, by=date(2030, 1, 2))])
    assert (plain.status, plain.output) == ("check_failed", [{"total": 7, "due": "2030-01-02"}])


async def test_plans_routes_history_and_images_travel(serving, client, provider, ledger):
    provider.play("Hello.", "7")
    route = Cascade("fast", "standard")
    plan = Plan(
        [Step(id="pay", tool="charge", args={"order": "tea"}), Step(id="say", task="${pay}?", output=int, route=route)]
    )
    async with serving():
        first = await client.run(["Hé", Image.from_bytes(b"\x89PNG")], plan=False)
        second = await client.run("go", plan=plan, output=int, history=first.messages, budget=Budget(seconds=60))
    assert "data:image/png" in str(provider.exchanges[0].body)
    assert (second.output, second.steps[1].decision.route) == (7, route)
    assert second.messages[:2] == first.messages
    assert shop.effects(ledger) == [("charge", "tea")]


async def test_fan_outs_schemas_and_replans_travel(serving, client, provider, ledger):
    provider.play('{"orders": ["tea", "jam"]}', '{"steps": [{"id": "say", "task": "Say so."}]}', "Both paid.")
    orders = {"type": "object", "properties": {"orders": {"type": "array", "items": {"type": "string"}}}}
    steps = [
        Step(id="list", task="What is ordered?", output=orders),
        Step(id="pay", tool="charge", args={"order": "${item}"}, each="${list.orders}"),
        Step(id="next", replan=True, needs=["pay"]),
    ]
    async with serving():
        result = await client.run("go", plan=Plan(steps), route="standard")
    assert (result.status, result.output) == ("ok", "Both paid.")
    assert sorted(shop.effects(ledger)) == [("charge", "jam"), ("charge", "tea")]


async def test_bad_input_is_refused_once_and_costs_nothing(serving, client, provider, temporal, run_id):
    cases = {
        "no 'Invoice' in its outputs": {"output": Invoice},
        "no 'within_limit' in its checks": {"check": within_limit},
        "no 'rich' in its deps.*It has: poor": {"deps": "rich"},
        "no 'eu' in its allow": {"allow": "eu"},
        "Unknown tier 'quick'": {"route": "quick"},
        "allow rules out": {"allow": "nothing"},
    }
    async with serving(deps={"poor": 0}, allow={"nothing": lambda model: False}):
        for message, options in cases.items():
            with pytest.raises(ConfigError, match=message):
                await client.run("tea", run_id=run_id, **options)
            events = (await temporal.get_workflow_handle(f"gearshift/{run_id}").fetch_history()).events
            assert max(event.activity_task_started_event_attributes.attempt for event in events) == 1
        assert not provider.exchanges
        assert (await client.run("tea", run_id=run_id)).status == "ok"


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        (" ", {}, "task is empty"),
        ("tea", {"deps": {"a": 1}}, "deps stay on the worker"),
        ("tea", {"instructions": "Be brief."}, "instructions stay on the worker"),
        ("tea", {"check": lambda answer: True}, "no name to send"),
        ("tea", {"route": Cascade(Race("fast", "fast", key=len))}, "key is code"),
        ("tea", {"budget": 5}, "Give a Budget"),
        ("tea", {"budgit": 5}, "Did you mean 'budget'"),
        ("tea", {"run_id": "x" * 1000}, "up to 900 bytes"),
        pytest.param(os.urandom(2_000_000).hex(), {}, "Temporal takes 1.9 MB", id="large"),
    ],
)
async def test_what_cannot_be_sent_is_refused_before_connecting(task, options, message):
    with pytest.raises(ConfigError, match=message):
        await Client(f"127.0.0.1:{free_port()}").run(task, **options)


@pytest.mark.parametrize("address", ["", "localhost", "http://localhost:7233", "localhost:99999", "a:1/", None])
def test_a_bad_address_is_refused(address):
    with pytest.raises(ConfigError, match="host:port"):
        Client(address)


def test_a_worker_refuses_names_that_clash():
    agent = Orchestrator(standard=shop.model("http://127.0.0.1"))
    with pytest.raises(ConfigError, match="does not tell one of the outputs from another"):
        Worker(agent, outputs=[Invoice, type("Invoice", (), {})])


async def test_an_unreachable_server_is_named():
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(GearshiftError, match=f"Cannot reach Temporal at {address}: Connection refused"):
        await Client(address).run("tea")


async def test_an_unserved_queue_and_an_unknown_namespace_are_named(address, run_id, provider, ledger):
    with pytest.raises(GearshiftError, match=f"No worker serves the queue '{run_id}'"):
        await Client(address, worker_wait=0).run("tea")
    with pytest.raises(ConfigError, match="nowhere"):
        await Client(address, connect={"namespace": "nowhere"}).run("tea")
    with pytest.raises(GearshiftError, match="nowhere"):
        async with Worker(shop.shop(provider.url, ledger)).serve(address, connect={"namespace": "nowhere"}):
            await asyncio.Event().wait()


async def test_a_run_id_gives_its_stored_result_and_no_other_task(serving, client, ledger, run_id):
    async with serving():
        first, joined = await asyncio.gather(client.run("tea", run_id=run_id), client.run("tea", run_id=run_id))
    assert first == joined == await client.run("tea", run_id=run_id)
    assert shop.effects(ledger) == [("charge", "tea"), ("ship", "tea")]
    with pytest.raises(ConfigError, match="different task"):
        await client.run("coffee", run_id=run_id)


async def test_a_failure_raises_the_same_error_and_then_resumes(serving, client, provider, ledger, temporal, run_id):
    provider.play(Answer(calls=[Call("charge", {"order": "tea"})]), Failure(401, f"Bad key {shop.KEY}"))
    async with serving():
        with pytest.raises(ModelError) as raised:
            await client.run("tea", run_id=run_id)
        history = await temporal.get_workflow_handle(f"gearshift/{run_id}").fetch_history()
        journal = await read_entries(temporal, f"gearshift/{run_id}", None)
        with pytest.raises(ConfigError, match="task"):
            await client.run("coffee", run_id=run_id)
        result = await client.run("tea", run_id=run_id)
    error = raised.value
    assert (error.fault, error.status) == ("auth", 401)
    assert [(effect.tool, effect.status) for effect in error.result.effects] == [("charge", "done")]
    stored = [str(history.events), str(error), error.result.model_dump_json(), *map(unpack, journal.values())]
    assert journal and "Bad key" in stored[0] and shop.KEY not in "".join(stored)
    assert result.output == "Sent tea."
    assert shop.effects(ledger) == [("charge", "tea"), ("ship", "tea")]


async def test_a_run_that_met_its_deadline_goes_on_when_given_longer(serving, client, provider, ledger, run_id):
    provider.play(Answer(calls=[Call("charge", {"order": "tea"})]), Answer("never", first_token=60))
    async with serving(shop.shop(provider.url, ledger, limits=Limits(attempts=1))):
        late = await client.run("tea", run_id=run_id, budget=Budget(seconds=3))
        result = await client.run("tea", run_id=run_id)
    assert (late.status, result.status) == ("deadline", "ok")
    assert shop.effects(ledger) == [("charge", "tea"), ("ship", "tea")]


async def test_an_exception_in_the_workers_code_is_named_but_not_quoted(serving, client, caplog):
    def broken(model):
        raise KeyError(model.api_key)

    async with serving(allow=[broken]):
        with pytest.raises(GearshiftError, match="raised KeyError") as raised:
            await client.run("tea", allow=broken)
    assert shop.KEY not in str(raised.value)
    assert "KeyError" in caplog.text


async def test_cancelling_stops_the_run_and_it_can_be_resumed(serving, client, provider, ledger, run_id):
    provider.play(Answer(calls=[Call("charge", {"order": "tea"})]), Answer("never", first_token=60))
    async with serving():
        running = asyncio.create_task(client.run("tea", run_id=run_id))
        await until(lambda: len(provider.exchanges) == 2)
        running.cancel()
        await until(provider.exchanges[1].disconnected.is_set)
        await asyncio.wait([running])
        assert running.cancelled()
        assert (await client.run("tea", run_id=run_id)).output == "Sent tea."
    assert shop.effects(ledger) == [("charge", "tea"), ("ship", "tea")]


async def test_map_reads_lazily_and_outlives_a_failure(serving, client, run_id):
    read = []

    def tasks():
        for task in [Task("bad", "tea", deps="missing"), Task("blank", ""), *(f"order{n}" for n in range(6))]:
            read.append(task)
            yield task

    async with serving(), client.map(tasks(), concurrency=2, run_id=run_id) as results:
        found = {}
        async for result in results:
            found[result.task_id] = result
            assert len(read) <= len(found) + 3
    assert [found.pop(name).error for name in ("bad", "blank")] == ["ConfigError"] * 2
    assert {name: result.output for name, result in found.items()} == {str(n + 2): f"Sent order{n}." for n in range(6)}
    assert found["2"].run_id == f"{run_id}/2"


async def test_map_keeps_within_its_cap(serving, client, provider):
    provider.play(*["Fine."] * 12)
    with pytest.raises(ConfigError, match="needs a smaller one on each"):
        client.map(["hi"], usd=1)
    async with serving(), client.map(["hi"] * 12, usd=1.1, budget=Budget(usd=1)) as results:
        found = [result async for result in results]
    assert [result.status for result in found] == ["ok"] * 5 + ["limit"] * 7  # each costs 0.025, and needs 1 free
    assert len(provider.exchanges) == 5
