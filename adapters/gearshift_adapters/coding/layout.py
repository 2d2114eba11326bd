"""The paths that belong to a project, and the check that a path stays inside it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from gearshift import ToolError, WorkspaceError

MOST_FILES = 200_000
MOST_BYTES = 2 * 1024**3

_LEFT_OUT = frozenset(
    {".git", ".hg", ".svn", ".jj", "node_modules", "__pycache__", ".tox", ".nox", ".hypothesis", ".gradle"}
    | {".pytest_cache", ".mypy_cache", ".ruff_cache"}
)
_OURS = (".gearshift-", "gearshift-fork-")
_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_BY_PRODUCTS = ("*.pyc", "*.egg-info/", ".coverage", ".coverage.*", "htmlcov/", ".DS_Store")


@dataclass(slots=True)
class FileListing:
    """What a folder holds, by path relative to it."""

    files: dict[str, os.stat_result] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


class Layout:
    """The rules of the project at `root`. They hold for any copy of it, which methods take as `folder`."""

    def __init__(self, root: Path, exclude: Sequence[str] = ()) -> None:
        self.root = root
        self._exclude = GitIgnoreSpec.from_lines(exclude) if exclude else None

    def locate(self, folder: Path, path: str) -> str:
        """`path` relative to `folder`, with links resolved. A path in the real folder names the same one in a copy."""
        if "\0" in path:
            raise ToolError("A path cannot hold a null character.")
        given = Path(path)
        if given.is_relative_to(self.root) and not given.is_relative_to(folder):
            given = given.relative_to(self.root)
        resolved = Path(os.path.realpath(folder / given))
        if not resolved.is_relative_to(folder):
            raise ToolError(f"{path} is outside the project. Give a path inside it, relative to its root.")
        return resolved.relative_to(folder).as_posix()

    def holds(self, folder: Path, path: str) -> bool:
        """Whether a file at `path` would be one of the project's own."""
        above = lineage(path)[:-1]
        return not self._leaves_out(folder, path, False) and not any(self._leaves_out(folder, up, True) for up in above)

    def walk(
        self, folder: Path, start: str = ".", skip: Callable[[str], bool] | None = None
    ) -> Iterator[tuple[str, os.DirEntry[str] | None]]:
        """Each path below `start`, with None for one that is left out. Links are not followed."""
        waiting = ["" if start == "." else f"{start}/"]
        while waiting:
            prefix = waiting.pop()
            try:
                with os.scandir(folder / prefix) as listing:
                    entries = sorted(listing, key=lambda entry: entry.name)
            except (PermissionError, FileNotFoundError, NotADirectoryError):
                yield prefix.rstrip("/"), None
                continue
            below = []
            for entry in entries:
                path, is_folder = prefix + entry.name, entry.is_dir(follow_symlinks=False)
                if self._leaves_out(folder, path, is_folder) or (skip and skip(path + "/" * is_folder)):
                    yield path, None
                elif is_folder or entry.is_symlink() or entry.is_file():
                    below += [f"{path}/"] * is_folder
                    yield path, entry
            waiting += reversed(below)

    def listing(self, folder: Path, go_on: Callable[[], None] = lambda: None) -> FileListing:
        """`go_on` is called often, and raises to stop. A project past the limits is refused."""
        found, size, own = FileListing(), 0, folder == self.root
        for path, entry in self.walk(folder):
            go_on()
            if entry is None:
                found.left_out.append(path)
            elif entry.is_dir(follow_symlinks=False):
                found.folders.append(path)
            else:
                try:
                    found.files[path] = entry.stat(follow_symlinks=False)
                except FileNotFoundError:
                    continue
                size += found.files[path].st_size
                if own and (size > MOST_BYTES or len(found.files) > MOST_FILES):
                    raise WorkspaceError(
                        f"{self.root} is too large to copy: it passed {MOST_FILES:,} files or {MOST_BYTES >> 30} GiB "
                        f"at {path}. Work in a smaller folder, or exclude what the tests do not need."
                    )
        return found

    def _leaves_out(self, folder: Path, path: str, is_folder: bool) -> bool:
        name = path.rpartition("/")[2].lower()  # .GIT is .git on some file systems
        if name in _LEFT_OUT or name.startswith(_OURS):
            return True
        if self._exclude and self._exclude.match_file(path + "/" * is_folder):
            return True
        return is_folder and any(os.path.lexists(f"{folder}/{path}/{mark}") for mark in _MARKS)


def lineage(path: str) -> list[str]:
    """`a/b/c` gives `a`, `a/b` and `a/b/c`."""
    parts = path.split("/")
    return ["/".join(parts[: count + 1]) for count in range(len(parts))]


def ignore_rules(folder: Path) -> Callable[[str], bool]:
    """Tells whether the .gitignore files in `folder` ignore a path. A folder's path ends in a slash."""

    @cache
    def rules(above: PurePosixPath) -> GitIgnoreSpec:
        lines = [] if above.parts else list(_BY_PRODUCTS)
        if (file := folder / above / ".gitignore").is_file():
            lines += filter(_is_pattern, file.read_text("utf-8-sig", "replace").splitlines())
        return GitIgnoreSpec.from_lines(lines)

    def ignored(path: str) -> bool:
        inner = PurePosixPath(path)
        for above in inner.parents:
            verdict = rules(above).check_file(f"{inner.relative_to(above)}{'/' * path.endswith('/')}").include
            if verdict is not None:
                return verdict
        return False

    return ignored


def _is_pattern(line: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:  # git passes over such lines too
        return False
    return True
