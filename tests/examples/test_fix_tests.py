"""The demo, with scripted models in place of a preset."""

import pytest
from examples import fix_tests

from gearshift import Cascade, Orchestrator
from gearshift.testing import Call, ScriptedBackend

FIXES = {
    "parity.py": "def is_even(number):\n    return number % 2 == 0\n",
    "stats.py": "def largest(numbers):\n    return max(numbers)\n",
}
STEPS = [
    {"id": path.removesuffix(".py"), "task": f"Mend {path}", "check": "tests_pass", "check_args": {"path": path}}
    for path in FIXES
]


def worker(write):
    """A model that makes the call `write(path)` for its step's module, and then claims success."""

    def reply(request):
        if not request.tools or request.messages[-1].role == "tool":
            return "Fixed."
        return write(next(path for path in FIXES if f"Mend {path}" in request.messages[0].text))

    return ScriptedBackend(then=reply)


def right(path):
    return Call("write_file", path=path, text=FIXES[path])


@pytest.fixture
def demo(monkeypatch):
    def run(fast, standard):
        def scripted(preset, **options):
            return Orchestrator(
                fast=fast.model("fast"),
                standard=standard.model("standard"),
                planner=ScriptedBackend({"steps": STEPS}, then={"steps": []}).model("planner"),
                policy=lambda context: Cascade("fast", "standard"),
                **options,
            )

        monkeypatch.setattr(fix_tests, "Orchestrator", scripted)
        monkeypatch.setattr("sys.argv", ["fix_tests.py"])
        before = {file: file.read_bytes() for file in fix_tests.SAMPLE.glob("*.py")}
        status = fix_tests.main()
        assert {file: file.read_bytes() for file in fix_tests.SAMPLE.glob("*.py")} == before
        return status

    return run


def test_rejected_fixes_escalate_and_the_diff_is_shown(demo, capsys):
    standard = worker(right)
    assert demo(worker(lambda path: Call("write_file", path=path, text="wrong = 1")), standard) == 0
    out, err = capsys.readouterr()
    assert "-    return min(numbers)\n+    return max(numbers)\n" in out
    assert "+    return number % 2 == 0\n" in out
    assert "cascade(fast, standard)" in err
    assert "inference" in err
    assert any("parity.py has a bug" in request.messages[-1].text for request in standard.requests)


def test_a_model_cannot_pass_by_editing_the_tests(demo):
    cheat = worker(lambda path: Call("write_file", path=f"test_{path}", text="def test_nothing(): pass"))
    assert demo(cheat, cheat) == 1


def test_a_model_cannot_write_outside_the_scratch_copy(demo, tmp_path):
    stray = worker(lambda path: Call("write_file", path=str(tmp_path / path), text=FIXES[path]))
    assert demo(stray, stray) == 1
    assert not list(tmp_path.iterdir())


def test_an_unknown_preset_is_reported_without_a_traceback(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["fix_tests.py", "--preset", "nonesuch"])
    assert fix_tests.main() == 1
    assert "nonesuch" in capsys.readouterr().err
