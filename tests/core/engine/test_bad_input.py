"""Bad input gets an error that names the cause and the fix, before any model is called."""

import threading

import pytest
from tests.support import agent_of, nap

from gearshift import Budget, ConfigError, Image, Limits, Model, Orchestrator, Plan, Specialist, Step, tool
from gearshift.testing import ScriptedBackend


def guarded(lock: threading.Thread): ...
def variadic(*words: str): ...
def unresolved(thing: "Missing"): ...  # noqa: F821
async def allow_later(model): ...


class Shop:
    def price(self, item: str): ...


def agent(**options):
    return agent_of(ScriptedBackend(), **options)


def step(id, *needs):
    return Step(id=id, task="x", needs=needs)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Budget(seconds=-1), r"Budget.seconds is -1. Give a number of 0 or more"),
        (lambda: Budget(seconds=float("nan")), r"Budget.seconds is nan. Give"),
        (lambda: Budget(usd=float("nan")), r"Budget.usd is nan. Give"),
        (lambda: Budget(seconds="10"), r"Budget.seconds is '10'. Give"),
        (lambda: Budget(risk=5), r"Budget.risk is 5. Give a number from 0 to 1"),
        (lambda: Limits(turns=0), r"Limits.turns is 0. Give"),
        (lambda: Limits(routes=("lottery",)), r"'lottery'.*Use one of"),
        (lambda: Model(""), r"model id.*Give"),
        (lambda: Model("a/b", price=3), r"price.*\(usd_in, usd_out\)"),
        (lambda: Orchestrator(), r"no models. Give"),
        (lambda: Orchestrator(fast=[]), r"fast must be"),
        (lambda: Orchestrator(fast=["a/b", 3]), r"fast must be"),
        (lambda: Orchestrator(preset="locl"), r"preset 'locl'. Did you mean 'local'"),
        (lambda: agent(policy="adaptiv"), r"policy 'adaptiv'. Did you mean 'adaptive'"),
        (lambda: agent(policy="no_such_module:policy"), r"Cannot load the policy"),
        (lambda: agent(tools=[nap, nap]), r"Two tools are named 'nap'. Rename"),
        (lambda: agent(tools=nap), r"tools takes a list"),
        (lambda: agent(tools=[guarded]), r"'guarded'.*parameter 'lock'.*Give it a type"),
        (lambda: agent(tools=[variadic]), r"'variadic'.*Name each parameter"),
        (lambda: agent(tools=[unresolved]), r"'thing' cannot be found.*Import"),
        (lambda: agent(checks={"lint": "ruff"}), r"'lint' is not a function"),
        (lambda: agent(specialists={"fast": Specialist("x")}), r"named 'fast'.*Rename"),
        (lambda: tool(nap, readonly=True), r"Did you mean 'read_only'"),
        (lambda: tool(Shop.price), r"tool\(instance.price\)"),
        (lambda: tool(nap, timeout=-1), r"timeout of tool 'nap'"),
        (lambda: Plan([step("a", "b"), step("b", "a")]), r"cycle: (a needs b needs a|b needs a needs b). Remove"),
        (lambda: Plan([Step(id="a", task="${a}")]), r"cycle: a needs a"),
        (lambda: Plan([step("a", "zz")]), r"Unknown step 'zz'. Use one of: a"),
        (lambda: Plan([step("a"), step("a")]), r"Two steps have the id 'a'"),
        (lambda: Plan([]), r"list of one or more Steps"),
        (lambda: Plan(step("a")), r"list of one or more Steps"),
        (lambda: Step(id="a"), r"either a task or a tool"),
        (lambda: Image("cat.png"), r"Image.from_file"),
        (lambda: Image.from_bytes(b"plain text"), r"not PNG.*Convert"),
    ],
)
def test_a_bad_setting_is_refused_where_it_is_made(make, message):
    with pytest.raises(ConfigError, match=message):
        make()


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("", {}, r"task is empty. Say"),
        (" \n", {}, r"task is empty"),
        ([], {}, r"task is empty"),
        (None, {}, r"Give text"),
        ("x" * 101, {}, r"Limits.task"),
        ("go", {"budget": 10}, r"Budget\(seconds=10\)"),
        ("go", {"budget": Budget(usd=1)}, r"price of standard.*price="),
        ("go", {"budgit": None}, r"Did you mean 'budget'"),
        ("go", {"route": "fats"}, r"Did you mean 'fast'"),
        ("go", {"plan": "yes"}, r"Give 'auto'"),
        ("go", {"plan": Plan([step("a"), Step(id="b", tool="nip")])}, r"Step 'b'.*Did you mean 'nap'"),
        ("go", {"plan": Plan([step("a"), Step(id="b", tool="nap")])}, r"Step 'b'.*seconds"),
        ("go", {"output": threading.Thread}, r"no JSON schema"),
        ("go", {"check": lambda answer, expected: True}, r"expected"),
        ("go", {"history": [{"role": "user"}]}, r"result.messages"),
        ("go", {"allow": lambda model: False}, r"Let at least one through"),
        ("go", {"allow": allow_later}, r"not an async one"),
    ],
)
async def test_a_bad_run_is_refused_before_any_call(task, options, message):
    with pytest.raises(ConfigError, match=message):
        await agent(tools=[nap], limits=Limits(task=100)).run(task, **options)


async def test_one_models_missing_key_stops_the_run_before_another_is_paid():
    class Keyless(ScriptedBackend):
        async def warm(self, model):
            raise ConfigError("Set EXAMPLE_API_KEY.")

    planner = ScriptedBackend()
    with pytest.raises(ConfigError, match="EXAMPLE_API_KEY"):
        await agent_of(Keyless(), planner=planner).run("go", plan=True)
    assert not planner.requests
