import itertools

import pytest

from gearshift import Budget, ConfigError, Ensemble, ModelError, Orchestrator, tool
from gearshift.events import TextDelta
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime


def staged(draft=None, distill="the summary", refine="refined", **options):
    """An agent whose model answers by purpose. `draft` is a function of the draft's number, from 1."""
    numbers = itertools.count(1)

    def reply(request):
        if request.purpose == "draft":
            number = next(numbers)
            return draft(number) if draft else Turn(f"answer-{number}", first_token=1)
        answer = distill if request.purpose == "distill" else refine
        return answer(request) if callable(answer) else answer

    backend = ScriptedBackend(then=reply)
    return Orchestrator(fast=backend.model("small"), standard=backend.model("large"), **options), backend


def prompts(backend, purpose):
    return ["\n".join(m.text for m in r.messages) for r in backend.requests if r.purpose == purpose]


async def test_drafts_run_together_then_are_distilled_and_refined():
    agent, backend = staged()
    result = await agent.run("task", route="ensemble")
    assert (result.output, result.status) == ("refined", "ok")
    assert result.timing.wall == pytest.approx(1)
    assert len(set(prompts(backend, "draft"))) == 4
    assert all(f"answer-{number}" in prompts(backend, "distill")[0] for number in range(1, 5))
    [refining] = prompts(backend, "refine")
    assert "the summary" in refining
    assert "answer-" not in refining


async def test_each_round_replaces_the_summary_and_keeps_within_its_bound():
    rounds = itertools.count(1)
    agent, backend = staged(distill=lambda _: f"summary-{next(rounds)} " + "word " * 5_000)
    await agent.run("task", route=Ensemble(drafts=2, rounds=3, summary_tokens=50))
    last_round = prompts(backend, "draft")[-1]
    assert "summary-2" in last_round
    assert "summary-1" not in last_round
    [refining] = prompts(backend, "refine")
    assert "summary-3" in refining
    assert "summary-2" not in refining
    assert refining.count("word") <= 50


async def test_top_k_passes_on_the_drafts_that_the_model_ranks_best():
    agent, backend = staged(distill="4, 2")
    await agent.run("task", route=Ensemble(distill="top-k"))
    [refining] = prompts(backend, "refine")
    assert [f"answer-{number}" in refining for number in range(1, 5)] == [False, True, False, True]


@pytest.mark.parametrize("filler", ["word ", "漢字"])
async def test_random_k_needs_no_model_call_and_keeps_both_ends_of_long_drafts(filler):
    agent, backend = staged(lambda number: f"start {filler * 2_000} end-{number}")
    await agent.run("task", route=Ensemble(distill="random-k", keep=3, summary_tokens=300))
    [refining] = prompts(backend, "refine")
    assert not prompts(backend, "distill")
    assert refining.count("end-") == 3
    assert refining.count(filler) < 300


async def test_one_draft_a_round_is_sequential_refinement():
    agent, backend = staged()
    await agent.run("task", route=Ensemble(drafts=1, rounds=2))
    assert [request.purpose for request in backend.requests] == ["draft", "draft", "refine"]
    assert "answer-1" in prompts(backend, "draft")[1]
    assert "answer-2" in prompts(backend, "refine")[0]


async def test_drafts_may_come_from_a_faster_tier():
    agent, backend = staged()
    await agent.run("task", route=Ensemble(drafts=2, drafter="fast"))
    assert [request.model.id for request in backend.requests] == ["small", "small", "large", "large"]


@pytest.mark.parametrize("cut", [{"draft_tokens": 10}, {"draft_seconds": 1}])
async def test_early_distillation_reads_unfinished_drafts(cut):
    agent, backend = staged(lambda number: Turn(f"idea-{number} " + "more " * 98 + "ending", seconds=10))
    result = await agent.run("task", route=Ensemble(**cut))
    [distilling] = prompts(backend, "distill")
    assert result.output == "refined"
    assert result.timing.wall <= 1
    assert "idea-3" in distilling
    assert "ending" not in distilling


async def test_it_moves_on_at_a_quorum_and_failed_drafts_do_not_count():
    def draft(number):
        return ModelError("no", fault="refused") if number == 1 else Turn(f"answer-{number}", first_token=number)

    backend = staged(draft)[1]
    result = await Orchestrator(standard=backend.model()).run("task", route=Ensemble(quorum=2))
    assert result.timing.wall == pytest.approx(3)
    assert "answer-4" not in prompts(backend, "distill")[0]


async def test_it_stops_at_the_first_draft_that_passes_the_check():
    agent, backend = staged(lambda number: Turn(f"answer-{number}", first_token=number))
    result = await agent.run("task", route="ensemble", check=lambda answer: answer == "answer-2")
    assert (result.output, result.timing.wall) == ("answer-2", pytest.approx(2))
    assert len(backend.requests) == 4


async def test_it_stops_on_clear_agreement_between_typed_values():
    spellings = ["7", '{"value": 7}', "8", " 7 "]
    agent, backend = staged(lambda number: Turn(spellings[number - 1], first_token=number))
    result = await agent.run("task", route="ensemble", output=int)
    assert result.output == 7
    assert len(backend.requests) == 4


async def test_at_the_deadline_it_returns_the_commonest_draft():
    agent, _ = staged(lambda number: "aabc"[number - 1], refine=Turn("refined", first_token=60))
    result = await agent.run("task", route="ensemble", budget=Budget(seconds=5))
    assert (result.status, result.output) == ("deadline", "a")


async def test_later_rounds_give_way_to_the_refiner_when_time_is_short():
    agent, backend = staged()
    result = await agent.run("task", route=Ensemble(rounds=9), budget=Budget(seconds=3.5))
    assert (result.status, result.output) == ("ok", "refined")
    assert len(prompts(backend, "distill")) == 2


async def test_a_failed_distiller_or_refiner_does_not_waste_the_drafts():
    refusal = ModelError("no", fault="refused")
    agent, backend = staged(lambda number: "aabc"[number - 1] * 3, distill=refusal, refine=refusal)
    result = await agent.run("task", route="ensemble")
    assert (result.status, result.output) == ("ok", "aaa")
    assert "ccc" in prompts(backend, "refine")[0]


async def test_only_the_refiner_speaks_to_the_user():
    agent, _ = staged(refine="the refined answer")
    async with agent.stream("task", route="ensemble") as run:
        said = [event.text async for event in run if isinstance(event, TextDelta)]
    assert said == ["the ", "refined ", "answer"]


@pytest.mark.parametrize(("wanted", "sent"), [("aaab", ["a"]), ("abcd", ["refiner"])])
async def test_an_effect_is_the_one_most_drafts_propose_or_else_the_refiners(wanted, sent):
    outbox = []

    @tool
    async def send(to: str):
        outbox.append(to)

    choices = iter(wanted)

    def reply(request):
        if request.messages[-1].role == "tool" or request.purpose == "distill":
            return "done"
        return Call("send", to=next(choices) if request.purpose == "draft" else "refiner")

    result = await Orchestrator(standard=ScriptedBackend(then=reply).model(), tools=[send]).run(
        "task", route="ensemble"
    )
    assert outbox == sent
    assert [(effect.arguments["to"], effect.status) for effect in result.effects] == [(sent[0], "done")]


async def test_the_trace_reports_sequential_and_total_tokens():
    agent, _ = staged(lambda number: "word" * 10 * number, distill="word" * 5, refine="word" * 7)
    trace = (await agent.run("task", route="ensemble")).trace
    assert trace.total_tokens == 10 + 20 + 30 + 40 + 5 + 7
    assert trace.sequential_tokens == 40 + 5 + 7


@pytest.mark.parametrize("options", [{"drafts": 0}, {"quorum": 5}, {"distill": "best"}, {"draft_seconds": -1}])
async def test_bad_options_are_named(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        Ensemble(**options)
