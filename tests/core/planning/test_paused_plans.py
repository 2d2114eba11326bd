"""A step that waits for approval holds up only the steps that need it."""

import json

import pytest
from tests.core.journal.test_pausing import Shop, yes
from tests.support import about, statuses, tool_results

from gearshift import ConfigError, Plan, Step
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime


def planned(shop, *plans):
    """A shop whose planner writes these plans in turn. A step whose task says "Refund N" does that."""
    written = [json.dumps({"steps": steps}) for steps in plans]

    def reply(request):
        if request.purpose == "plan":
            return written.pop(0)
        _, found, order = request.messages[0].text.rpartition("Refund #")
        if found and not tool_results(request.messages):
            return Turn(calls=[Call("refund", order=int(order[0]))], first_token=1)
        return Turn(f"{request.step_id} is done", first_token=1)

    shop.backend = ScriptedBackend(then=reply)
    return shop


def asked(shop):
    return sorted(each.step_id or "planner" for each in shop.backend.requests if each.purpose != "plan")


@pytest.mark.parametrize(
    "work", [{"tool": "refund", "args": {"order": 7}}, {"task": "Refund #7"}], ids=["tool", "model"]
)
@pytest.mark.parametrize("written", [False, True])
async def test_independent_steps_finish_first_and_nothing_is_replanned(work, written):
    steps = [
        {"id": "pay", **work},
        {"id": "slow", "tool": "nap", "args": {"seconds": 30}},
        {"id": "log", "task": "Log ${slow}."},
        {"id": "tell", "task": "Tell them ${pay} and ${log}."},
    ]
    shop = planned(Shop(), steps)
    paused = await shop.run("Help.", plan=written or Plan([Step(**step) for step in steps]))

    assert statuses(paused) == {"pay": "paused", "slow": "ok", "log": "ok", "tell": "skipped"}
    assert (paused.status, paused.pending[0].step_id, paused.timing.wall) == ("paused", "pay", about(31))
    paid = len(shop.backend.requests)
    result = await shop.resume(yes(paused))

    assert (result.output, shop.refunds, result.timing.wall < 3) == ("tell is done", [(7, 30)], True)
    assert [each.step_id for each in shop.backend.requests[paid:]] == ["pay", "tell"][("tool" in work) :]


@pytest.mark.parametrize("work", [{"tool": "refund", "args": {"order": "${item}"}}, {"task": "Refund #${item}"}])
async def test_the_items_of_a_fan_out_are_answered_separately(work):
    steps = [{"id": "pay", "each": [1, 2, 3], **work}, {"id": "tell", "task": "Tell them ${pay}."}]
    shop = planned(Shop(), steps)
    paused = await shop.run("Help.", plan=True)
    waiting = {call.step_id: call for call in paused.pending}

    assert statuses(paused) == dict.fromkeys(["pay", *waiting], "paused") | {"tell": "skipped"}
    assert {name: call.arguments["order"] for name, call in waiting.items()} == {"pay[0]": 1, "pay[1]": 2, "pay[2]": 3}
    again = await shop.resume({waiting["pay[1]"].call_id: True})
    assert ({call.step_id for call in again.pending}, shop.refunds) == ({"pay[0]", "pay[2]"}, [(2, 30)])
    result = await shop.resume(yes(again))

    assert (result.output, sorted(shop.refunds), len(shop.asked)) == ("tell is done", [(1, 30), (2, 30), (3, 30)], 3)
    assert len(asked(shop)) == (1 if "tool" in work else 7)


async def test_a_run_pauses_before_a_replan_step_and_in_the_steps_that_it_adds():
    shop = planned(
        Shop(),
        [{"id": "first", "task": "Refund #1"}, {"id": "next", "replan": True, "needs": ["first"]}],
        [{"id": "second", "task": "Refund #2"}],
    )
    paused = await shop.run("Help.", plan=True)
    assert statuses(paused) == {"first": "paused", "next": "skipped"}
    paused = await shop.resume(yes(paused))
    assert [call.step_id for call in paused.pending] == ["second"]
    result = await shop.resume(yes(paused))

    assert (result.output, shop.refunds, len(shop.backend.requests)) == ("second is done", [(1, 30), (2, 30)], 6)


async def test_a_round_that_does_not_need_the_paused_step_goes_ahead_and_may_build_on_it():
    first = [{"id": "pay", "task": "Refund #1"}, {"id": "slow", "tool": "nap", "args": {"seconds": 5}}]
    later = [{"id": "log", "task": "Log it."}, {"id": "tell", "task": "Tell them ${pay} and ${log}."}]
    shop = planned(Shop(), [*first, {"id": "next", "replan": True, "needs": ["slow"]}], later)
    paused = await shop.run("Help.", plan=True)
    result = await shop.resume(yes(paused))

    assert [statuses(paused)[name] for name in ("pay", "log", "tell")] == ["paused", "ok", "skipped"]
    assert (result.output, asked(shop)) == ("tell is done", ["log", "pay", "pay", "tell"])


async def test_a_refused_tool_step_is_revised_and_the_revision_may_pause_too():
    pay = {"id": "pay", "tool": "refund"}
    shop = planned(Shop(), [pay | {"args": {"order": 7, "amount": 900}}], [pay | {"args": {"order": 7, "amount": 9}}])
    paused = await shop.run("Help.", plan=True)
    again = await shop.resume({paused.pending[0].call_id: "Too much."})
    assert [call.arguments["amount"] for call in again.pending] == [9]
    assert "Too much." in shop.backend.requests[-1].messages[-1].text
    result = await shop.resume(yes(again))

    assert (result.status, shop.refunds, len(shop.backend.requests)) == ("ok", [(7, 9)], 2)


async def test_a_plan_that_the_model_asked_for_pauses():
    shop = Shop()
    plan = json.dumps({"steps": [{"id": "pay", "tool": "refund", "args": {"order": 7}}]})
    shop.backend = ScriptedBackend(Call("make_plan"), plan)
    task = "Look at each of these orders, and refund every one that is late: first 7, then 8, and then tell me."
    result = await shop.resume(yes(await shop.run(task, route=None)))

    assert (result.output, statuses(result), shop.refunds) == ("refunded 7", {"pay": "ok"}, [(7, 30)])


async def test_a_plan_that_holds_code_is_passed_again():
    shop = Shop()
    plan = Plan([Step(id="pay", tool=shop.tools[0], args={"order": 7}, check=lambda said: "refunded" in said)])
    paused = await shop.run(plan=plan)
    with pytest.raises(ConfigError, match="started with plan="):
        await shop.resume(yes(paused))

    assert (await shop.resume(yes(paused), plan=plan)).output == "refunded 7"
