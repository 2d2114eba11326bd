"""A run pauses at a call that `approve` puts off, and goes on when it is resumed with an answer."""

import asyncio
import itertools
import json
from typing import Annotated

import pytest
from pydantic import BaseModel, Field
from tests.core.journal.crashing import Memory
from tests.support import about, assert_valid_history, nap, only, seen, spoken, tool_results, watch

from gearshift import (
    Backstop,
    Budget,
    Cascade,
    ConfigError,
    Context,
    Council,
    Ensemble,
    Image,
    Message,
    Orchestrator,
    Pause,
    PendingCall,
    Race,
    Relay,
    Result,
    Specialist,
    Task,
    tool,
)
from gearshift.events import ApprovalNeeded
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime

FIRST_TOKEN = {"fast": 0.1, "standard": 0.2, "planner": 0.3}


class Shop:
    """Its models make each of `turns`' calls, and then answer with the last result. Each agent is a new process's."""

    def __init__(self, *turns):
        self.turns = turns or [[Call("refund", order=7)]]
        self.refunds, self.notes, self.asked = [], [], []
        self.journal = Memory()
        self.backend = ScriptedBackend(then=self.reply)

        @tool(approval=True, writes="order")
        async def refund(order: int, amount: int = 30) -> str:
            """Give money back."""
            self.refunds.append((order, amount))
            return f"refunded {order}"

        @tool(writes="order")
        async def note(order: int) -> str:
            """Write on an order."""
            self.notes.append((order, len(self.refunds)))
            return "noted"

        @tool(approval=True, read_only=True)
        async def secrets() -> str:
            """Read what is private."""
            self.refunds.append("secrets")
            return "private"

        self.tools = [refund, note, secrets, nap]

    def reply(self, request):
        if request.purpose == "select":
            return '{"specialists": ["law", "tax"]}'
        if request.purpose == "refine" and "private" in request.messages[-1].text:
            return "The members have read it."
        results, first_token = tool_results(request.messages), FIRST_TOKEN[request.model.id]
        turn = sum(bool(message.calls) for message in request.messages)
        if turn < len(self.turns):
            return Turn(calls=self.turns[turn], first_token=first_token)
        return Turn(results[-1].text.partition("\n")[0], first_token=first_token)

    async def approve(self, request):
        self.asked.append(request.call_id)
        return Pause()

    def agent(self, **options):
        models = {tier: self.backend.model(tier, price=(1, 2)) for tier in FIRST_TOKEN}
        specialists = {"law": Specialist("Law"), "tax": Specialist("Tax", model="standard")}
        return Orchestrator(
            **models | {"tools": self.tools, "approve": self.approve, "specialists": specialists} | options
        )

    def run(self, task="Refund order 7.", **options):
        return self.agent().run(task, **{"run_id": "r", "journal": self.journal, "route": "standard"} | options)

    def resume(self, approvals=None, **options):
        return self.agent().resume("r", approvals, journal=self.journal, **options)


def yes(result):
    return {call.call_id: True for call in result.pending}


async def test_a_run_pauses_and_the_call_that_was_shown_runs_once_with_no_call_paid_twice():
    shop = Shop()
    paused, events = await watch(shop.agent(), "Refund order 7.", run_id="r", journal=shop.journal)

    assert (paused.status, paused.output, paused.final) == ("paused", None, False)
    assert paused.reason == "It waits for approval to call refund."
    assert paused.pending == [PendingCall("call_1", "refund", {"order": 7, "amount": 30}, "main")]
    assert events[-1] == ApprovalNeeded("main", "call_1", "refund", {"order": 7, "amount": 30})
    assert [effect.status for effect in paused.effects] == ["not_started"]
    assert Result[str].model_validate_json(paused.model_dump_json()) == paused
    assert_valid_history(paused.messages)
    assert not shop.refunds

    async with shop.agent().resume_stream("r", yes(paused), journal=shop.journal) as run:
        events = [event async for event in run]

    assert (run.result.status, spoken(events), run.result.pending) == ("ok", "refunded 7", [])
    assert not only(ApprovalNeeded, events)
    assert (shop.refunds, shop.asked) == ([(7, 30)], ["call_1"])
    assert len(shop.backend.requests) == run.result.cost.calls == 2
    assert (await shop.resume(yes(paused))).output == "refunded 7"
    assert (len(shop.refunds), len(shop.backend.requests)) == (1, 2)


@pytest.mark.parametrize(
    ("answer", "told"), [("Too much.", "Too much."), (False, "the user did not approve this call.")]
)
async def test_a_refusal_reaches_the_model_and_cannot_be_reversed(answer, told):
    shop = Shop()
    await shop.run()

    assert (await shop.resume({"call_1": answer})).output == f"Refused: {told}"
    with pytest.raises(ConfigError, match="was refused before"):
        await shop.resume({"call_1": True})
    assert not shop.refunds


async def test_without_an_answer_it_pauses_again_and_troubles_nobody():
    shop = Shop()
    first = await shop.run()

    for again in (await shop.run(), await shop.resume()):
        assert (again.status, again.pending) == ("paused", first.pending)
    assert (shop.asked, len(shop.backend.requests)) == (["call_1"], 1)


async def test_calls_are_answered_one_at_a_time_and_only_what_conflicts_waits_behind_them():
    calls = [Call("refund", order=7), Call("note", order=7), Call("note", order=8), Call("refund", order=9)]
    shop = Shop([*calls, Call("nap", seconds=5)], [Call("refund", order=10)])
    paused = await shop.run()

    assert [call.arguments["order"] for call in paused.pending] == [7, 9]
    assert (shop.notes, paused.timing.wall) == ([(8, 0)], about(5.2))

    paused = await shop.resume({"call_1": True})
    assert ([call.call_id for call in paused.pending], shop.notes) == (["call_4"], [(8, 0), (7, 1)])

    paused = await shop.resume({"call_4": "No."})
    assert [call.arguments["order"] for call in paused.pending] == [10]
    result = await shop.resume(yes(paused))
    assert (result.status, shop.refunds, len(shop.notes)) == ("ok", [(7, 30), (10, 30)], 2)
    assert len(shop.backend.requests) == 3
    assert_valid_history(result.messages)


async def test_a_background_job_lands_before_the_run_pauses():
    shop = Shop([Call("nap", seconds=60)], [Call("refund", order=7)])
    shop.tools[-1] = tool(nap, background=True)
    paused = await shop.run()
    result = await shop.resume(yes(paused))

    assert [(each.tool, each.status) for each in result.effects] == [("nap", "done"), ("refund", "done")]
    assert (result.status, len(shop.backend.requests)) == ("ok", 3)


ROUTES = [
    Race("fast", "standard"),
    Race(Cascade("fast", "standard"), Race("standard", "planner")),
    Relay("fast", "standard"),
    Cascade("fast", "standard"),
    Backstop("standard", "fast"),
    Ensemble(drafts=3),
    Council("law", "tax"),
    None,
]


@pytest.mark.parametrize("call", [Call("refund", order=7), Call("secrets")], ids=["effect", "read"])
@pytest.mark.parametrize("route", ROUTES, ids=str)
async def test_every_route_pauses_at_one_call_and_goes_on_from_it(route, call):
    shop = Shop([call])
    paused = await shop.run(route=route, budget=Budget(seconds=60))
    assert (paused.status, len(paused.pending), shop.refunds) == ("paused", 1, [])
    paid = len(shop.backend.requests)

    assert (await shop.resume()).pending == paused.pending
    assert len(shop.backend.requests) == paid

    result = await shop.resume(yes(paused))
    assert (result.status, len(shop.refunds)) == ("ok", 1)
    assert all(tool_results(each.messages) or each.purpose == "refine" for each in shop.backend.requests[paid:])


async def test_a_relay_pauses_after_a_hand_over():
    shop = Shop()
    shop.backend = ScriptedBackend(Call("ask_for_help"), Call("refund", order=7), "Done.")
    result = await shop.resume(yes(await shop.run(route=Relay("fast", "standard"))))

    assert (result.output, shop.refunds) == ("Done.", [(7, 30)])
    assert [each.model.id for each in shop.backend.requests] == ["fast", "standard", "standard"]


async def test_a_pause_teaches_the_policy_nothing():
    class Policy:
        observed = []  # noqa: RUF012

        def route(self, context):
            return "standard"

        def observe(self, outcome):
            self.observed.append(outcome)

    shop = Shop()
    result = await shop.agent(policy=Policy()).run("Refund.", run_id="r", journal=shop.journal)

    assert (result.status, Policy.observed) == ("paused", [])


async def test_a_crash_at_any_point_of_the_resumed_run_refunds_at_most_once():
    for writes in itertools.count(1):
        shop = Shop()
        paused = await shop.run()
        if not await shop.journal.crash(shop.resume(yes(paused)), writes=writes):
            break
        result = await shop.resume(yes(paused))
        (effect,) = result.effects
        assert result.status == "ok"
        assert len(shop.refunds) == 1 or (effect.status, shop.refunds) == ("unknown", [])
    assert writes > 3


async def test_the_values_that_were_shown_are_used_though_defaults_differ():
    numbers, got = itertools.count(1), []

    def refund(order: int, key: Annotated[int, Field(default_factory=lambda: next(numbers))], amount: int = 30) -> str:
        got.append((key, amount))
        return "done"

    shop = Shop()
    shop.tools = [tool(refund, approval=True)]
    paused = await shop.run()
    refund.__defaults__ = (3_000,)
    shop.tools = [tool(refund)]
    await shop.resume(yes(paused))

    assert got == [(paused.pending[0].arguments["key"], 30)]


async def test_an_approval_does_not_cover_a_tool_whose_parameters_have_changed():
    shop = Shop()
    paused = await shop.run()
    shop.tools = [tool(lambda order, amount=30, everything=True: shop.refunds.append(order), name="refund")]
    result = await shop.resume(yes(paused))

    assert ("no longer the call that was approved" in result.output, shop.refunds) == (True, [])


async def test_a_process_without_the_tool_loses_no_approval():
    shop = Shop()
    paused = await shop.run()
    with pytest.raises(ConfigError, match="there is no such tool here"):
        await shop.agent(tools=[nap]).resume("r", yes(paused), journal=shop.journal)

    assert (await shop.resume()).output == "refunded 7"


async def test_the_journal_supplies_the_task_history_route_budget_and_instructions():
    shop, picture = Shop(), Image("https://example.com/receipt.png")
    history = [Message("user", "Hello."), Message("assistant", "Hi.")]
    paused = await shop.run(
        ["Refund this.", picture],
        history=history,
        route=Relay("planner", "planner"),
        budget=Budget(seconds=9),
        instructions=lambda context: f"You serve {context.deps}.",
        deps="Ada",
    )
    result = await shop.resume(yes(paused))

    before, after = shop.backend.requests
    assert (after.system, after.messages[:3], after.model.id) == (before.system, before.messages[:3], "planner")
    assert ("You serve Ada." in seen(after), after.messages[2].images) == (True, (picture,))
    assert result.trace.spans[0].attributes["budget_seconds"] == 9


class Receipt(BaseModel):
    order: int


@pytest.mark.parametrize("name", ["output", "check", "tools", "allow", "route"])
async def test_code_that_the_run_had_must_be_passed_again(name):
    def extra(context: Context) -> str:
        return context.deps

    code = {"output": Receipt, "check": lambda receipt: True, "tools": [extra], "allow": lambda model: True}
    code["route"] = Race("standard", "standard", key=repr)
    shop = Shop()
    shop.backend = ScriptedBackend(*[Call("refund", order=7)] * 2, Call("extra"), {"order": 7})
    paused = await shop.run(**code)

    with pytest.raises(ConfigError, match=f"started with {name}=, which a journal cannot hold"):
        await shop.resume(yes(paused), **{key: each for key, each in code.items() if key != name})
    assert not shop.refunds
    result = await shop.resume(yes(paused), deps="new deps", **code)
    assert (result.output, tool_results(result.messages)[-1].text) == (Receipt(order=7), "new deps")


@pytest.mark.parametrize(
    ("run_id", "approvals", "options", "message"),
    [
        ("r", {"call_1": True, "call_9": True}, {}, "no call 'call_9' that waits for approval. These do: call_1"),
        ("r", {"call_1": 1}, {}, "Give True, or a reason"),
        ("r", ["call_1"], {}, "approvals must map"),
        ("r", {"call_1": True}, {"history": []}, "Unknown option 'history'"),
        ("r", {"call_1": True}, {"journal": None}, "no journal to resume from"),
        ("other", {}, {"journal": Memory()}, "There is no run 'other'"),
        (None, {}, {}, "run_id is"),
    ],
)
async def test_a_wrong_resume_says_why_and_changes_nothing(run_id, approvals, options, message):
    shop = Shop()
    await shop.run()
    before = dict(shop.journal.entries)

    with pytest.raises(ConfigError, match=message):
        await shop.agent().resume(run_id, approvals, **{"journal": shop.journal} | options)
    assert shop.journal.entries == before


async def test_pausing_with_no_journal_is_an_error():
    shop = Shop()
    with pytest.raises(ConfigError, match="no journal to wait in") as caught:
        await shop.agent().run("Refund order 7.")

    assert (caught.value.result.status, shop.refunds) == ("partial", [])


@pytest.mark.looptime(False)
async def test_two_resumes_at_once_run_the_call_once(tmp_path):
    shop = Shop()
    paused = await shop.agent(state=tmp_path).run("Refund.", run_id="r", route="fast")
    both = (shop.agent(state=tmp_path).resume("r", yes(paused)) for _ in range(2))
    results = await asyncio.gather(*both, return_exceptions=True)

    assert sorted(type(each).__name__ for each in results) == ["ConfigError", "Result"]
    assert shop.refunds == [(7, 30)]


@pytest.mark.looptime(False)
async def test_the_tasks_of_a_map_pause_and_are_resumed_one_by_one(tmp_path):
    shop = Shop()

    async def one_pass():
        tasks = [Task(name, "Refund.", deps=name) for name in "ab"]
        async with shop.agent(state=tmp_path).map(tasks, run_id="job", route="fast") as results:
            return {result.task_id: result async for result in results}

    first = await one_pass()
    await shop.agent(state=tmp_path).resume(first["a"].run_id, yes(first["a"]), deps="a")
    second = await one_pass()

    assert [each[name].status for each in (first, second) for name in "ab"] == ["paused", "paused", "ok", "paused"]
    assert (len(shop.refunds), len(shop.backend.requests)) == (1, 3)


@pytest.mark.looptime(False)
def test_the_synchronous_form(tmp_path):
    shop = Shop()
    paused = shop.agent(state=tmp_path).run_sync("Refund.", run_id="r", route="fast")

    assert shop.agent(state=tmp_path).resume_sync("r", approvals=yes(paused)).output == "refunded 7"
    assert json.loads(paused.model_dump_json())["pending"][0]["name"] == "refund"
