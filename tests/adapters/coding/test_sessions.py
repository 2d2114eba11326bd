"""`gearshift code` from one command to the next, and its flags."""

import json
import shutil
from pathlib import Path

import pytest
import tenacity
from tests.adapters.coding.helpers import GIT, PYTEST, fill, sh, tree
from tests.support import seen

from gearshift import Limits
from gearshift.testing import Call, ScriptedBackend

LINES = "a\n-\n-\nb\n"
PINNED = ("--route", "standard")


def editor(old, new):
    return ScriptedBackend(Call("edit_file", path="f", old=old, new=new), "Edited.")


def edits(*triples):
    return Call("edit_files", edits=[{"path": path, "old": old, "new": new} for path, old, new in triples])


def tenacity_job(root):
    shutil.copytree(Path(tenacity.__file__).parent, root / "tenacity", ignore=shutil.ignore_patterns("__pycache__"))
    test = (
        "import tenacity\ndef test_it():\n    assert tenacity.stop_at_once(None) and tenacity.wait_a_second(None) == 1"
    )
    fill(root, {"test_new.py": test})
    export = "\nfrom .stop import stop_at_once\nfrom .wait import wait_a_second\n\n__all__ = ["
    stop = ("tenacity/stop.py", "stop_never = ", "stop_at_once = lambda state: True\nstop_never = ")
    wait = ("tenacity/wait.py", "class wait_none(", "wait_a_second = wait_fixed(1)\n\n\nclass wait_none(")
    return PYTEST, edits(stop, wait), edits(("tenacity/__init__.py", "\n__all__ = [", export))


def semver_job(root):
    """npm depends on semver, so its source is wherever npm is."""
    npm = Path(shutil.which("npm")).resolve().parent
    found = sh(f"node -p \"require.resolve('semver/package.json', {{paths: ['{npm}']}})\"", root)
    shutil.copytree(Path(found.strip()).parent, root, dirs_exist_ok=True)
    fill(root, {"test.js": "require('assert')(require('./functions/stable')('1.2.3'))"})
    method = (
        "classes/semver.js",
        "  toString () {",
        "  stable () { return !this.prerelease.length }\n\n  toString () {",
    )
    export = ("index.js", "module.exports = {", "module.exports = {\n  stable: require('./functions/stable'),")
    text = "const SemVer = require('../classes/semver')\nmodule.exports = v => new SemVer(v).stable()\n"
    return "node test.js", edits(method, export), Call("write_file", path="functions/stable.js", text=text)


@pytest.mark.parametrize("job", [tenacity_job, semver_job])
def test_a_change_to_a_real_package_is_continued_and_undone(code, root, job):
    test, begin, finish = job(root)
    sh(f"git init -q && git add . && {GIT} commit -qm first", root)
    ended = code("Add it.", "--test", test, *PINNED, standard=ScriptedBackend(begin, "Half done."))
    assert ended.exit_code == 1 and "--continue" in ended.stderr and sh("git status -s", root) == ""

    model = ScriptedBackend(finish, Call("shell", command="git status -s"), "Done.")
    ended = code("--continue", "--allow", "git status *", *PINNED, standard=model)
    assert ended.exit_code == 0 and ended.stdout.count("diff --git") == 3
    assert all(part in seen(model.requests[0]) for part in ("Add it.", "Half done.", "check_failed"))
    assert sh("git status -s", root) in seen(model.requests[2])
    sh(f"PYTHONDONTWRITEBYTECODE=1 {test}", root)

    assert code("--undo").exit_code == 0 and sh("git status -s", root) == ""
    assert "no applied patch" in code("--undo").stderr


@pytest.mark.parametrize(
    ("since", "status", "left"), [("A\n-\n-\nmine\n", 0, "a\n-\n-\nmine\n"), ("mine\n", 1, "mine\n")]
)
def test_undo_keeps_later_changes_or_refuses(code, root, since, status, left):
    fill(root, {"f": LINES})
    calls = [Call("edit_file", path="f", old="a", new="A"), Call("write_file", path="g", text="")]
    code("Edit.", *PINNED, standard=ScriptedBackend(calls, "Done."))
    fill(root, {"f": since})
    code("--undo", "--dry-run")
    assert (root / "f").read_text() == since
    assert code("--undo").exit_code == status
    assert (root / "f").read_text() == left and (root / "g").exists() == bool(status)


def test_a_dry_run_applies_nothing_and_can_be_continued_unless_the_lines_have_changed(code, root):
    fill(root, {"f": LINES})
    ended = code("Edit.", "--dry-run", *PINNED, standard=editor("a", "A"))
    assert ended.exit_code == 0 and "-a\n+A\n" in ended.stdout and (root / "f").read_text() == LINES
    fill(root, {"f": "mine\n"})
    ended = code("--continue", standard=ScriptedBackend())
    assert ended.exit_code == 1 and "no longer fits" in ended.stderr
    fill(root, {"f": LINES + "-\nmine\n"})
    assert code("And b.", "--continue", *PINNED, standard=editor("b", "B")).exit_code == 0
    assert (root / "f").read_text() == "A\n-\n-\nB\n-\nmine\n"


@pytest.mark.parametrize(("test", "status"), [("grep A f", 0), ("true", 1)])
def test_a_kept_patch_alone_is_applied_only_if_the_test_needs_it(code, root, test, status):
    fill(root, {"f": LINES})
    code("Edit.", "--dry-run", *PINNED, standard=editor("a", "A"))
    assert code("--continue", "--test", test, *PINNED, standard=ScriptedBackend("It is done.")).exit_code == status


@pytest.mark.parametrize(("flags", "status"), [((), 0), (("--turns", "5"), 1)])
def test_a_job_may_take_over_a_hundred_turns_unless_bounded(code, flags, status):
    model = ScriptedBackend(*(Call("write_file", path=f"f{n}", text="") for n in range(110)), "Done.")
    assert code("Write.", *flags, *PINNED, standard=model).exit_code == status
    assert len(model.requests) == (5 if flags else 111)


def test_the_turns_of_a_settings_file_stand_even_if_they_are_the_librarys_default(code, tmp_path):
    (settings := tmp_path / "settings.toml").write_text(f"[limits]\nturns = {Limits().turns}")
    model = ScriptedBackend(*(Call("write_file", path=f"f{n}", text="") for n in range(40)), "Done.")
    assert code("Write.", "--config", str(settings), *PINNED, standard=model).exit_code == 1
    assert len(model.requests) == Limits().turns


def test_allow_approves_one_matching_command_and_nothing_joined_to_it(code, root):
    allowed = ["touch a", "touch 'b;$(c)' 2>&1", 'touch "d && e"']
    joiners = [
        "; {}",
        " && {}",
        " | {}",
        " & {}",
        "\n{}",
        " $({})",
        " `{}`",
        ' "$({})"',
        " <({})",
        " > bad",
        " \\'; {} #'",
    ]
    refused = [*(f"touch a{each.format('touch bad')}" for each in joiners), "touch=1 mkdir bad", "mkdir bad"]
    model = ScriptedBackend([Call("shell", command=each) for each in allowed + refused], "Done.")
    ended = code("Go.", "--allow", "touch*", *PINNED, standard=model)
    assert sorted(path.name for path in root.iterdir()) == ["a", "b;$(c)", "d && e"]
    assert ended.stderr.count("Refused, since") == len(refused)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((), "task is missing"), (("--continue",), "no conversation"), (("Go.", "--undo"), "takes no task")],
)
def test_flags_that_make_no_sense_are_named(code, arguments, message):
    ended = code(*arguments)
    assert ended.exit_code == 2 and message in ended.stderr


def test_a_record_of_version_1_still_opens_and_a_bad_one_is_never_overwritten(code, root, tmp_path):
    fill(root, {"f": LINES})
    code("Edit.", *PINNED, standard=editor("a", "A"))
    (record,) = (tmp_path / "state/code").iterdir()
    sample = json.loads((Path(__file__).parents[2] / "compatibility/code-session-v1.json").read_text())
    record.write_text(json.dumps(sample | {"folder": str(root)}))
    assert code("--continue", *PINNED, standard=(model := editor("-\n-", "="))).exit_code == 0
    assert (root / "f").read_text() == "A\n=\nB\n" and "Make b a capital." in seen(model.requests[0])
    assert code("--undo").exit_code == code("--undo").exit_code == 0 and (root / "f").read_text() == LINES

    for text, message in [('{"version": 2}', "newer gearshift"), ("{", "damaged")]:
        record.write_text(text)
        assert message in code("--undo").stderr
        assert message in code("Edit.", "--dry-run", *PINNED, standard=editor("a", "A")).stderr
        assert record.read_text() == text and tree(root)["f"][0] == LINES.encode()


@pytest.mark.parametrize(
    ("pattern", "command"),
    [
        ("* --help", "touch bad # --help"),
        ("test *", "test -v 'a[$(touch bad)]'"),
        ("printf *", "printf -v 'a[`touch bad`]' x"),
        ("command *", "command printf -v a\\[\\$\\(touch\\ bad\\)\\] x"),
        ("touch ok*", "touch ok{,/../bad}"),
    ],
)
def test_allow_does_not_approve_what_the_shell_would_read_otherwise(code, root, pattern, command):
    fill(root, {"ok/a": ""})
    calls = [Call("shell", command=each) for each in (command, "echo a#b '# {c,d}' HEAD@{1} 'x[$y]' > /dev/null")]
    ended = code("Go.", "--allow", pattern, "--allow", "echo *", *PINNED, standard=ScriptedBackend(calls, "Done."))
    assert not (root / "bad").exists() and ended.stderr.count("Refused, since") == 1


def test_a_small_model_that_continues_is_given_the_task_again(code, root):
    fill(root, {"a.py": "X = 1\n", "b.py": ""})
    model = ScriptedBackend(*(f"```\nX = {number}\n```" for number in (2, 3, 4)))
    for arguments in (["Raise X in a.py.", "--dry-run"], ["--continue", "--dry-run"], ["--continue"]):
        code(*arguments, "--edit-format", "whole", *PINNED, standard=model)
    assert seen(model.requests[-1]).count("Raise X in a.py.") == 1 and (root / "a.py").read_text() == "X = 4\n"
