import sys
from dataclasses import replace

import pytest

from gearshift import Budget, CheckError, ConfigError, ModelError
from gearshift.testing import ScriptedBackend
from gearshift_adapters.evaluation import evaluate

pytestmark = pytest.mark.looptime


@pytest.fixture
def policy(monkeypatch):
    def register(value):
        monkeypatch.setitem(sys.modules, "mine", type(sys)("mine"))
        sys.modules["mine"].policy = value
        return "mine:policy"

    return register


async def test_contenders_are_scored_at_each_deadline(rows, pair):
    steps = []
    report = await evaluate(
        rows,
        models=pair()[1],
        contenders=["fast", "standard"],
        budgets=[Budget(seconds=3), Budget()],
        concurrency=3,
        progress=lambda *step: steps.append(step),
    )
    assert [(s.deadline, s.contender, s.right, s.count("late"), s.mean_seconds) for s in report.scores] == [
        (3, "fast", 0.5, 0, 1),
        (3, "standard", 0, 4, 3),
        (None, "fast", 0.5, 0, 1),
        (None, "standard", 1, 0, 5),
    ]
    assert report.scores[3].mean_usd > 5 * report.scores[2].mean_usd > 0
    assert steps == [(done, 16) for done in range(17)]


async def test_only_the_scorer_sees_the_expected_answer(rows, pair, policy):
    seen, checked = [], []

    async def check(answer, row):
        checked.append(row)
        return True

    rows = [replace(row, expected="SECRET", extra={"level": 1}) for row in rows]
    backend, models = pair()
    report = await evaluate(
        rows,
        models=models,
        contenders=[policy(lambda context: seen.append(context) or "fast")],
        check=check,
        scorer=lambda answer, row: row["expected"] == "SECRET" and row["id"] == "t1",
    )
    assert report.scores[0].right == 0.25
    assert checked[0] == {"id": "t1", "task": "Double 1.", "level": 1}
    assert len(seen) == 4
    assert "SECRET" not in repr([seen, backend.requests])


async def test_one_deadline_does_not_teach_the_next(rows, pair, policy):
    class Learner:
        heard = 0

        def route(self, context):
            return "standard" if self.heard else "fast"

        def observe(self, outcome):
            assert outcome.correct is None
            self.heard += 1

    report = await evaluate(rows, models=pair()[1], contenders=[policy(Learner())], budgets=[Budget(), Budget()])
    assert [score.trials[0].route for score in report.scores] == ["fast", "fast"]
    assert report.scores[0].trials[1].route == "standard"


async def test_a_failing_tier_is_not_credited_with_another_tiers_answers(rows, pair):
    broken = ScriptedBackend(then=ModelError("no such model", fault="bad_request")).model("small")
    report = await evaluate(rows, models=pair()[1] | {"fast": broken}, contenders=["fast"])
    assert (report.scores[0].right, report.scores[0].count("failed")) == (0, 4)
    assert "no such model" in report.warnings[0]


async def test_a_refused_key_stops_it(rows):
    backend = ScriptedBackend(then=ModelError("bad key", fault="auth"))
    with pytest.raises(ModelError, match="bad key"):
        await evaluate(rows, models={"standard": backend.model()})
    assert len(backend.requests) == 1


@pytest.mark.parametrize(("scorer", "message"), [(lambda a: 1 / 0, "ZeroDivisionError"), (lambda a: 0.5, "float")])
async def test_a_broken_scorer_is_not_taken_for_a_wrong_answer(rows, pair, scorer, message):
    with pytest.raises(CheckError, match=f"{message} on task 't1'"):
        await evaluate(rows, models=pair(0)[1], scorer=scorer)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"contenders": ["fast", "adaptiv"]}, "adaptiv"),
        ({"scorer": lambda: True}, "must be a function of"),
        ({"record": "a", "replay": "b"}, "record or replay"),
        ({"seed": True}, "no state"),
        ({}, "Task 'last' has no expected answer"),
    ],
)
async def test_mistakes_are_found_before_anything_is_spent(rows, pair, options, message):
    backend, models = pair()
    with pytest.raises(ConfigError, match=message):
        await evaluate(
            rows if options else [*rows, replace(rows[0], id="last", expected=None)], models=models, **options
        )
    assert not backend.requests
