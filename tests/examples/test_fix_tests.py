"""The demo, with scripted models in place of a preset."""

import pytest
from examples import fix_tests

from gearshift import Cascade, Orchestrator
from gearshift.testing import Call, ScriptedBackend

FIXES = {
    "parity.py": "def is_even(number):\n    return number % 2 == 0\n",
    "stats.py": "def largest(numbers):\n    return max(numbers)\n",
}


def writer(files):
    return ScriptedBackend([Call("write_file", path=path, text=text) for path, text in files.items()], "Fixed.")


@pytest.fixture
def demo(monkeypatch):
    def run(fast, standard, *arguments):
        def scripted(preset, **options):
            models = {"fast": fast.model("fast"), "standard": standard.model("standard")}
            return Orchestrator(**models, policy=lambda context: Cascade("fast", "standard"), **options)

        monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        monkeypatch.setattr(fix_tests, "Orchestrator", scripted)
        monkeypatch.setattr("sys.argv", ["fix_tests.py", *arguments])
        before = {file: file.read_bytes() for file in fix_tests.SAMPLE.glob("*.py")}
        status = fix_tests.main()
        assert {file: file.read_bytes() for file in fix_tests.SAMPLE.glob("*.py")} == before
        return status

    return run


def test_rejected_fixes_escalate_and_the_diff_is_shown(demo, capsys):
    assert demo(writer({"stats.py": "wrong = 1"}), writer(FIXES)) == 0
    out, err = capsys.readouterr()
    assert "-    return min(numbers)\n+    return max(numbers)\n" in out
    assert "+    return number % 2 == 0\n" in out
    assert "cascade(fast, standard)" in err
    assert "inference" in err


def test_it_takes_any_folder_and_test_command(demo, tmp_path):
    (tmp_path / "greeting").write_text("helo")
    assert demo(writer({"greeting": "hello"}), ScriptedBackend(), str(tmp_path), "--test", "grep hello greeting") == 0
    assert (tmp_path / "greeting").read_text() == "hello"


def test_editing_the_tests_is_not_called_a_fix(demo, capsys):
    assert demo(writer({f"test_{path}": "def test_nothing(): pass" for path in FIXES}), ScriptedBackend()) == 1
    assert "no fix: test_parity.py, test_stats.py" in capsys.readouterr().err


def test_an_unknown_preset_is_reported_without_a_traceback(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["fix_tests.py", "--preset", "nonesuch"])
    assert fix_tests.main() == 1
    assert "nonesuch" in capsys.readouterr().err
