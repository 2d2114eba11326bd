import pytest

from gearshift import Cascade, ConfigError, ModelError, Orchestrator, Race, Result
from gearshift.events import DraftDropped, TextDelta
from gearshift.testing import ScriptedBackend, Turn

pytestmark = pytest.mark.looptime


def racing(*replies):
    return Orchestrator(standard=ScriptedBackend(*replies).model(price=(1, 1)))


async def test_the_first_accepted_answer_wins_and_the_rest_are_cancelled_and_costed():
    agent = racing(Turn("wrong", first_token=1), Turn("right", first_token=2), Turn("right too", first_token=9))
    async with agent.stream("task", route=Race("fast", "fast", "standard"), check=lambda a: "right" in a) as run:
        events = [event async for event in run]
    assert (run.result.output, run.result.timing.wall) == ("right", pytest.approx(2))
    assert [event.text for event in events if isinstance(event, TextDelta)] == ["right"]
    assert len([event for event in events if isinstance(event, DraftDropped)]) == 2
    calls = [span for span in run.result.trace.spans if span.kind == "model"]
    assert [span.status for span in calls] == ["ok", "ok", "cancelled"]
    assert all(span.usd > 0 for span in calls)


async def test_it_survives_a_failed_entrant():
    agent = racing(ModelError("no", fault="refused"), Turn("fine", first_token=1))
    assert (await agent.run("task", route=Race("fast", "fast"))).output == "fine"


async def test_agreement_compares_typed_values():
    agent = racing(Turn("[1, 2]", first_token=1), Turn("[3]", first_token=2), Turn('{"value":[1,2]}', first_token=3))
    result = await agent.run("task", output=list[int], route=Race("fast", "fast", "fast", agree=2))
    assert (result.status, result.output, result.timing.wall) == ("ok", [1, 2], pytest.approx(3))


async def test_agreement_by_key_ignores_answers_that_the_key_cannot_read():
    agent = racing("no idea", "none either", "so it is 4", "I get 4")
    result = await agent.run("task", route=Race(*["fast"] * 4, agree=2, key=lambda text: int(text.split()[-1])))
    assert result.output == "I get 4"
    assert Result.model_validate_json(result.model_dump_json()) == result


async def test_without_agreement_nothing_is_accepted_and_a_cascade_moves_on():
    vote = Race("fast", "fast", agree=2)
    assert (await racing("a", "b").run("task", route=vote)).status == "check_failed"
    assert (await racing("a", "b", "c").run("task", route=Cascade(vote, "standard"))).output == "c"


async def test_agreement_needs_enough_entrants():
    with pytest.raises(ConfigError, match="agree=3"):
        Race("fast", "fast", agree=3)
