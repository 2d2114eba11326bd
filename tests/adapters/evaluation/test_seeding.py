import sqlite3
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from gearshift import Orchestrator, Result, StorageError
from gearshift.testing import ScriptedBackend
from gearshift_adapters.evaluation import evaluate
from gearshift_adapters.evaluation.learned_state import copy_of

pytestmark = pytest.mark.looptime


async def test_the_router_is_told_the_truth_only_when_seeded(rows, pair, tmp_path, monkeypatch):
    told = []
    monkeypatch.setattr(Result, "feedback", lambda self, *, correct: told.append(correct))
    await evaluate(rows, models=pair()[1], state=tmp_path)
    assert (told, list(tmp_path.iterdir())) == ([], [])

    report = await evaluate(rows, models=pair()[1], contenders=[], state=tmp_path, seed=True)
    assert [score.contender for score in report.seeded] == ["fast", "standard"]
    assert told == [False, True, False, True, True, True, True, True]


def test_a_copy_has_what_a_live_writer_has_committed_and_is_its_own(tmp_path):
    with closing(sqlite3.connect(tmp_path / "learned.sqlite")) as live:
        live.executescript("pragma journal_mode = wal; create table facts (n); insert into facts values (1);")
        with copy_of(tmp_path) as folder, closing(sqlite3.connect(folder / "learned.sqlite")) as copied:
            copied.executescript("insert into facts values (2);")
            assert copied.execute("select n from facts").fetchall() == [(1,), (2,)]
        assert live.execute("select n from facts").fetchall() == [(1,)]


async def test_unreadable_state_is_named(rows, pair, tmp_path):
    (tmp_path / "learned.sqlite").write_text("not a database, " * 20)
    with pytest.raises(StorageError, match=r"learned\.sqlite"):
        await evaluate(rows, models=pair()[1], state=tmp_path)


async def test_contenders_start_from_seeded_state_and_leave_it_alone(rows, pair, tmp_path, monkeypatch):
    models, state, forecasts = pair(20)[1], tmp_path / "state", []
    probe = SimpleNamespace(policy=lambda context: forecasts.append(context.forecast("fast").seconds) or "fast")
    monkeypatch.setitem(sys.modules, "probe", probe)
    await evaluate(rows, models=models, contenders=[], state=state, seed=True)
    before = {file: file.read_bytes() for file in state.iterdir()}

    for folder in (state, None):
        await evaluate(rows[:1], models=models, contenders=["probe:policy"] * 2, state=folder)
    seeded, seeded_again, unseeded, unseeded_again = forecasts
    assert seeded == pytest.approx(seeded_again, rel=0.01)
    assert unseeded == pytest.approx(unseeded_again, rel=0.01)
    assert seeded > 5 * unseeded
    assert {file: file.read_bytes() for file in state.iterdir()} == before


@pytest.mark.looptime(False)
async def test_a_replay_seeds_what_is_known_of_the_real_models(rows, tmp_path):
    wrong = ScriptedBackend(then="It is 0.").model("small", params={"effort": "low"})
    tape, state = tmp_path / "calls.jsonl", tmp_path / "state"
    await evaluate(rows, models={"fast": wrong}, contenders=[], record=tape)
    await evaluate(rows, replay=tape, contenders=[], state=state, seed=True)

    async def risk(state):
        async with Orchestrator(fast=wrong, state=state) as agent:
            return (await agent.explain("Double 5.", route="fast")).forecast.p_wrong

    assert await risk(state) > await risk(None) + 0.1
