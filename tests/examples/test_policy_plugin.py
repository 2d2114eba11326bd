import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import anyio
import pytest
from tests.core.bulk.jobs import PRICE, Billing
from tests.core.planning.plans import plan, step
from tests.core.strategies.jobs import Files, worker

from gearshift import Budget, ConfigError, Orchestrator, Prior, Single
from gearshift.testing import Call, ScriptedBackend, Turn

PLUGIN = Path(__file__).parents[2] / "examples" / "policy_plugin"


async def test_the_example_policy_is_found_by_its_entry_point_once_installed(tmp_path, monkeypatch):
    backend = ScriptedBackend(then="hello")
    tiers = {
        "fast": backend.model("small", price=(0.1, 0.5), prior=Prior(error_rate=0.12)),
        "standard": backend.model("large", price=(2, 10), prior=Prior(error_rate=0.02)),
    }
    with pytest.raises(ConfigError, match="Unknown policy 'thrifty'"):
        Orchestrator(**tiers, policy="thrifty")

    source = shutil.copytree(PLUGIN, tmp_path / "source")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=source, check=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    monkeypatch.syspath_prepend(tmp_path / "site")

    agent = Orchestrator(**tiers, policy="thrifty")
    relaxed = (await agent.run("Name a colour", budget=Budget(risk=0.4))).steps[0].decision
    assert (relaxed.route, "cheapest" in relaxed.reason) == (Single("fast"), True)
    assert (await agent.explain("Name a colour", budget=Budget(risk=0.06))).route == Single("standard")


async def test_the_example_that_routes_by_turn_gives_repetition_to_the_fast_model(monkeypatch):
    monkeypatch.syspath_prepend(PLUGIN)
    tiers = {
        "fast": worker(5, seconds=0).model("f", price=(1, 1)),
        "standard": worker(5, seconds=0).model("s", price=(9, 9)),
    }
    result = await Orchestrator(**tiers, workspace=Files(), policy="gearshift_by_turn:ByTurn").run("Go.", plan=False)

    assert "".join(each.model for each in result.messages if each.model) == "sssfff"


@pytest.fixture
def allowance(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(PLUGIN)
    from gearshift_allowance import DailyAllowance

    return lambda **options: DailyAllowance(str(tmp_path / "spent.sqlite"), **options)


@pytest.mark.looptime
async def test_the_allowance_counts_what_the_provider_bills_for_plans_hedges_and_cancelled_runs(allowance):
    usual, stall = Turn("Done.", first_token=0.5), Turn("Stalled.", first_token=100)
    long = Turn("word " * 200, first_token=0.5, seconds=20)
    model = Billing(*[usual] * 20, stall, usual, plan(step("a")), usual, long, hedged=True)
    policy = allowance()
    async with Orchestrator(standard=model.model(price=PRICE), policy=policy) as agent:
        for _ in range(20):
            await agent.run("Go.", deps="early", route="standard")
        early = model.usd
        hedged = await agent.run("Go.", deps="acme", route="standard")
        planned = await agent.run("Go.", deps="acme", route="standard", plan=True)
        with anyio.move_on_after(10):
            await agent.run("Go.", deps="acme", route="standard")
    assert (hedged.cost.calls, planned.cost.calls, len(model.requests)) == (2, 2, 25)
    assert await policy.spent("early") == pytest.approx(early)
    assert await policy.spent("acme") == pytest.approx(model.usd - early)


@pytest.mark.parametrize("governed", [("outer",), ("inner",), ("outer", "inner")])
async def test_the_allowance_counts_a_nested_run_once(allowance, governed):
    inner, outer = Billing("Found."), Billing(Call("ask", task="Look."), "Done.")
    policies = {name: allowance() if name in governed else "adaptive" for name in ("outer", "inner")}
    ask = inner.agent(policy=policies["inner"]).as_tool("ask", "Ask a colleague.")
    await outer.agent(policy=policies["outer"], tools=[ask]).run("Go.", deps="acme")
    assert await allowance().spent("acme") == pytest.approx(inner.usd + outer.usd * ("outer" in governed))


async def test_the_allowance_refuses_only_the_customer_who_has_used_it_even_after_a_restart(allowance):
    model = Billing(then="word " * 100)
    assert (await model.agent(policy=allowance(usd=0.001)).run("Go.", deps="acme")).status == "ok"
    agent = model.agent(policy=allowance(usd=0.001))
    for planned in (False, True):
        refused = await agent.run("Go.", deps="acme", plan=planned)
        assert (refused.status, refused.reason) == ("limit", "acme has used today's allowance of $0.001.")
    assert len(model.requests) == 1
    assert (await agent.run("Go.", deps="other")).status == "ok"
