"""What a fork has besides the project's own files: node_modules, git, and ignored files."""

import json
import os
import shutil

import pytest
from tests.adapters.coding.helpers import GIT, fill, forked, sh, tree, use
from tests.support import agent_of

from gearshift import ToolError
from gearshift.testing import Call, ScriptedBackend
from gearshift_adapters.coding import Workspace

LIB = {"packages/lib/package.json": '{"name": "lib", "version": "1.0.0"}', "packages/lib/index.js": "exports.n = 1"}
TEST = "require('assert').equal(require('{}').n, 1)"


@pytest.fixture(params=["copied", "mounted", "cannot mount"])
def padding(request, root, monkeypatch):
    """Files that make a folder bulk, or not, on a system that has overlay mounts, or not."""
    if request.param == "cannot mount":
        monkeypatch.setattr("gearshift_adapters.coding.extras.Extras._can_mount", lambda *_: False)
    return lambda folder: {} if request.param == "copied" else {f"{folder}/pad/{n}": "" for n in range(510)}


async def passes_until_lib_is_broken(workspace, command):
    before = tree(workspace.root)
    async with forked(workspace) as fork:
        assert await fork.check(command)("")
        await use(fork, "edit_file", "packages/lib/index.js", "1", "2")
        assert "2 == 1" in (await fork.check(command)("")).feedback
        await use(fork, "shell", "echo broken | tee -a node_modules/pad/1 node_modules/new; rm node_modules/pad/2; :")
    assert tree(workspace.root) == before


async def test_an_npm_workspace_tests_the_forks_package(workspace, root, padding):
    package = {"workspaces": ["packages/*"], "scripts": {"test": "node test.js"}}
    fill(root, {**LIB, "package.json": json.dumps(package), "test.js": TEST.format("lib")})
    sh("npm install --offline --no-audit --no-fund --no-update-notifier", root)
    fill(root, padding("node_modules"))
    await passes_until_lib_is_broken(workspace, "npm test --no-update-notifier")


async def test_pnpms_layout_leads_to_the_fork_even_through_another_package(workspace, root, padding):
    store, app = "node_modules/.pnpm/plugin@1/node_modules", "packages/app/node_modules"
    shim = f'#!/bin/sh\nexec node "{root}/{store}/plugin/cli.js"'
    fill(root, {**LIB, f"{store}/plugin/index.js": "module.exports = require('lib')", f"{app}/.bin/plugin": shim})
    fill(root, {f"{store}/plugin/cli.js": TEST.format("lib"), **padding("node_modules")})
    (root / app / ".bin/plugin").chmod(0o755)
    (root / app / "lib").symlink_to("../../lib")
    (root / app / "plugin").symlink_to(f"../../../{store}/plugin")
    (root / store / "lib").symlink_to(root / "packages/lib")
    for command in (
        f'node -e "{TEST.format("plugin")}"',
        f'node -e "{TEST.format("lib")}"',
        "node_modules/.bin/plugin",
    ):
        await passes_until_lib_is_broken(workspace, f"(cd packages/app && {command})")


def test_what_cannot_be_isolated_is_said_before_the_run(code, root):
    fill(root, {**LIB, "package.json": '{"dependencies": {"lib": "file:packages/lib"}}', ".git/x": ""})
    shutil.copytree(root / "packages/lib", root / "node_modules/lib")
    assert "node_modules/lib is an installed copy" in Workspace(root).warnings()[0]
    shutil.rmtree(root / "node_modules/lib")
    (root / "node_modules/lib").symlink_to("../packages/lib")
    assert Workspace(root).warnings() == []
    os.chdir(root / "packages/lib")
    assert "is outside this folder and links into it" in code("Look.", standard=ScriptedBackend("Seen.")).stderr


@pytest.mark.parametrize("kind", ["repository", "worktree", "subfolder"])
async def test_git_works_in_a_fork_and_leaves_the_real_repository_alone(root, kind):
    main = root / "main"
    fill(main, {"pkg/a": "one\n", "pkg/secret": "", "other": "", "pkg/.gitignore": "*.log"})
    sh(f"git init -q && git add . && {GIT} commit -qm first && {GIT} tag -am v1 v1 && git worktree add -q ../w", main)
    folder = {"repository": main, "worktree": root / "w", "subfolder": main / "pkg"}[kind]
    a, before = "a" if kind == "subfolder" else "pkg/a", tree(root)
    async with forked(Workspace(folder, exclude=["secret"])) as fork:
        assert await use(fork, "shell", "git status -s; git describe --dirty; git log --format=%s") == "v1\nfirst\n"
        await use(fork, "edit_file", a, "one", "two")
        shown = await use(fork, "shell", f"git status -s; git describe --dirty; git diff; git blame HEAD {a}")
        assert shown.startswith(f" M {a}\nv1-dirty\n") and "-one\n+two\n" in shown and "(Ada " in shown
        await use(fork, "shell", f"{GIT} commit -qam second; git tag -d v1; git config a.b c; git gc -q --prune=now")
        assert await use(fork, "shell", "git log --format=%s") == "second\nfirst\n"
        assert (await fork.diff()).count("diff --git") == 1
    assert tree(root) == before


async def test_a_submodule_is_a_repository_in_the_fork_too(root):
    fill(root, {"inner/a": "", "outer/b": ""})
    add = "git -c protocol.file.allow=always submodule -q add ../inner"
    sh(f"cd inner; git init -q; git add .; {GIT} commit -qm inner; cd ../outer; git init -q; {add}", root)
    before = tree(root)
    async with forked(Workspace(root / "outer")) as fork:
        assert await use(fork, "shell", "cd inner; echo x > a; git log --format=%s; git status -s") == "inner\n M a\n"
    assert tree(root) == before


async def test_ignored_files_can_be_read_and_written_and_the_real_ones_stay(workspace, root, padding):
    fill(root, {".gitignore": "data/\n*.bin\n", "data/a": "real\n", "one.bin": "x\n", **padding("data")})
    if padding("data"):
        os.truncate(root / "one.bin", 17 * 2**20)
    before = tree(root)
    async with forked(workspace) as run, forked(run) as other:
        assert await use(run, "read_file", "data/a") == "real\n"
        await use(run, "shell", "echo more >> data/a; echo new > data/b; printf y | dd of=one.bin conv=notrunc")
        assert await use(other, "shell", "cat data/a; head -1 one.bin; ls data/b 2>&-; true") == "real\nx\n"
        assert await use(run, "read_file", "data/a") == "real\nmore\n"
        assert {"data/a", "data/b"} <= set((await use(run, "list_files", "data")).split())
        assert await use(run, "shell", "cat data/b; head -1 one.bin") == "new\ny\n" and await run.diff() == ""
        assert (other.root / "data/a").read_text() == "real\n" and (other.root / "one.bin").read_bytes()[:1] == b"x"
        await use(other, "edit_file", "data/a", "real", "kept")
        assert await use(other, "shell", "cat data/a") == "kept\n" and "-real\n+kept\n" in await other.diff()
    assert tree(root) == before


async def test_ignored_bulk_is_no_reason_to_refuse_a_folder(workspace, root):
    fill(root, {".gitignore": "weights", "weights": "start"})
    os.truncate(root / "weights", 3 * 1024**3)
    warnings = workspace.warnings()
    async with forked(workspace) as fork:
        output = await use(fork, "shell", "head -c 5 weights; true")
    assert "will not see weights" in warnings[0] if warnings else output == "start"


async def test_forks_take_turns_with_one_folder_and_see_nothing_of_each_other(workspace, root, scratch):
    fill(root, {".gitignore": "build/", "a": "a\n", "src/gone": "", "b": "b\n"})
    (root / "empty").mkdir()
    look = "find . -mindepth 1 | sort | xargs; cat a"
    async with forked(workspace) as run, forked(run) as first, forked(run) as second:
        untouched = await use(run, "shell", look)
        await use(first, "shell", "echo A > a; rm -r src b; mkdir -p build b/c made; touch build/o b/c/d; ln -s $'a' l")
        own = await use(first, "shell", look)
        assert await second.check("touch litter; mkdir build; touch build/other")("")
        assert await use(run, "shell", look) == untouched
        assert await use(first, "shell", look) == own
        assert await use(second, "shell", "ls build litter 2>&-; true") == "build:\nother\n"
        await second.discard()
        assert await use(run, "shell", look) == untouched
        assert len(list(scratch.rglob(".gitignore"))) == 2  # the snapshot's, and the one that they all used
        with pytest.raises(ToolError, match="does not exist"):
            await use(run, "read_file", "build/o")


@pytest.mark.parametrize(("then", "status"), [("true", "partial"), ("git stash pop", "ok"), ("git stash apply", "ok")])
@pytest.mark.parametrize("mine", ["old", "untracked"])
async def test_uncommitted_work_that_is_left_in_a_forks_stash_is_not_lost(root, then, status, mine):
    fill(root, {"pkg/old": "committed\n"})
    sh(f"git init -q && git add . && {GIT} commit -qm first", root)
    fill(root, {f"pkg/{mine}": "mine\n"})
    commands = [Call("shell", command=each) for each in (f"{GIT} stash -u && false && git stash pop", then)]
    model = ScriptedBackend(*commands, Call("write_file", path="new", text=""), "Done.")
    agent = agent_of(model, workspace=Workspace(root / "pkg"), approve=lambda _: True)
    result = await agent.run("Go.", route="standard")
    assert (result.status, (root / "pkg" / mine).read_text()) == (status, "mine\n")
    assert "git stash pop" in model.requests[1].messages[-1].text


async def test_an_ignored_file_that_the_user_changes_after_it_was_copied_is_not_overwritten(workspace, root):
    fill(root, {".gitignore": ".env", ".env": "A=1\n"})
    async with forked(workspace) as fork:
        await use(fork, "shell", "true")
        fill(root, {".env": "A=1\nMINE=1\n"})
        with pytest.raises(ToolError, match="user has changed"):
            await use(fork, "edit_file", ".env", "A=1", "A=2")
        await fork.commit()
    assert (root / ".env").read_text() == "A=1\nMINE=1\n"


async def test_a_tracked_file_is_the_projects_own_even_if_a_rule_ignores_it(workspace, root):
    files = dict.fromkeys(["a.lock", "lib/own.js", "lib/gone.js", "lib/built.js"], "old\n")
    fill(root, {".gitignore": "*.lock\nlib/\n", **files})
    sh("git init -q && git add -f a.lock lib/own.js lib/gone.js", root)
    async with forked(workspace) as fork:
        await use(fork, "shell", "echo new | tee a.lock lib/own.js lib/built.js lib/made.js")
        await use(fork, "delete_file", "lib/gone.js")
        await fork.commit()
    assert sh("ls lib; cat a.lock lib/own.js lib/built.js", root).split() == ["built.js", "own.js", "new", "new", "old"]
