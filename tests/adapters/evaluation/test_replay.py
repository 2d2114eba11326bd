import json
import shutil
import sys
from pathlib import Path

import anyio
import pytest

from gearshift import Budget, Cascade, ConfigError, Message, Orchestrator, Race, StorageError
from gearshift.backend import Reply, Request
from gearshift.testing import ScriptedBackend, Turn
from gearshift_adapters.evaluation import evaluate
from gearshift_adapters.models.recording import Recording
from gearshift_adapters.models.replay import ReplayBackend
from gearshift_adapters.task_files import Row

SAMPLE = Path(__file__).parent / "fixtures" / "recording-v1.jsonl"
TIERS = ["fast", "standard"]


@pytest.fixture
def tape(tmp_path):
    return tmp_path / "calls.jsonl"


@pytest.fixture
def policies(monkeypatch):
    module = type(sys)("policies_under_test")
    module.race = lambda context: Race("fast", "fast", "fast")
    module.cascade = lambda context: Cascade("fast", "standard")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return lambda name: [f"{module.__name__}:{name}"]


def even(answer):
    return int(answer.strip("It is.")) % 2 == 0


@pytest.mark.looptime
async def test_a_replay_takes_as_long_as_the_call_did():
    agent = Orchestrator(**ReplayBackend(Recording.read(SAMPLE)).tiers())
    result = await agent.run("Double 1.", route="standard")
    (call,) = (span for span in result.trace.spans if span.kind == "model")
    assert (result.output, call.first_token, call.seconds) == ("It is 2.", pytest.approx(2), pytest.approx(5))


@pytest.mark.looptime
@pytest.mark.parametrize(
    "changes",
    [
        {"first_text": 2},
        {"first_text": 80, "reasoning": 4000},
        {"text": "", "calls": [["double", '{"number": 1}']]},
    ],
)
async def test_a_slow_replay_never_falls_silent(tape, changes):
    lines = [json.loads(line) for line in SAMPLE.read_text().splitlines()]
    tape.write_text("".join(json.dumps(e | {"seconds": 90} | changes if "sample" in e else e) + "\n" for e in lines))
    backend, reply = ReplayBackend(Recording.read(tape)), Reply()
    request = Request(model=backend.tiers()["standard"][0], messages=[Message("user", "Double 1.")])
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(backend.stream, request, reply)
        await anyio.sleep(2.5)
        while not reply.finished:
            assert anyio.current_time() - reply.last_at <= 1.01
            await anyio.sleep(0.5)

    assert reply.text == changes.get("text", "It is 2.")
    assert [[call.name, "".join(call.fragments)] for call in reply.calls] == changes.get("calls", [])


async def test_one_recording_serves_other_deadlines(rows):
    report = await evaluate(rows, replay=SAMPLE, contenders=TIERS, budgets=[Budget(seconds=s) for s in (0.9, 4.9, 5.1)])
    assert [score.right for score in report.scores] == [0, 0, 0.5, 0, 0.5, 1]
    assert not report.warnings


async def test_a_recording_holds_whole_answers_paid_for_once_and_no_secret(rows, pair, tape):
    backend, models = pair(0.01)
    options = {"contenders": [*TIERS, "ensemble"], "budgets": [Budget(seconds=0.001), Budget()]}
    recorded = await evaluate(rows, models=models, record=tape, concurrency=4, **options)
    assert [score.right for score in recorded.scores] == [0, 0, 0, 0.5, 1, 1]
    assert len(backend.requests) == len(rows) * (2 + 4)
    assert await evaluate(rows, replay=tape, **options) == recorded
    assert "secret" not in tape.read_text()
    assert "Double" not in tape.read_text()


async def test_a_race_draws_different_samples(tape, policies):
    backend = ScriptedBackend("It is 1.", "It is 3.", Turn("It is 2.", first_token=0.02))
    rows = [Row("a", "Double 1.", 2)]
    await evaluate(rows, models={"fast": backend.model()}, record=tape, contenders=["fast"], check=even)
    report = await evaluate(rows, replay=tape, contenders=["fast", *policies("race")], check=even)
    assert [score.right for score in report.scores] == [0, 1]


async def test_a_retry_that_was_not_recorded_gets_a_first_try_and_says_so(rows, policies):
    report = await evaluate(rows, replay=SAMPLE, contenders=policies("cascade"), check=even)
    assert (report.scores[0].right, report.scores[0].mean_seconds) == (1, pytest.approx(3.5, abs=0.5))
    assert "were not recorded: 2." in report.warnings[0]


async def test_a_call_that_was_not_recorded_is_never_scored(rows, policies):
    contenders = ["fast", "ensemble", *policies("race")]
    report = await evaluate([*rows, Row("new", "Double 9.", 18)], replay=SAMPLE, contenders=contenders)
    assert [(score.right, score.count("not_recorded")) for score in report.scores] == [(None, 1), (None, 5), (None, 5)]
    assert "Task 'new'" in report.warnings[0]
    assert report.curves() == {}


async def test_a_cut_recording_is_named_and_resumed(rows, pair, tape):
    tape.write_bytes(SAMPLE.read_bytes()[:-40])
    report = await evaluate(rows, replay=tape, contenders=TIERS)
    assert "truncated" in report.warnings[0]
    assert [score.right for score in report.scores] == [0.5, None]

    backend, models = pair(0)
    await evaluate(rows, models=models, record=tape, contenders=TIERS)
    assert len(backend.requests) == 1
    assert not (await evaluate(rows, replay=tape, contenders=TIERS)).warnings


async def test_cancelling_during_a_live_call_keeps_the_finished_ones(rows, tape):
    async def stall(request):
        scope.cancel()
        await anyio.sleep_forever()

    backend = ScriptedBackend("2", "4", "6", "8", then=stall)
    with anyio.CancelScope() as scope:
        await evaluate(rows, models={"fast": backend.model()}, record=tape, contenders=["ensemble"])
    assert scope.cancelled_caught
    report = await evaluate(rows, replay=tape, contenders=["fast"])
    assert (report.scores[0].right, report.warnings) == (1, [])


@pytest.mark.parametrize("mode", ["replay", "record"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: '{"task": "Mine"}\n', "not a gearshift recording"),
        (lambda text: text[:60], "truncated"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2, which is newer"),
        (lambda text: text.replace('"seconds":5.0', '"seconds":-1', 1), "damaged at line 6"),
    ],
)
async def test_a_bad_file_is_named_and_left_alone(rows, pair, tape, mode, spoil, message):
    tape.write_text(text := spoil(SAMPLE.read_text()))
    with pytest.raises(StorageError, match=message):
        await evaluate(rows, models=pair()[1], **{mode: tape})
    assert tape.read_text() == text


@pytest.mark.parametrize("mode", ["replay", "record"])
async def test_a_recording_of_other_models_is_refused(rows, tape, mode):
    shutil.copy(SAMPLE, tape)
    with pytest.raises(ConfigError, match="other models"):
        await evaluate(rows, models={"fast": ScriptedBackend().model("other")}, **{mode: tape})
