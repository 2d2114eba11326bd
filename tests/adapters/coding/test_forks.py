import errno
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from tests.adapters.coding.helpers import fill, forked, tree, use

from gearshift import ToolError, WorkspaceError
from gearshift_adapters.coding import Workspace


async def commit_and_compare_with_git(fork, root):
    """The patch, applied by git to the old files, must give what the commit gives."""
    twin = shutil.copytree(root, root.with_name("twin"), symlinks=True)
    patch = await fork.diff()
    await fork.commit()
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch.encode(), cwd=twin, check=True, umask=0o22)
    assert tree(twin) == tree(root)


async def test_every_kind_of_change_is_committed_and_git_takes_the_patch(workspace, root):
    files = {"crlf": "a\r\nb\r\n", "bare": "a\nb", "latin": b"a\n\xfc\n", "old/gone": "x\n", "empty": "", "run": "x\n"}
    fill(root, {**files, "to_folder": "x", "to_file/a/b": "x", "to_link": "x", "image": b"\0" + bytes(range(256))})
    (root / "link").symlink_to("crlf")
    before = tree(root)
    async with forked(workspace) as fork:
        for name in ("crlf", "bare", "latin"):
            await use(fork, "edit_file", name, "a", "A\nA")
        for name in ('new/ü "q"\t\\.txt', "with space"):
            await use(fork, "write_file", name, "one\rline\x0c")
        steps = "rm -r old empty to_*; chmod +x run; touch blank to_file; mkdir to_folder; echo y > to_folder/y"
        await use(fork, "shell", f'{steps}; ln -s "$PWD/run" to_link; ln -sf bare link; echo z >> image')
        assert tree(root) == before
        await commit_and_compare_with_git(fork, root)
    after = tree(root)
    assert after["crlf"][0] == b"A\r\nA\r\nb\r\n" and after["run"][1] & 0o100 and after["to_folder/y"][0] == b"y\n"
    assert (after["link"], after["to_link"]) == (Path("bare"), Path("run")) and not (root / "old").exists()


async def test_git_takes_the_patch_of_any_text(workspace, root):
    dice = random.Random(4)
    words = ["\n", "-- a\n", "\\ b\r\n", "@@\n", *(f"{n}\n" for n in range(30))]
    texts = {f"f{n}": dice.choices(words, k=dice.randrange(60)) for n in range(100)}
    fill(root, {name: "".join(lines) + dice.choice(["", "end"]) for name, lines in texts.items()})
    async with forked(workspace) as fork:
        for name, lines in texts.items():
            edited = [dice.choice([line] * 15 + ["", line + dice.choice(words)]) for line in lines]
            await use(fork, "write_file", name, "".join(edited) + dice.choice(["", "end", "end\n"]))
        await commit_and_compare_with_git(fork, root)


async def test_a_fork_has_the_working_files_and_no_way_back_through_links(workspace, root, tmp_path):
    fill(root, {".gitignore": "_version.py", "_version.py": "1", "src/a": "old", ".git/HEAD": "", ".mypy_cache/x": ""})
    fill(tmp_path, {"common": "outside"})
    for name, target in {"absolute": root / "src", "around": f"../{root.name}/src/a", "out": "../common"}.items():
        (root / name).symlink_to(target)
    before = tree(root)
    async with forked(workspace) as fork:
        command = "printf 1 >> absolute/a; printf 2 >> around; cat src/a out _version.py; ls -d .git .mypy* 2>&-; true"
        assert await use(fork, "shell", command) == "old12outside1"
        await use(fork, "write_file", str(root / "absolute/b"), "new")
        assert tree(root) == before
        await fork.commit()
    assert {path for path, content in tree(root).items() if content != before.get(path)} == {"src/a", "src/b"}


async def test_what_tests_generate_stays_out_of_the_patch(workspace, root):
    fill(root, {".gitignore": "*.log", "golden": "old", "a": "1\n"})
    async with forked(workspace) as fork:
        await use(fork, "shell", "touch run.log .coverage; mkdir __pycache__; touch __pycache__/x; echo 2 > a")
        assert await fork.check("echo x > report.xml; echo 3 > a; rm golden")("")
        assert await use(fork, "shell", "cat a golden; ls *.xml 2>&-; true") == "2\nold"
        assert await fork.diff() == "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1,1 +1,1 @@\n-1\n+2\n"


@pytest.mark.parametrize("meanwhile", ["echo mine > b", "rm b", "chmod 600 b", "mkdir c; echo > c/d", "ln -s . c"])
async def test_the_users_changes_are_never_overwritten(workspace, root, meanwhile):
    fill(root, {"a": "a\n", "b": "b\n"})
    async with forked(workspace) as fork:
        subprocess.run(meanwhile, shell=True, cwd=root, check=True)
        theirs = tree(root)
        for name in ("a", "b", "c/d"):
            await use(fork, "write_file", name, "new\n")
        with pytest.raises(WorkspaceError, match="changed in"):
            await fork.commit()
        assert tree(root) == theirs and "-b\n+new\n" in await fork.diff()


async def test_the_users_changes_to_other_files_stand(workspace, root):
    fill(root, {"a": "a", "b": "b"})
    (root / "a").chmod(0o640)
    async with forked(workspace) as fork:
        fill(root, {"b": "mine"})
        await use(fork, "shell", "touch b; printf new > a")
        await fork.commit()
        with pytest.raises(ToolError, match="has ended"):
            await use(fork, "write_file", "a", "late")
    assert tree(root)["a"] == (b"new", 0o100640) and (root / "b").read_text() == "mine"


@pytest.mark.parametrize("failing", ["a", "b", "z"])
async def test_a_commit_that_fails_part_way_is_undone(workspace, root, monkeypatch, failing):
    fill(root, {"a": "a", "gone/x": "x", "z": "z"})
    before, replace = (tree(root), sorted(root.rglob("*"))), Path.replace

    def disk_fills(source, target):
        if target.name == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(source, target)

    async with forked(workspace) as fork:
        await use(fork, "shell", "rm -r gone; mkdir -p new/deep; echo 1 | tee a gone new/deep/b z")
        monkeypatch.setattr(Path, "replace", disk_fills)
        with pytest.raises(WorkspaceError, match="No space"):
            await fork.commit()
    assert (tree(root), sorted(root.rglob("*"))) == before


async def test_forks_of_a_fork_merge_unless_they_touch_the_same_lines(workspace, root):
    fill(root, {"f": "a\nb\nc\nd\n"})
    async with forked(workspace) as run:
        await use(run, "write_file", "g", "inherited")
        async with forked(run) as first, forked(run) as second, forked(run) as third:
            assert await use(first, "read_file", "g") == "inherited"
            for fork, old, new in [(first, "a", "A\nA"), (second, "d", "D"), (third, "a", "X")]:
                await use(fork, "edit_file", "f", old, new)
            await use(third, "write_file", "extra", "")
            await first.commit()
            await second.commit()
            with pytest.raises(WorkspaceError, match="same part of f"):
                await third.commit()
        assert await use(run, "shell", "cat f; ls") == "A\nA\nb\nc\nD\nf\ng\n"
        await commit_and_compare_with_git(run, root)


async def test_what_your_own_code_writes_in_a_fork_counts(workspace, root):
    async with forked(workspace) as fork:
        (fork.root / "f").write_text("x\n")
        assert not (root / "f").exists()
        await commit_and_compare_with_git(fork, root)
    assert (root / "f").read_text() == "x\n"


async def test_a_huge_folder_is_refused_until_the_bulk_is_excluded(workspace, root):
    with (root / "weights").open("wb") as file:
        file.truncate(3 * 1024**3)
    with pytest.raises((WorkspaceError, ToolError), match=r"too large.* at weights"):
        async with forked(workspace):
            pass
    async with forked(Workspace(root, exclude=["weights"])) as fork:
        assert await use(fork, "list_files") == "No files."
