"""What a fork needs besides the project's own files: ignored files, installed packages and a git repository."""

from __future__ import annotations

import math
import os
import secrets
import shutil
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from gearshift_adapters.coding import git, node
from gearshift_adapters.coding.copying import Copier, remove_tree
from gearshift_adapters.coding.dependencies import layer_virtualenv
from gearshift_adapters.coding.entries import Entry, write_entry
from gearshift_adapters.coding.layout import LARGEST, FileListing, Layout, Size, lineage, read_link, walk
from gearshift_adapters.coding.shell import Command, Overlay, environment, execute

_SMALL = Size(500, 16 * 2**20)
"""An ignored file or folder up to this size is copied, until those copied come to `_ALL_SMALL` bytes."""
_ALL_SMALL, _TINY = 64 * 2**20, 65_536
_VERSION_CONTROL = {".git", ".hg", ".svn", ".jj"}


@dataclass(slots=True)
class _CopyPlan:
    """How each extra reaches a fork."""

    small: dict[str, FileListing] = field(default_factory=dict)
    bulk: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    shared: list[Path] = field(default_factory=list)
    """The node_modules folders that are outside the project."""
    mounts: bool = False


class Extras:
    """The extras of one snapshot. Small ones are copied. Bulk is mounted copy-on-write, or copied if it cannot be.

    A fork has a `home`, and the project is at `folder(home)`, as far down in it as it is in its repository.
    """

    def __init__(self, layout: Layout, found: FileListing, scratch: Path, check_cancelled: Callable[[], None]) -> None:
        self._layout, self._root, self._top = layout, layout.root, git.top_of(layout.root)
        self._found = found
        self._scratch = scratch
        self._check_cancelled = check_cancelled
        self._roots = {*found.ignored, *found.left_out}
        self._planned: _CopyPlan | None = None
        self._redirected: dict[str, Entry] | None = None
        self._lock = threading.RLock()

    @property
    def left_out(self) -> list[str]:
        return self._plan().left_out

    def provide(self, home: Path) -> None:
        folder, plan = self.folder(home), self._plan()
        for listing in plan.small.values():
            self._copy(listing, folder)
        for path in plan.bulk if plan.mounts else ():
            if (self._root / path).is_dir():
                (folder / path).mkdir(parents=True, exist_ok=True)
            else:
                (folder / path).symlink_to(home / "overlay" / path)
        if not plan.mounts:
            self.copy_bulk(home)
        for path in plan.left_out:
            if os.path.lexists(self._root / path / "pyvenv.cfg"):
                layer_virtualenv(self._root / path, folder / path)
        for modules in plan.shared:
            if not (twin := self.folder(home, modules)).is_symlink():
                twin.symlink_to(modules)
        repositories, redirected = self._prepare()
        shutil.copytree(repositories, self.folder(home, self._top), copy_function=Copier().copy, dirs_exist_ok=True)
        for path, entry in redirected.items():
            data = entry.data if entry.is_link else entry.data.replace(os.fsencode(self._root), os.fsencode(folder))
            write_entry(folder / path, data, entry.mode)

    def copy_bulk(self, home: Path) -> None:
        """Copy as much of the bulk as is allowed, for code that cannot be given mounts. What is there stays."""
        folder = self.folder(home)
        for path, listing in self._copyable().items():
            if read_link(folder / path) == str(home / "overlay" / path) and not (folder / path).exists():
                (folder / path).unlink()
            self._copy(listing, folder)

    def overlays(self, home: Path) -> list[Overlay]:
        """The mounts for one command."""
        plan, folder = self._plan(), self.folder(home)
        return self._overlays(plan.bulk, home, folder) if plan.mounts else []

    def folder(self, home: Path, real: Path | None = None) -> Path:
        return home / "files" / (self._top.name or "root") / (real or self._root).relative_to(self._top)

    def sources(self, path: str, home: Path | None) -> list[Path]:
        """Where to look for something that is not in the snapshot, in order. `home` is None until it is provided."""
        above, own = lineage(path), [self.folder(home) / path] if home else []
        if self._layout.excludes(path) or self._layout.excludes(f"{path}/") or _VERSION_CONTROL & {*path.split("/")}:
            return []
        if own and read_link(own[0]) == str(upper := home and home / "overlay" / path) and upper:
            own = [upper]
        copied = home and not self._plan().small.keys().isdisjoint(above)
        return own if copied or self._roots.isdisjoint(above) else [*own, self._root / path]

    def is_outdated(self, path: str) -> bool:
        """Whether `path` is among the small extras, and the real file has been written since they were listed."""
        small = self._plan().small
        if (listing := next((small[each] for each in reversed(lineage(path)) if each in small), None)) is None:
            return False
        try:
            now, then = (self._root / path).lstat(), listing.files.get(path)
        except OSError:
            return False
        return then is None or (now.st_ctime_ns, now.st_size) != (then.st_ctime_ns, then.st_size)

    def warnings(self) -> Iterator[str]:
        plan = self._plan()
        yield from dict.fromkeys(node.isolation_warnings(self._root, self._found.files, plan.shared))
        if plan.bulk and not plan.mounts:
            copyable = self._copyable()
            why = "This system gives neither overlay mounts nor reflinks to the project and TMPDIR"
            if copyable and not self._has_reflinks():
                yield f"{why}, so each fork that runs a command copies {_some(list(copyable))}. Exclude what you can."
            if missing := [path for path in plan.bulk if path not in copyable]:
                yield f"Commands and tests will not see {_some(missing)}: too large to copy, and it cannot be mounted."

    def _plan(self) -> _CopyPlan:
        with self._lock:
            if self._planned is None:
                self._planned = self._make_plan()
            return self._planned

    def _make_plan(self) -> _CopyPlan:
        plan, room = _CopyPlan(left_out=list(self._found.left_out)), _ALL_SMALL
        waiting = [*sorted(self._found.ignored), *filter(_is_modules, plan.left_out)]
        for path in waiting:
            if (listing := self._measure(path, Size(_SMALL.files, max(_TINY, min(_SMALL.bytes, room))))) is None:
                plan.bulk.append(path)
                continue
            plan.small[path], room = listing, room - listing.bytes
            plan.left_out += listing.left_out
            waiting += filter(_is_modules, listing.left_out)
        outer = [folder / "node_modules" for folder in self._root.parents if folder.is_relative_to(self._top)]
        linked = [self._root / path for path in waiting if _is_modules(path) and (self._root / path).is_symlink()]
        plan.shared = [*filter(Path.is_dir, outer), *(at for at in linked if self._root not in at.resolve().parents)]
        plan.mounts = bool(plan.bulk) and sys.platform == "linux" and self._can_mount(plan.bulk)
        return plan

    def _measure(self, path: str, most: Size) -> FileListing | None:
        """What copying `path` would take, or None if that is more than `most`."""
        listing, real = FileListing(), self._root / path
        with suppress(FileNotFoundError):
            if not stat.S_ISDIR((status := real.lstat()).st_mode):
                listing.files[path], listing.bytes = status, status.st_size
                return listing if listing.bytes <= most.bytes else None
            listing.folders.add(path)
            paths = (walk if _is_modules(path) else self._layout.walk)(self._root, path)
            return None if listing.fill(paths, self._check_cancelled, most) else listing
        return listing

    def _copyable(self) -> dict[str, FileListing]:
        files, size, found = LARGEST.files, math.inf if self._has_reflinks() else LARGEST.bytes, {}
        for path in sorted(self._plan().bulk, key=_is_modules, reverse=True):
            if listing := self._measure(path, Size(files, size)):
                found[path], files, size = listing, files - len(listing.files), size - listing.bytes
        return found

    def _copy(self, listing: FileListing, folder: Path) -> None:
        copier = Copier()
        for path in sorted(listing.folders):
            with suppress(FileExistsError, NotADirectoryError):  # a command has deleted it through its mount
                (folder / path).mkdir(parents=True, exist_ok=True)
        for path, status in listing.files.items():
            self._check_cancelled()
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                if os.path.lexists(f"{folder}/{path}"):
                    continue
                if stat.S_ISLNK(status.st_mode) and (link := read_link(self._root / path)):
                    (folder / path).symlink_to(self._layout.link_in_copy(path, link))
                else:
                    copier.copy(f"{self._root}/{path}", f"{folder}/{path}")

    def _prepare(self) -> tuple[Path, dict[str, Entry]]:
        """What is made once for all forks: their repositories, and the parts of node_modules that must change."""
        repositories, plan = self._scratch / "repositories", self._plan()
        with self._lock:
            if self._redirected is None:
                repositories.mkdir(exist_ok=True)
                inner = [(self._root / path).parent for path in self._found.left_out if Path(path).name == ".git"]
                for worktree in {self._top, *inner}:
                    twin = repositories / worktree.relative_to(self._top) / ".git"
                    git.copy_repository(worktree, twin, partial(self._is_copied, f"{self._root}/"))
                modules = [path for path in (*plan.small, *plan.bulk) if _is_modules(path)]
                own = [path for path in modules if not (self._root / path).is_symlink()]
                self._redirected = {
                    at: entry for path in own for at, entry in node.redirected_entries(self._layout, path).items()
                }
            return repositories, self._redirected

    def _is_copied(self, root: str, real: str) -> bool:
        path, found = real.removeprefix(root), self._found
        if path in found.files or path in found.folders:
            return True
        topmost = next((each for each in lineage(path) if each in self._roots), None)
        return real.startswith(root) and (topmost is None or topmost in found.ignored)

    def _overlays(self, bulk: list[str], home: Path, folder: Path) -> list[Overlay]:
        """A folder is mounted in its place. A file cannot be, so it is a link into a mount of the whole project."""
        remove_tree(home / "work")
        places = {self._root / path: folder / path for path in bulk if (self._root / path).is_dir()}
        if len(places) < len(bulk):
            places[self._root] = home / "overlay"
            places[self._root].mkdir(exist_ok=True)
        kept = [(lower, upper) for lower, upper in places.items() if upper.is_dir()]
        return [Overlay(*each, home / "work" / str(number)) for number, each in enumerate(kept)]

    def _can_mount(self, bulk: list[str]) -> bool:
        trial = self._scratch / "trial"
        trial.mkdir(exist_ok=True)
        for path in bulk:
            (trial / "files" / path).mkdir(parents=True, exist_ok=True)
        command = Command("true", 30, environment({}), overlays=self._overlays(bulk, trial, trial / "files"))
        return execute(command, trial, lambda: False).failure is None

    def _has_reflinks(self) -> bool:
        copier, files = Copier(), self._found.files
        small = (path for path, status in files.items() if stat.S_ISREG(status.st_mode) and status.st_size < _ALL_SMALL)
        with suppress(OSError, StopIteration):
            copier.copy(f"{self._root}/{next(small)}", f"{self._scratch}/{secrets.token_hex(4)}")
            return copier.reflinks
        return False


def _is_modules(path: str) -> bool:
    return path.rpartition("/")[2] == "node_modules"


def _some(paths: list[str]) -> str:
    return ", ".join(paths[:5]) + f" and {len(paths) - 5:,} more" * (len(paths) > 5)
