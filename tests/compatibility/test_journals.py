"""Journals that the first release wrote resume where they stopped."""

import json
from pathlib import Path

import pytest
from tests.compatibility.interrupted_runs import RUNS, Scene
from tests.core.journal.crashing import Memory
from tests.support import assert_valid_history

pytestmark = pytest.mark.looptime

SAVED = json.loads(Path(__file__).with_name("journals-v1.json").read_text())


@pytest.mark.parametrize("name", RUNS)
async def test_an_interrupted_run_repeats_no_effect_and_no_paid_call(name):
    scene, journal, sent = Scene(name), Memory(), SAVED[name]["sent"]
    journal.entries = dict(SAVED[name]["entries"])
    result = await scene.run(journal)

    attempt = sent[-1].removesuffix("/0")
    assert (result.status, result.output) == ("ok", f"{attempt} is done")
    assert scene.world.sent == [f"{attempt}/1"]
    turns = [sum(message.role == "assistant" for message in each.messages) for each in scene.backend.requests]
    assert turns == [1, 2]
    letters = [(each.arguments["to"], each.status) for each in result.effects if each.tool == "send"]
    assert letters == [(to, "done") for to in (*sent, f"{attempt}/1")]
    assert result.cost.calls > 2
    assert_valid_history(result.messages)
    assert scene.notes is None or scene.notes.lines == ["0", "1"]
