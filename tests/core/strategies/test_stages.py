"""Ensembles and councils when a stage fails, is late or has effects."""

import itertools

import anyio
import pytest
from pydantic import BaseModel
from tests.core.journal.crashing import Memory
from tests.core.strategies.test_council import heard, seated
from tests.core.strategies.test_ensemble import prompts, staged
from tests.support import notices, only, seen, spoken, tool_results, watch

from gearshift import (
    Budget,
    Council,
    Ensemble,
    Message,
    ModelError,
    Orchestrator,
    Plan,
    Race,
    Result,
    Specialist,
    Step,
    tool,
)
from gearshift.events import DraftDropped
from gearshift.testing import Call, ScriptedBackend, Turn
from gearshift_adapters.coding import Workspace

PAIR, BOTH = Council("security", "speed"), {"specialists": ["security", "speed"]}
REFUSAL = ModelError("no", fault="refused")
virtual = pytest.mark.looptime


class Finding(BaseModel):
    faults: int


def name_of(request):
    return request.system.split()[0]


def recorder(name, label, made, seconds=0):
    async def act(id: int):
        made.append((label, id))
        await anyio.sleep(seconds)
        return f"{label} did {id}"

    return tool(act, name=name)


def after_tools(request, answer, call):
    return answer if tool_results(request.messages) else call


@virtual
@pytest.mark.parametrize(("proposers", "name"), [(["security"], "cancel"), (["security", "speed"], "security_cancel")])
async def test_a_proposal_stays_tied_to_its_members_tool(proposers, name):
    made = []
    agent, backend = seated(
        BOTH,
        lambda request: after_tools(request, "done", Call(name, id=7)),
        lambda request: Call("cancel", id=7) if name_of(request) in proposers else "fine",
        **{each: [recorder("cancel", each, made)] for each in ("security", "speed")},
    )
    await agent.run("Cancel 7", route=PAIR)
    assert made == [("security", 7)]
    told = seen(backend.requests[-1])
    assert f'proposes to call {name}({{"id": 7}})' in told and "hold for those calls:\nsecurity" in told


def logging_council(made, seconds=0):
    log = recorder("log", "log", made, seconds)

    def member(request):
        results = tool_results(request.messages)
        if len(results) < 2:
            return Turn(calls=[Call("log", id=len(results) + 1)], first_token=1 + (name_of(request) == "security"))
        return Turn(f"{name_of(request)} saw {results[-1].text[:9]}", first_token=1)

    return seated(
        BOTH, lambda request: f"merged {seen(request).count('saw log did 2')}", member, security=[log], speed=[log]
    )[0]


@virtual
@pytest.mark.parametrize("route", [PAIR, Race(PAIR, "poetry"), Council(Race("security", "security"), "speed")], ids=str)
async def test_an_effect_that_members_share_happens_once_and_all_go_on(route):
    made = []
    agent = logging_council(made)
    result = await agent.run("Review", route=route, check=lambda answer: answer.startswith("merged"))
    assert (result.status, result.output, made) == ("ok", "merged 2", [("log", 1), ("log", 2)])
    assert [each.status for each in result.effects] == ["done", "done"]


@virtual
@pytest.mark.parametrize("writes", range(1, 22))
async def test_a_shared_effect_is_not_repeated_after_a_crash(writes):
    made, journal = [], Memory()
    options = {"route": PAIR, "run_id": "r", "journal": journal}
    await journal.crash(logging_council(made, 1).run("Review", **options), writes=writes)
    result = await logging_council(made, 1).run("Review", **options)
    assert result.status == "ok" and len(made) == len(set(made)) and len(result.effects) == 2


@virtual
@pytest.mark.parametrize("failing", [["speed"], ["security", "speed"]])
@pytest.mark.parametrize("reply", [REFUSAL, ModelError("bad", fault="bad_request"), Turn("Half", finish="length")])
async def test_a_missing_member_is_told_of_and_the_run_is_not_ok(reply, failing):
    agent, backend = seated(BOTH, "No problems.", lambda request: reply if name_of(request) in failing else "Fine.")
    result, events = await watch(agent, "Review", route=PAIR)
    assert (result.status, result.output, "speed: " in result.reason) == ("partial", "No problems.", True)
    assert "member_missing" in notices(events) and "- speed: " in seen(backend.requests[-1])


@virtual
@pytest.mark.parametrize("merged", [Turn({"faults": 1}, first_token=60), "prose"])
async def test_a_members_prose_is_never_a_typed_output(merged):
    agent, _ = seated(BOTH, merged)
    result = await agent.run("Review", route=PAIR, output=Finding, budget=Budget(seconds=20))
    assert (result.status != "ok", result.output) == (True, None)
    assert Result[Finding].model_validate_json(result.model_dump_json()).output is None


@virtual
@pytest.mark.parametrize("slow", ["selector", "member"])
async def test_a_council_is_cut_in_time_for_its_merger(slow):
    def member(request):
        return Turn("Fine.", first_token=60 if (slow, name_of(request)) == ("member", "speed") else 1)

    agent, _ = seated(Turn(BOTH, first_token=60 if slow == "selector" else 0), Turn("merged", first_token=1), member)
    journal = Memory()
    options = {"route": PAIR, "run_id": "r", "journal": journal}
    result = await agent.run("Review", budget=Budget(seconds=20), **options)
    assert (result.status, result.output) == ("ok" if slow == "selector" else "partial", "merged")
    assert "cancelled" not in result.timing.wasted or slow == "selector"
    del journal.entries["result"]
    again = await agent.run("Review", **options)
    assert (again.status, again.output, again.trace.cost.calls) == (result.status, "merged", 0)


@virtual
async def test_a_slow_member_that_leaves_the_merger_time_is_heard():
    agent, _ = seated(BOTH, member=lambda request: Turn("Fine.", first_token=14 if name_of(request) == "speed" else 1))
    assert (await agent.run("Review", route=PAIR, budget=Budget(seconds=20))).status == "ok"


@virtual
@pytest.mark.parametrize("slow", ["draft", "distiller"])
async def test_an_ensemble_is_cut_in_time_for_its_refiner(slow):
    agent, _ = staged(
        lambda number: Turn(f"answer-{number}", first_token=60 if (slow, number) == ("draft", 2) else 1),
        Turn("summary", first_token=60 if slow == "distiller" else 1),
        Turn("refined", first_token=1),
    )
    result = await agent.run("task", route="ensemble", budget=Budget(seconds=20))
    assert (result.status, result.output) == ("ok", "refined")


@virtual
@pytest.mark.parametrize("first_token", [None, 5])
async def test_the_selector_sees_the_exchange(first_token):
    agent, backend = seated({"specialists": ["speed"]})
    history = [Message("user", "My query is slow."), Message("assistant", "Your confirmation number?")]
    await agent.run("ABC123", route=PAIR, history=history, budget=Budget(first_token=first_token))
    assert heard(backend) == ["speed"] and "Your confirmation number?" in seen(backend.requests[0])


@virtual
async def test_the_selector_sees_a_filled_task_and_may_escape_a_name():
    model = ScriptedBackend(r'Sure: {"specialists": ["s\u00e9curit\u00e9"], "not": "style"}', "Safe.")
    specialists = {name: Specialist("Reviews", instructions=name) for name in ("sécurité", "style")}
    steps = [
        Step(id="t", tool=tool(lambda: "the login form", name="pick")),
        Step(id="r", task="Look at ${t}.", route=Council(*specialists)),
    ]
    await Orchestrator(standard=model.model(), specialists=specialists).run("go", plan=Plan(steps))
    assert "Look at the login form." in seen(model.requests[0]) and model.requests[1].system == "sécurité"


@virtual
@pytest.mark.parametrize(
    "ranking",
    [
        "1. Draft 4\n2. Draft 3",
        "1) 4\n2) 3",
        "**1.** #4\n**2.** #3",
        "4.\n3.",
        "The best 2 are drafts 4 and 3.",
        "[4, 3]",
    ],
)
async def test_a_ranking_is_read_as_its_drafts(ranking):
    agent, backend = staged(distill=ranking)
    await agent.run("task", route=Ensemble(distill="top-k"))
    assert [f"answer-{number}" in prompts(backend, "refine")[0] for number in range(1, 5)] == [False, False, True, True]


async def test_the_refiner_is_told_in_our_words_that_edits_were_undone(tmp_path):
    (tmp_path / "a.txt").write_text("bug")
    texts = itertools.count()

    def reply(request):
        if request.purpose != "draft":
            return "All four fixed a.txt."
        return after_tools(request, "Fixed.", Call("write_file", path="a.txt", text=str(next(texts))))

    model = ScriptedBackend(then=reply)
    await Orchestrator(standard=model.model(), workspace=Workspace(tmp_path)).run("Fix it", route="ensemble")
    assert "have been undone" in prompts(model, "refine")[0]


@virtual
async def test_no_draft_stands_while_proposals_are_outstanding():
    made = []
    agent, backend = staged(
        lambda number: "I have sent it." if number == 4 else Call("send", id=number),
        refine=REFUSAL,
        tools=[recorder("send", "send", made)],
    )
    assert ((await agent.run("task", route="ensemble")).status, made) == ("partial", [])
    assert all(f'- send({{"id": {number}}})' in prompts(backend, "refine")[0] for number in (1, 2, 3))


def sharing_an_effect(made):
    def reply(request):
        return "refined" if request.purpose == "refine" else after_tools(request, "alone", Call("send", id=1))

    backend = ScriptedBackend(then=reply)
    return Orchestrator(
        fast=backend.model("small"), standard=backend.model("large"), tools=[recorder("send", "", made)]
    )


@virtual
@pytest.mark.parametrize(
    ("agent", "alone"),
    [
        (lambda: sharing_an_effect([]), "fast"),
        (lambda: staged(lambda number: REFUSAL)[0], "standard"),
        (lambda: staged(refine=REFUSAL)[0], "fast"),
    ],
    ids=["a shared effect", "no drafts", "no refiner"],
)
async def test_the_risk_is_that_of_what_really_ran(agent, alone):
    result = await agent().run("task", route=Ensemble(drafter="fast"))
    single = await staged(refine="alone")[0].run("task", route=alone)
    assert (result.status, result.risk) == ("ok", pytest.approx(single.risk, abs=0.02))


@virtual
async def test_the_refiner_goes_on_when_the_check_refuses_the_chosen_draft():
    made = []
    result = await sharing_an_effect(made).run("task", route="ensemble", check=lambda answer: answer == "refined")
    assert (result.status, len(made)) == ("ok", 1)
    assert any("already been made" in message.text for message in result.messages)


@virtual
async def test_a_failed_refiners_words_are_dropped_and_set_apart():
    async def look(): ...

    agent, _ = staged(
        lambda number: "aabc"[number - 1],
        refine=lambda request: after_tools(request, REFUSAL, Turn("Let me look.", calls=[Call("look")])),
        tools=[tool(look, read_only=True)],
    )
    _, events = await watch(agent, "task", route="ensemble")
    assert spoken(events) == "Let me look.\n\na"
    assert only(DraftDropped, events)[-1].reason.endswith("no.") and "refiner_failed" in notices(events)


@virtual
async def test_drafts_that_were_cut_and_fed_the_refiner_are_not_waste():
    agent, _ = staged(lambda number: Turn("word " * 100, seconds=10))
    assert not (await agent.run("task", route=Ensemble(draft_seconds=1))).timing.wasted
