import runpy
import sys
from pathlib import Path

import pytest
from tests.support import seen, tool_results

import gearshift
from gearshift.testing import Call, ScriptedBackend


@pytest.fixture
def run_example(monkeypatch, capsys):
    """Runs a script as its user would, with scripted models in place of the preset."""

    def run(name, *arguments, fast, standard):
        real = gearshift.Orchestrator
        models = {"fast": fast.model("fast"), "standard": standard.model("standard")}
        monkeypatch.setattr(gearshift, "Orchestrator", lambda preset, **options: real(**models, **options))
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        with pytest.raises(SystemExit) as ended:
            runpy.run_path(str(Path(__file__).parents[3] / "examples" / name), run_name="__main__")
        return ended.value.code, capsys.readouterr().out

    return run


def candidate(expression):
    write = Call("write_file", path="words.py", text=f"def count_words(text):\n    return {expression}\n")
    return ScriptedBackend(then=lambda request: "Done." if tool_results(request.messages) else write)


def test_the_race_is_won_by_the_candidate_that_passes(run_example):
    status, out = run_example("race_feature.py", fast=candidate("4"), standard=candidate("len(text.split())"))
    assert status == 0 and out.endswith("+    return len(text.split())\n")


def test_a_race_that_nobody_wins_fails(run_example):
    assert run_example("race_feature.py", fast=candidate("4"), standard=candidate("2"))[0] == 1


def test_the_council_merges_what_its_specialists_find(run_example, tmp_path):
    (tmp_path / "change.diff").write_text("+eval(text)\n")
    fast = ScriptedBackend({"specialists": ["correctness", "security"]}, "It may crash.", "It runs any code.")
    merger = ScriptedBackend("Do not merge.")
    ended = run_example("review_diff.py", str(tmp_path / "change.diff"), fast=fast, standard=merger)
    assert ended == (0, "Do not merge.\n")
    assert all(part in seen(merger.requests[0]) for part in ("+eval(text)", "It may crash.", "It runs any code."))
