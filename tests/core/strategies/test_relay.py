import itertools

import pytest
from tests.core.journal.crashing import Memory
from tests.core.strategies.jobs import Files, all_new, worker
from tests.support import about, agent_of, assert_valid_history, nap, notices, seen, spoken, tool_results, watch

from gearshift import (
    Budget,
    Cascade,
    ConfigError,
    Limits,
    ModelError,
    Plan,
    PolicyError,
    Race,
    Relay,
    Result,
    Step,
    WorkspaceError,
    tool,
)
from gearshift.testing import Call, ScriptedBackend, Turn
from gearshift_policies import Adaptive

pytestmark = pytest.mark.looptime

UP = Relay("fast", "standard")


def once_each(count):
    return [(str(number), "new") for number in range(count)]


async def test_the_next_tier_mends_the_work_in_place():
    files, standard = Files(), worker(5)
    agent = agent_of(standard, fast=worker(5, slip=2), workspace=files)
    result, events = await watch(agent, "Migrate.", route=UP, check=all_new(5))

    assert (result.status, list(files.texts.values()), len(files.log)) == ("ok", ["new"] * 5, 6)
    assert (len(standard.requests), notices(events)) == (2, ["handover"])
    assert not any(effect.discarded for effect in result.effects)
    assert not result.timing.wasted
    assert_valid_history(result.messages)
    assert Result.model_validate_json(result.model_dump_json()).steps[0].decision.route == UP


@pytest.mark.parametrize(
    ("instead", "reason"),
    [
        (Call("read", name="0"), "repeating"),
        (Call("edit", nmae="3"), "Every call failed"),
        (Call("ask_for_help", reason="File 3 is odd."), "File 3 is odd."),
    ],
)
async def test_a_tier_in_trouble_is_relieved_by_the_next_that_differs(instead, reason):
    files, standard = Files(), worker(6)
    agent = agent_of(standard, fast=worker(6, stuck=3, instead=instead), workspace=files)
    result, events = await watch(agent, "Migrate.", route=Relay("fast", "fast", "standard"), check=all_new(6))

    assert (result.status, files.log, notices(events).count("handover")) == ("ok", once_each(6), 1)
    assert reason in standard.requests[0].messages[-1].text


async def test_a_model_that_fails_is_relieved():
    fast = ScriptedBackend(Call("edit", name="0", text="new"), Turn("I will not.", finish="length"))
    files = Files()
    result = await agent_of(worker(2), fast=fast, workspace=files).run("Migrate.", route=UP, check=all_new(2))

    assert (result.status, files.log) == ("ok", once_each(2))


async def test_the_last_tier_has_nobody_to_ask():
    standard = ScriptedBackend(Call("ask_for_help"), "Done.")
    agent = agent_of(standard, fast=ScriptedBackend(Call("ask_for_help")), tools=[nap])
    result = await agent.run("Go.", route=UP)

    assert [each.is_error for each in tool_results(result.messages)] == [False, True]


async def test_turns_bound_each_stint_and_only_the_last_is_told_to_finish():
    files, model = Files(), worker(99)
    agent = agent_of(model, workspace=files, limits=Limits(turns=4))
    result = await agent.run("Migrate.", route=Relay("standard", "standard"))

    assert ["final answer" in seen(each) for each in model.requests] == [False] * 7 + [True]
    assert (result.status, result.output, files.texts) == ("limit", "I have done 7.", {})
    assert len(result.patch.splitlines()) == 7


@pytest.mark.parametrize("route", [None, Relay("standard", "standard"), Cascade("standard", "standard", "standard")])
async def test_step_turns_bound_the_whole_step(route):
    model = worker(99)
    agent = agent_of(model, workspace=Files(), limits=Limits(turns=4, step_turns=6))
    result = await agent.run("Migrate.", route=route, check=all_new(99), plan=False)

    assert (result.status, len(model.requests)) == ("limit", 6)


async def test_a_tier_may_start_over():
    files = Files()
    standard = ScriptedBackend(Call("start_over"), Call("read", name="x"), Call("edit", name="0", text="new"), "Done.")
    fast = ScriptedBackend(Call("edit", name="x", text="junk"), "Done.")
    result = await agent_of(standard, fast=fast, workspace=files).run("Migrate.", route=UP, check=all_new(1))

    assert (files.texts, tool_results(result.messages)[2].text) == ({"0": "new"}, "nothing")
    assert [effect.discarded for effect in result.effects] == [True, False]


async def test_a_relay_that_loses_leaves_nothing_behind():
    files = Files()
    agent = agent_of(
        worker(2), fast=ScriptedBackend(Call("edit", name="x", text="junk"), then="Done."), workspace=files
    )
    for route in (Cascade, Race):
        await agent.run("Migrate.", route=route(Relay("fast", "fast"), "standard"), check=all_new(2))
        assert files.texts == dict(once_each(2))


async def test_the_offer_and_the_history_hold_from_turn_to_turn_and_stint_to_stint():
    async def dump() -> str:
        """Dump."""
        return "x" * 100_000

    model = ScriptedBackend(
        Call("dump"), Call("edit", name="0", text="old"), "Done.", Call("edit", name="0", text="new"), "Done."
    )
    agent = agent_of(model, workspace=Files(), tools=[dump])
    assert (await agent.run("Go.", route=Relay("standard", "standard"), check=all_new(1))).status == "ok"

    for earlier, later in itertools.pairwise(model.requests):
        assert (later.system, later.tools) == (earlier.system, earlier.tools)
        assert later.messages[: len(earlier.messages)] == earlier.messages


async def test_only_tiers_can_be_relayed():
    with pytest.raises(ConfigError, match="Relay takes tiers"):
        Relay("fast", Race("fast", "fast"))


@pytest.mark.parametrize("check", [None, all_new(35)], ids=["unchecked", "checked"])
async def test_by_default_a_long_job_is_handed_on_and_never_begun_again(check):
    files = Files()
    result = await agent_of(worker(35), fast=worker(35), workspace=files).run("Migrate.", check=check, plan=False)

    assert (result.status, files.log) == ("ok", once_each(35))


async def test_by_default_a_checked_job_starts_on_the_fast_tier():
    agent = agent_of(ScriptedBackend(), fast=worker(9), workspace=Files())

    assert (await agent.run("Migrate.", check=all_new(9), plan=False)).steps[0].model == "fast"


@pytest.mark.parametrize(
    ("built", "asked"), [({"limits": Limits(turns=20, step_turns=20)}, {}), ({}, {"budget": Budget(seconds=30)})]
)
async def test_a_fast_model_that_wanders_leaves_the_standard_one_enough(built, asked):
    agent = agent_of(worker(5), fast=worker(5, stuck=0, instead="wander"), workspace=Files(), **built)

    assert (await agent.run("Migrate.", check=all_new(5), plan=False, **asked)).status == "ok"


async def test_a_fast_model_that_always_wanders_is_soon_passed_over():
    agent = agent_of(worker(5), fast=worker(5, stuck=0, instead="wander"), workspace=Files())
    results = [await agent.run("Migrate.", check=all_new(5), plan=False) for _ in range(12)]

    assert ("fast" in results[0].timing.by_model, results[-1].timing.wall) == (True, about(6))


@pytest.mark.parametrize(("mended", "correct"), [("Wrong.", None), ("Right.", None), ("Right.", False)])
async def test_mending_says_nothing_of_how_a_model_does_from_a_clean_start(mended, correct):
    async def is_right(answer):
        return answer == "Right."

    async def error_of(tier):
        return (await agent.explain("Sum.", route=tier)).forecast.p_wrong

    agent = agent_of(ScriptedBackend(then=mended), fast=ScriptedBackend(then="Wrong."), tools=[nap])
    for _ in range(10):
        result = await agent.run("Sum.", route=Relay("fast", "standard", "standard"), check=is_right)
        if correct is not None:
            result.feedback(correct=correct)

    assert await error_of("fast") > 0.6
    assert await error_of("standard") == pytest.approx(0.1, abs=0.01)


async def test_a_step_whose_edits_clash_is_done_again():
    class Clashing(Files):
        clashes = iter([True])

        def fork(self):
            return Clashing(self)

        def commit(self):
            if next(self.clashes, False):
                raise WorkspaceError("it has changed.")
            super().commit()

    agent = agent_of(worker(2), fast=worker(2), workspace=(files := Clashing()))

    assert ((await agent.run("Migrate.", check=all_new(2), plan=False)).status, len(files.texts)) == ("ok", 2)


async def test_a_background_job_outlives_its_stint():
    fast = ScriptedBackend(Call("nap", seconds=60), Call("ask_for_help"))
    result = await agent_of(ScriptedBackend("Done."), fast=fast, tools=[tool(nap, background=True)]).run(
        "Go.", route=UP
    )

    assert (result.effects[0].status, result.timing.wall) == ("done", about(60))


async def test_being_refused_approval_is_not_trouble():
    fast = ScriptedBackend(*(Call("nap", seconds=each) for each in range(4)), "I was not allowed.")
    agent = agent_of(ScriptedBackend(), fast=fast, tools=[tool(nap, approval=True)], approve=lambda _: False)

    assert (await agent.run("Go.", route=UP)).output == "I was not allowed."


async def test_a_stronger_planner_model_goes_on_from_a_failed_relay():
    files, stuck = Files(), {"stuck": 2}
    agent = agent_of(worker(4, **stuck), fast=worker(4, **stuck), planner=worker(4), workspace=files)
    result = await agent.run("Migrate.", check=all_new(4), plan=False)

    assert (result.status, result.steps[0].model, files.log) == ("ok", "planner", once_each(4))


class ByTurn:
    def __init__(self, choose):
        self.route_turn = choose

    def route(self, context):
        return "standard"


async def test_a_policy_may_choose_the_tier_of_each_turn():
    heard = []

    async def choose(context):
        heard.append((context.tier, context.turns, len(context.messages)))
        return {1: "fast", 3: "standard"}.get(context.turns)

    agent = agent_of(worker(3), fast=worker(3), workspace=Files(), policy=ByTurn(choose))
    result, events = await watch(agent, "Migrate.", plan=False)

    assert [each.model for each in result.messages if each.model] == ["standard", "fast", "fast", "standard"]
    assert heard == [("standard", 0, 1), ("standard", 1, 3), ("fast", 2, 5), ("fast", 3, 7)]
    assert notices(events) == ["shift", "shift"]


async def test_a_pinned_route_is_not_shifted():
    agent = agent_of(worker(2), fast=ScriptedBackend(), workspace=Files(), policy=ByTurn(lambda _: "fast"))

    assert (await agent.run("Migrate.", route="standard")).status == "ok"


@pytest.mark.parametrize("choose", [lambda _: "slow", lambda _: 3, lambda _: 1 / 0])
async def test_a_bad_choice_of_turn_names_the_policy(choose):
    with pytest.raises(PolicyError, match="ByTurn"):
        await agent_of(worker(2), workspace=Files(), policy=ByTurn(choose)).run("Migrate.", plan=False)


async def test_adaptive_moves_down_only_to_finish_in_time():
    async def models(seconds):
        agent = agent_of(worker(20, seconds=3), fast=worker(20, seconds=0.2), workspace=Files())
        result = await agent.run("Migrate.", budget=Budget(seconds=seconds), plan=False)
        return result.status, [name for name, _ in itertools.groupby(m.model for m in result.messages if m.model)]

    assert await models(75) == ("ok", ["standard"])
    assert await models(45) == ("ok", ["standard", "fast"])


async def test_adaptive_moves_up_on_trouble():

    class FastFirst(Adaptive):
        def route(self, context):
            return "fast"

    files = Files()
    agent = agent_of(worker(4), fast=worker(4, stuck=2, instead=Call("edit")), workspace=files, policy=FastFirst())

    assert ((await agent.run("Migrate.", plan=False)).status, files.log) == ("ok", once_each(4))


@pytest.mark.parametrize(("limit", "status"), [({"budget": Budget(seconds=10)}, "deadline"), ({}, "limit")])
async def test_a_forced_answer_that_says_work_remains_is_kept_but_is_not_ok(limit, status):
    files = Files()
    result = await agent_of(worker(99), workspace=files).run("Migrate.", route="standard", **limit)

    assert (result.status, files.texts) == (status, {})
    assert result.output.startswith("I have done") and "UNFINISHED" not in result.output
    assert "work remains" in result.reason and result.patch


@pytest.mark.parametrize(("check", "status"), [(None, "limit"), (all_new(1), "ok"), (all_new(2), "limit")])
async def test_edits_under_a_forced_answer_need_a_check_to_pass(check, status):
    files = Files()
    agent = agent_of(
        ScriptedBackend(Call("edit", name="0", text="new"), "Done."), workspace=files, limits=Limits(turns=2)
    )
    result = await agent.run("Migrate.", route="standard", check=check)

    assert (result.status, result.output, bool(files.texts)) == (status, "Done.", status == "ok")


async def test_a_model_that_calls_a_tool_when_told_to_finish_has_not_finished():
    model = ScriptedBackend(Call("nap", seconds=6), Call("nap", seconds=0), "All done.")
    result, events = await watch(agent_of(model, tools=[nap]), "Go.", route="standard", budget=Budget(seconds=10))

    assert (result.status, result.output, spoken(events)) == ("deadline", "All done.", "All done.")


async def test_an_unfinished_step_stops_its_plan():
    plan = Plan([Step(id="a", task="Migrate."), Step(id="b", task="Report.", needs=["a"])])
    files = Files()
    result = await agent_of(worker(99), workspace=files).run(
        "Go.", plan=plan, route="standard", budget=Budget(seconds=9)
    )

    assert (result.status, files.texts) == ("deadline", {})


async def test_with_every_model_down_a_relay_tries_no_more_than_one_would():
    down = ScriptedBackend(then=ModelError("Down."))
    with pytest.raises(ModelError):
        await agent_of(down, tools=[nap]).run("Go.", route=Relay("fast", "standard", "standard"))

    assert len(down.requests) == Limits().attempts


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        ("I did 1 of 5. Unfinished.", "limit"),
        ("Work remains.", "limit"),
        ("Work remains: none.", "ok"),
        ("- Unfinished: 0", "ok"),
    ],
)
async def test_only_an_admission_makes_an_answer_unfinished(answer, status):
    agent = agent_of(ScriptedBackend(Call("nap", seconds=1), answer), tools=[nap], limits=Limits(turns=2))

    assert (await agent.run("Go.", route="standard")).status == status


async def test_a_typed_answer_can_be_unfinished():
    model = ScriptedBackend(Call("nap", seconds=1), '{"sent": 1}\nUNFINISHED')
    result = await agent_of(model, tools=[nap], limits=Limits(turns=2)).run(
        "Go.", route="standard", output=dict[str, int]
    )

    assert (result.status, result.output, model.requests[1].schema) == ("limit", {"sent": 1}, None)


async def test_a_run_that_was_unfinished_at_its_deadline_goes_on_when_resumed():
    world, model = Files(), worker(12)
    agent, options = agent_of(model, workspace=world), {"route": "standard", "run_id": "r", "journal": Memory()}
    first = await agent.run("Migrate.", budget=Budget(seconds=10), **options)
    second = await agent.run("Migrate.", **options)

    assert (first.status, second.status, len(world.texts), len(model.requests)) == ("deadline", "ok", 12, 14)
