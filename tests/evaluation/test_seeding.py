import sqlite3
from contextlib import closing

import pytest

from gearshift import Orchestrator, StorageError
from gearshift_adapters.evaluation import evaluate
from gearshift_adapters.evaluation.knowledge import copy_of

pytestmark = pytest.mark.looptime


async def test_the_router_is_told_the_truth_only_when_seeded(rows, pair, tmp_path, monkeypatch):
    told = []
    monkeypatch.setattr(Orchestrator, "feedback", lambda self, run_id, *, correct: told.append(correct))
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
