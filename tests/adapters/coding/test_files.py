import os

import pytest
from tests.adapters.coding.helpers import fill, forked, tree, use
from tests.support import agent_of, tool_results

from gearshift import ConfigError, ToolError
from gearshift.testing import Call, ScriptedBackend
from gearshift_adapters.coding import Workspace

BOM = b"\xef\xbb\xbf"


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (BOM + b"a\r\nb\r\n", "a\nb", "a\nc", BOM + b"a\r\nc\r\n"),
        (b"a\r\nb\r\n", "a\nb", "a\nc\nd", b"a\r\nc\r\nd\r\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nb\nC\nd", b"a\r\nb\nC\r\nd\n"),
        (b"a\nb\n", "a\r\nb", "x\r\ny", b"x\ny\n"),
        (b"a\r\nb\r\nc", "\nb", "", b"a\r\nc"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"n=1\n# \xfc\n", "n=1", "n=2", b"n=2\n# \xfc\n"),
        ("é = 1".encode(), "é", "è", "è = 1".encode()),
    ],
)
async def test_an_edit_keeps_every_other_byte_and_the_mode(workspace, root, before, old, new, after):
    fill(root, {"f": before})
    (root / "f").chmod(0o751)
    await use(workspace, "edit_file", "f", old, new)
    assert tree(root) == {"f": (after, 0o100751)}


@pytest.mark.parametrize(
    ("content", "old", "new", "message"),
    [
        (b"x=0\nx=0\n", "x=0", "x=1", "2 times, at lines 1, 2"),
        (b"a === b", "==", "!=", "2 times, at lines 1, 1"),
        (b"a", "", "b", "empty"),
        (b"  a = 1", "a  = 1", "b", "(?s)not in the file.*nearest text is at line 1:\n  a = 1"),
        (b"a", "a", "a", "the same"),
        (b"a # \xfc", "a", "ü", "not UTF-8"),
    ],
)
async def test_a_doubtful_edit_writes_nothing(workspace, root, content, old, new, message):
    fill(root, {"f": content})
    with pytest.raises(ToolError, match=message):
        await use(workspace, "edit_file", "f", old, new)
    assert (root / "f").read_bytes() == content


@pytest.mark.parametrize("forks", [False, True])
async def test_edits_of_one_file_in_one_turn_all_land_and_the_read_sees_them(workspace, root, forks):
    fill(root, {"f.txt": "a\nb\nc\n"})
    (root / "alias").symlink_to("f.txt")
    edits = [Call("edit_file", path=p, old=c, new=c.upper()) for p, c in zip(["f.txt", "./f.txt", "alias"], "abc")]  # noqa: B905
    model = ScriptedBackend([*edits, Call("read_file", path="f.txt"), Call("search", pattern="[ABC]")], "Done.")
    agent = agent_of(model, **({"workspace": workspace} if forks else {"tools": workspace.tools}))
    read, found = tool_results((await agent.run("Edit.", route="standard")).messages)[-2:]
    assert read.text.startswith("1\tA\n2\tB\n3\tC") and found.text.startswith("f.txt:1: A\nf.txt:2: B\nf.txt:3: C")
    assert (root / "f.txt").read_text() == "A\nB\nC\n" and (root / "alias").is_symlink()


@pytest.mark.parametrize("path", ["../outside/secret", "door/secret", "door/new", "leak", "{outside}/secret"])
async def test_file_tools_stay_inside_the_root(workspace, root, tmp_path, path):
    outside = tmp_path / "outside"
    fill(outside, {"secret": "hidden"})
    (root / "door").symlink_to("../outside")
    (root / "leak").symlink_to(outside / "secret")
    path, before = path.format(outside=outside), tree(outside)
    calls = [("read_file", path), ("write_file", path, "x"), ("edit_file", path, "h", "x"), ("search", "h", path)]
    async with forked(workspace) as fork:
        for place in (workspace, fork):
            for each in [*calls, ("list_files", path)]:
                with pytest.raises(ToolError, match="outside the project"):
                    await use(place, *each)
            assert await use(place, "search", "hidden") == "No matches."
    assert tree(outside) == before


async def test_what_is_not_a_source_file_is_refused(workspace, root):
    fill(root, {".git/config": "", "image": b"\0\1", "src/a": "one\n"})
    os.mkfifo(root / "pipe")
    for each, message in [
        (("write_file", ".git/hooks/pre-commit", "x"), "cannot be changed"),
        (("write_file", "src", "x"), "not a file"),
        (("write_file", "src/a/b", "x"), "src/a/b: "),
        (("write_file", "src/a", "\ud800"), "surrogates"),
        (("read_file", "pipe"), "not a file"),
        (("read_file", "image"), "not a text file"),
        (("read_file", "src/a", 5), "lines 1 to 1"),
        (("edit_file", "absent", "a", "b"), "does not exist"),
        (("search", "("), "not a regular expression"),
    ]:
        with pytest.raises(ToolError, match=message):
            await use(workspace, *each)
    assert (root / "src/a").read_text() == "one\n"


async def test_listing_and_search_pass_over_what_is_ignored(root):
    fill(root, {".gitignore": "out/\n*.log\n!\n", "src/.gitignore": "!keep.log", "src/a.py": "one\r\ntwo\r\nthree"})
    fill(root, dict.fromkeys(["out/x", "a.log", "src/keep.log", "env/pyvenv.cfg", "node_modules/x", "data/x"], "two"))
    workspace = Workspace(root, exclude=["data/"])
    assert (await use(workspace, "list_files")).split() == [".gitignore", "src/.gitignore", "src/a.py", "src/keep.log"]
    assert await use(workspace, "search", "^t.o$") == "src/a.py:2: two\nsrc/keep.log:1: two"
    assert await use(workspace, "list_files", "out") == "out/x"
    assert await use(workspace, "read_file", str(root / "src/a.py"), 2, 2) == "two\r\n"


def test_bad_settings_name_their_fix(root, workspace):
    for make, message in [
        (lambda: Workspace(root / "absent"), "not a folder"),
        (lambda: Workspace(root, exclude="data"), "takes a list"),
        (lambda: Workspace(root, env={"A": 1}), "takes text"),
        (lambda: workspace.check(["pytest"]), "not a command"),
    ]:
        with pytest.raises(ConfigError, match=message):
            make()


async def test_a_missing_file_is_answered_with_the_nearest_ones(workspace, root):
    fill(root, {"README.md": "", "src/dates.py": ""})
    with pytest.raises(ToolError, match=r"nearest files are:\nsrc/dates\.py\n"):
        await use(workspace, "read_file", "dates.py")
