"""The paths that belong to a project, and the check that a path stays inside it."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from gearshift import ToolError, WorkspaceError
from gearshift_adapters.coding.git import tracked_but_ignored

_LEFT_OUT = frozenset(
    {".git", ".hg", ".svn", ".jj", "node_modules", "__pycache__", ".tox", ".nox", ".hypothesis", ".gradle"}
    | {".pytest_cache", ".mypy_cache", ".ruff_cache"}
)
_OURS = (".gearshift-", "gearshift-fork-")
_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_BY_PRODUCTS = ("*.pyc", "*.egg-info/", ".coverage", ".coverage.*", "htmlcov/", ".DS_Store")
_PLACEHOLDERS = (".gitkeep", ".keep", ".gitignore")
_MOST_LINKS, _CROWD = 40, 100

Walk = Iterator[tuple[str, os.DirEntry[str] | None]]


class Size(NamedTuple):
    """An amount of files."""

    files: float
    bytes: float


LARGEST = Size(200_000, 2 * 1024**3)
"""The most that is copied."""


@dataclass(slots=True)
class FileListing:
    """What a folder holds, by path relative to it."""

    files: dict[str, os.stat_result] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    left_out: list[str] = field(default_factory=list)
    """Version control's data, dependencies, caches and what the user excluded."""
    ignored: set[str] = field(default_factory=set)
    """The topmost files and folders that .gitignore files ignore."""
    opened: set[str] = field(default_factory=set)
    """The ignored folders that hold tracked files. All else in them is ignored."""
    bytes: int = 0

    def fill(self, walk: Walk, check_cancelled: Callable[[], None], most: Size | None = None) -> str | None:
        """Take in a walk, and return the path at which it passed `most`, if it did."""
        for path, entry in walk:
            check_cancelled()
            if entry is None:
                self.left_out += [path] * (path not in self.ignored)
            elif entry.is_dir(follow_symlinks=False):
                self.folders.add(path)
            else:
                try:
                    self.files[path] = entry.stat(follow_symlinks=False)
                except FileNotFoundError:
                    continue
                self.bytes += self.files[path].st_size
                if most and (self.bytes > most.bytes or len(self.files) > most.files):
                    return path
        return None


class Layout:
    """The rules of the project at `root`. They hold for any copy of it, which methods take as `folder`."""

    def __init__(self, root: Path, exclude: Sequence[str] = ()) -> None:
        self.root = root
        self._exclude = GitIgnoreSpec.from_lines(exclude) if exclude else None

    def locate(self, path: str, link_at: Callable[[str], str | None] | None = None) -> str:
        """`path` relative to the root, with links resolved. `link_at` reads a copy's links, if not the real ones."""
        if "\0" in path:
            raise ToolError("A path cannot hold a null character.")
        done, waiting, links = Path("/"), [*reversed((self.root / path).parts)], 0
        while waiting:
            here = done.parent if (name := waiting.pop()) == os.pardir else done / name
            inside = link_at and self.root in here.parents
            target = link_at(here.relative_to(self.root).as_posix()) if link_at and inside else read_link(here)
            if target is None:
                done = here
            elif (links := links + 1) > _MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            else:
                waiting += reversed(Path(target).parts)
        if not done.is_relative_to(self.root):
            raise ToolError(f"{path} is outside the project. Give a path inside it, relative to its root.")
        return done.relative_to(self.root).as_posix()

    def link_in_copy(self, path: str, link: str) -> str:
        """Where the link at `path` must point in a copy: at the same thing, but never into the real folder."""
        target = Path(path).parent / link
        if not target.is_absolute() and os.pardir not in Path(os.path.normpath(target)).parts:
            return link
        resolved = Path(os.path.realpath(self.root / target))
        inside = resolved.is_relative_to(self.root)
        return os.path.relpath(resolved, (self.root / path).parent) if inside else str(resolved)

    def holds(self, folder: Path, path: str) -> bool:
        """Whether a file at `path` would be one of the project's own."""
        above = lineage(path)[:-1]
        return not self._leaves_out(folder, path, False) and not any(self._leaves_out(folder, up, True) for up in above)

    def excludes(self, path: str) -> bool:
        return bool(self._exclude and self._exclude.match_file(path))

    def walk(self, folder: Path, start: str = ".", skip: Callable[[str], bool] | None = None) -> Walk:
        """Each path below `start`, with None for one that is left out. To `skip`, a folder's path ends in a slash."""

        def passes_over(path: str, is_folder: bool) -> bool:
            return self._leaves_out(folder, path, is_folder) or bool(skip and skip(path + "/" * is_folder))

        return walk(folder, start, passes_over)

    def listing(
        self, folder: Path, check_cancelled: Callable[[], None], first: FileListing | None = None
    ) -> FileListing:
        """The project's own files. In a copy, what was in the `first` listing stays ignored or not, as it was."""
        found, rules, known = FileListing(), ignore_rules(folder), first or FileListing()
        tracked, found.opened = set() if first else _tracked(folder, rules), known.opened

        def ignored(marked: str) -> bool:
            path = marked.rstrip("/")
            if path in known.files or path in known.folders:
                return False
            if not (path in known.ignored or path.rpartition("/")[0] in found.opened or rules(marked)):
                return False
            if path in tracked:
                found.opened.add(path)
                return False
            found.ignored.add(path)
            return True

        if last := found.fill(self.walk(folder, ".", ignored), check_cancelled, None if first else LARGEST):
            raise WorkspaceError(
                f"{self.root} is too large to copy: it passed {LARGEST.files:,} files or {LARGEST.bytes / 2**30:g} GiB "
                f"at {last}. Put the bulk in .gitignore, exclude it, or work in a smaller folder."
            )
        return found

    def _leaves_out(self, folder: Path, path: str, is_folder: bool) -> bool:
        name = path.rpartition("/")[2].lower()  # .GIT is .git on some file systems
        if name in _LEFT_OUT or name.startswith(_OURS) or self.excludes(path + "/" * is_folder):
            return True
        return is_folder and any(os.path.lexists(f"{folder}/{path}/{mark}") for mark in _MARKS)


def walk(folder: Path, start: str, passes_over: Callable[[str, bool], bool] = lambda *_: False) -> Walk:
    """Each path below `start`, with None for one that is passed over or cannot be read. Links are not followed."""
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
            if passes_over(path, is_folder):
                yield path, None
            elif is_folder or entry.is_symlink() or entry.is_file():
                below += [f"{path}/"] * is_folder
                yield path, entry
        waiting += reversed(below)


def read_link(path: Path) -> str | None:
    try:
        return os.readlink(path)  # noqa: PTH115 - a Path would tidy the target
    except OSError:
        return None


def lineage(path: str) -> list[str]:
    """`a/b/c` gives `a`, `a/b` and `a/b/c`."""
    parts = path.split("/")
    return ["/".join(parts[: count + 1]) for count in range(len(parts))]


def ignore_rules(folder: Path) -> Callable[[str], bool]:
    """A test of whether the .gitignore files in `folder` ignore a path. A folder's path ends in a slash."""

    @cache
    def rules(above: str) -> list[tuple[int, re.Pattern[str], GitIgnoreSpec]]:
        """Those that hold in a folder, the nearest first, each with a quick test of whether any of its lines match."""
        lines = [] if above else list(_BY_PRODUCTS)
        if (file := folder / above / ".gitignore").is_file():
            with suppress(OSError):
                lines += filter(_is_pattern, file.read_text("utf-8-sig", "replace").splitlines())
        outer = rules(_parent(above)) if above else []
        spec = GitIgnoreSpec.from_lines(lines)
        patterns = [regex.pattern for each in spec.patterns if (regex := getattr(each, "regex", None))]
        anything = re.compile("|".join(re.sub(r"\(\?P<\w+>", "(?:", each) for each in patterns))
        return [(len(above), anything, spec), *outer] if patterns else outer

    def ignored(path: str) -> bool:
        for start, anything, spec in rules(_parent(path)):
            if anything.search(path[start:]) and (verdict := spec.check_file(path[start:]).include) is not None:
                return verdict
        return False

    return ignored


def _tracked(root: Path, ignored: Callable[[str], bool]) -> set[str]:
    """The tracked files that a rule ignores, and their folders. Not those amid bulk, which must stay in one piece."""

    @cache
    def is_crowded(folder: str) -> bool:
        try:
            with os.scandir(root / folder) as entries:
                return ignored(f"{folder}/") and len(list(islice(entries, _CROWD + 1))) > _CROWD
        except OSError:
            return True

    lines = [lineage(path) for path in tracked_but_ignored(root) if not path.endswith(_PLACEHOLDERS)]
    return {path for line in lines if not any(map(is_crowded, line[:-1])) for path in line}


def _parent(path: str) -> str:
    """With its slash, or empty at the root."""
    return path[: path.rfind("/", 0, -1) + 1]


def _is_pattern(line: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):  # git passes over such lines too
        return False
    return True
