"""A full copy of the snapshot on disk, for commands to run in. Forks hand it on, so that few are ever made."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gearshift_adapters.coding.copying import Copier
from gearshift_adapters.coding.entries import LINK, Entries, Entry, read_entry, write_entry
from gearshift_adapters.coding.layout import FileListing, lineage
from gearshift_adapters.coding.patch import Changes
from gearshift_adapters.coding.snapshot import Snapshot


class Checkout:
    """A folder of the project's own files, and a record of how it differs from the snapshot."""

    def __init__(self, snapshot: Snapshot, folder: Path, check_cancelled: Callable[[], None]) -> None:
        self.folder = folder
        self.scanned = True
        """Nothing has been written in it since `scan`."""
        self._snapshot = snapshot
        self._first = snapshot.listing(check_cancelled)
        self._last = FileListing(folders=self._first.folders)
        self._written: dict[str, Entry | None] = {}
        self._stamps: dict[str, tuple[int, ...]] = {}
        for path in (".", *sorted(self._first.folders)):
            (folder / path).mkdir(parents=True)
        copier = Copier()
        for path, status in self._first.files.items():
            check_cancelled()
            if stat.S_ISLNK(status.st_mode):
                self._write({path: snapshot.entry(path)})
            else:
                copier.copy(f"{snapshot.folder}/{path}", f"{folder}/{path}")
                self._stamps[path] = _stamp_of(os.lstat(f"{folder}/{path}"))

    def sync(self, changes: Changes) -> None:
        """Make it the snapshot with `changes`."""
        wanted = {path: self._snapshot.entry(path) for path in self._written.keys() - changes.keys()}
        wanted |= {path: change.after for path, change in changes.items()}
        self._write({path: entry for path, entry in wanted.items() if self._written.get(path, ...) != entry})

    def scan(self, changes: Changes, check_cancelled: Callable[[], None]) -> Entries:
        """What has changed on disk behind our back. Ignored files count only if they are among `changes`."""
        found = self._snapshot.layout.listing(self.folder, check_cancelled, self._first)
        extras = {*found.left_out, *found.ignored}
        gone = [path for path in self._stamps.keys() - found.files.keys() if extras.isdisjoint(lineage(path))]
        touched = [path for path, status in found.files.items() if self._stamps.get(path) != _stamp_of(status)]
        # A file that we wrote a moment ago can change again within one tick of the file system's clock.
        ours = [path for path, entry in self._written.items() if not (entry and entry.is_link)]
        recent = [path for path in ours if path in found.files or path in changes]
        read = {path: self._read(path) for path in {*gone, *touched, *recent}}
        strays = {path: entry for path, entry in read.items() if entry != self._written.get(path, ...)}
        self._stamps = {path: _stamp_of(status) for path, status in found.files.items()}
        self._written |= strays
        self._last, self.scanned = found, True
        return strays

    @property
    def movable(self) -> bool:
        """False if a command has made one of the project's folders unreadable, or into a cache or the like."""
        return self._first.folders.isdisjoint(self._last.left_out)

    def move(self, folder: Path) -> None:
        """Move it once it is scanned, and make it the snapshot again. All that is not the project's stays behind."""
        old, extras = self.folder, {*self._last.left_out, *self._last.ignored}
        self.folder = old.rename(folder)
        made = sorted(self._last.folders - self._first.folders)
        for path in (".", *made):
            (old / path).mkdir(parents=True, exist_ok=True)
        for path in extras:
            (old / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).rename(old / path)
        kept = [path for path in self._written if extras.isdisjoint(lineage(path))]
        reverted = {path: self._snapshot.entry(path) for path in kept}
        due = {path: entry for path, entry in reverted.items() if entry != self._written[path]}
        self._written = {path: self._written[path] for path in kept}
        self._write(due)
        for path in reversed(made):
            with suppress(OSError):
                (folder / path).rmdir()
        for path in self._first.folders:
            if not os.path.lexists(f"{folder}/{path}"):
                (folder / path).mkdir(parents=True)
        self._last = FileListing(folders=self._first.folders)

    def settle(self, folder: Path) -> None:
        """Move it to `folder`, taking in what a checkout once left behind there."""
        if folder.exists():
            _pour(folder, self.folder)
        self.folder, self.scanned = self.folder.rename(folder), False

    def _write(self, entries: Entries) -> None:
        for path, entry in sorted(entries.items(), key=lambda item: item[1] is not None):
            target = self.folder / path
            if entry:
                link = entry.is_link and self._snapshot.layout.link_in_copy(path, os.fsdecode(entry.data))
                write_entry(target, os.fsencode(link) if link else entry.data, entry.mode)
                self._stamps[path] = _stamp_of(target.lstat())
            elif _is_direct(target):
                self._stamps.pop(path, None)
                with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
                    target.unlink()
                with suppress(OSError):  # as applying the change will, drop the folders that it leaves empty
                    for above in reversed(lineage(path)[:-1]) if path in self._first.files else ():
                        (self.folder / above).rmdir()
            self._written[path], self.scanned = entry, False

    def _read(self, path: str) -> Entry | None:
        entry = read_entry(self.folder / path) if _is_direct(self.folder / path) else None
        if entry and entry.is_link and Path(target := os.fsdecode(entry.data)).is_relative_to(self.folder):
            return Entry(os.fsencode(os.path.relpath(target, (self.folder / path).parent)), LINK)
        return entry


def _pour(source: Path, target: Path) -> None:
    """Move all that `source` holds into `target`, and remove it."""
    for each in list(source.iterdir()):
        twin = target / each.name
        if twin.is_dir() and not twin.is_symlink() and each.is_dir() and not each.is_symlink():
            _pour(each, twin)
        else:
            twin.unlink(missing_ok=True)
            each.rename(twin)
    source.rmdir()


def _is_direct(path: Path) -> bool:
    """Whether no link lies on the way to it."""
    return os.path.realpath(path.parent) == str(path.parent)


def _stamp_of(status: os.stat_result) -> tuple[int, ...]:
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_mode, status.st_ino
