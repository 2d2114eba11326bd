"""A fork's own git repository, which has the real one's refs and index and borrows its objects."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gearshift_adapters.coding.shell import environment

_SHARED = ("config", "packed-refs", "refs", "reftable", "shallow", "info")
_OF_WORKTREE = ("HEAD", "index", "sharedindex.*")
_SETTINGS = """
[core]
bare = false
checkStat = minimal
trustctime = false
fsmonitor = false
untrackedCache = false
hooksPath = /dev/null
[gc]
auto = 0
[maintenance]
auto = false
"""


def top_of(root: Path) -> Path:
    """The top of the repository that `root` is in, or `root` itself."""
    return next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)


def copy_repository(worktree: Path, twin: Path, is_copied: Callable[[str], bool]) -> None:
    """Make `twin`, which serves as the `.git` of a copy of `worktree`. Nothing is made where git itself would fail.

    Tracked files that are not in the copy are marked, so that they do not show as deleted.
    """
    try:
        found = _git(worktree, "--git-dir=.git", "rev-parse", "--absolute-git-dir", "--git-common-dir")
        own, shared = (worktree / line for line in os.fsdecode(found).splitlines())
        (twin / "objects/info").mkdir(parents=True)
        (twin / "objects/info/alternates").write_bytes(os.fsencode((shared / "objects").resolve()) + b"\n")
        for folder, patterns in ((shared, _SHARED), (own, _OF_WORKTREE)):
            for real in (each for pattern in patterns for each in folder.glob(pattern)):
                (shutil.copytree if real.is_dir() else shutil.copy2)(real, twin / real.name)
        _git(worktree, "config", f"--file={twin}/config", "--replace-all", "core.worktree", "..")
        with (twin / "config").open("a") as config:
            config.write(_SETTINGS)
        inside = twin.parent, f"--git-dir={twin}"
        tracked = dict.fromkeys(filter(None, _git(*inside, "ls-files", "-z").split(b"\0")))
        if absent := [path for path in tracked if not is_copied(f"{worktree}/{os.fsdecode(path)}")]:
            _git(*inside, "update-index", "--skip-worktree", "-z", "--stdin", given=b"\0".join(absent))
    except (OSError, ValueError, subprocess.CalledProcessError):
        shutil.rmtree(twin, ignore_errors=True)


def tracked_but_ignored(root: Path) -> list[str]:
    """The files below `root` that were added to its repository in spite of a rule."""
    if not (top_of(root) / ".git").exists():
        return []
    try:
        found = _git(root, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
    except (OSError, subprocess.CalledProcessError):
        return []
    return os.fsdecode(found).split("\0")[:-1]


def stashed(worktree: Path) -> set[tuple[str, str]]:
    """Each path in a stash made in a fork, with the id of the blob left in its place. A fork begins with no reflog."""
    found, diff = set(), ("--git-dir=.git", "diff-tree", "-r", "-z", "--root", "--no-commit-id")
    with suppress(OSError, subprocess.CalledProcessError):
        for entry in (worktree / ".git/logs/refs/stash").read_bytes().splitlines():
            stash = entry.split()[1].decode()
            _, head, _, *untracked = _git(worktree, diff[0], "rev-list", "--parents", "-1", stash).decode().split()
            for commits in ([head, stash], *([each] for each in untracked)):
                fields = os.fsdecode(_git(worktree, *diff, *commits)).split("\0")[:-1]
                found |= {(path, about.split()[2]) for about, path in zip(fields[::2], fields[1::2], strict=True)}
    return found


def _git(folder: Path, *arguments: str, given: bytes = b"") -> bytes:
    command = ["git", *arguments]
    return subprocess.run(command, cwd=folder, env=environment({}), input=given, capture_output=True, check=True).stdout
