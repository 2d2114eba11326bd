"""A fork's files: the snapshot with some changes, and a folder on disk that is kept in step with them."""

from __future__ import annotations

import os
import secrets
import shutil
import stat
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gearshift import WorkspaceError
from gearshift_adapters.coding.dependencies import lend_dependencies, redirect
from gearshift_adapters.coding.entries import LINK, Entry, read_entry, write_entry
from gearshift_adapters.coding.folder import Rewrite, rewrite_file
from gearshift_adapters.coding.layout import ignore_rules, lineage
from gearshift_adapters.coding.patch import Change, Changes, merge
from gearshift_adapters.coding.shell import Command, CommandResult, execute
from gearshift_adapters.coding.snapshot import Snapshot, copy_failure, remove_tree

_Entries = Mapping[str, Entry | None]


class WorkingCopy:
    """A `Place`. `changes` is the truth, and is replaced whole, so reading it never waits for the disk."""

    def __init__(self, snapshot: Snapshot, changes: Changes) -> None:
        snapshot.hold()
        self.snapshot = snapshot
        self.layout = snapshot.layout
        self.changes = changes
        self.ended = False
        self.lent = False
        """Other code has the folder's path, so it may change at any time."""
        self._folder = snapshot.scratch / secrets.token_hex(4) / (self.layout.root.name or "root")
        self._built = False
        self._unscanned = False
        self._written: dict[str, Entry | None] = {}
        self._stamps: dict[str, tuple[int, ...]] = {}
        self._running = threading.Lock()  # held for a whole command, and taken before _disk
        self._disk = threading.RLock()

    def open(self) -> Path:
        with self._disk:
            self.go_on()
            try:
                if not self._built:
                    self._build()
                wanted = {path: change.after for path, change in self.changes.items()}
                self._write({path: entry for path, entry in wanted.items() if self._written.get(path, ...) != entry})
            except OSError as error:
                raise copy_failure(self.layout.root, error) from None
        return self._folder

    def peek(self) -> Path:
        return self._folder if self._built else self.layout.root

    def rewrite(self, path: str, rewrite: Rewrite) -> None:
        with self._disk:
            inner = rewrite_file(self.layout, self.open(), path, rewrite)
            self._record({inner: read_entry(self._folder / inner)})

    def run(self, command: Command, stopped: Callable[[], bool], *, keep: bool) -> CommandResult:
        with self._running:
            self._keep_strays()
            folder = self.open()
            if stopped():
                return CommandResult("", "Stopped.")
            env = redirect(command.env, self.layout.root, folder, self.snapshot.listing(self.go_on).left_out)
            self._unscanned = keep
            outcome = execute(replace(command, env=env), folder, lambda: self.ended or stopped())
            if keep:
                self._keep_strays()
            else:
                with self._disk:
                    self._write({path: self._entry(path, self.changes) for path in self._strays()})
            return outcome

    @property
    def behind(self) -> bool:
        """The folder may hold changes that `changes` lacks until `catch_up`."""
        return self.lent or self._unscanned

    def catch_up(self) -> None:
        if self.behind:
            with self._running:
                self._keep_strays()

    def adopt(self, start: Changes, end: Changes) -> None:
        self.go_on()
        if not (moved := [path for path in end if end[path] is not start.get(path)]):
            return
        self.catch_up()
        with self._disk:
            merged = dict(self.changes)
            for path in moved:
                base, ours, theirs = (self._entry(path, each) for each in (start, self.changes, end))
                if ours == base:
                    merged[path] = end[path]
                elif theirs not in (base, ours):
                    if (both := merge(base, ours, theirs)) is None:
                        raise WorkspaceError(f"Another step changed the same part of {path} meanwhile.")
                    merged[path] = Change.of(path, end[path].before, both)
            files = {path for path, change in merged.items() if change.after}
            if clashes := files & {above for path in files for above in lineage(path)[:-1]}:
                raise WorkspaceError(f"One step made {min(clashes)} a file, and another made it a folder.")
            self.changes = merged

    def go_on(self) -> None:
        if self.ended:
            raise WorkspaceError("This fork has ended: it was committed or discarded.")

    def remove(self) -> None:
        """Call it once `ended` is set, which stops any work in hand."""
        with self._running, self._disk:
            remove_tree(self._folder.parent)
        self.snapshot.release()

    def _entry(self, path: str, changes: Changes) -> Entry | None:
        return changes[path].after if path in changes else self.snapshot.entry(path)

    def _build(self) -> None:
        found, source = self.snapshot.listing(self.go_on), self.snapshot.folder
        remove_tree(self._folder.parent)  # an earlier try may have run out of space
        for path in (".", *found.folders):
            (self._folder / path).mkdir(parents=True)
        for path, status in found.files.items():
            self.go_on()
            if stat.S_ISLNK(status.st_mode):
                self._write({path: self.snapshot.entry(path)})
            else:
                shutil.copy2(f"{source}/{path}", f"{self._folder}/{path}")
                self._stamp(path)
        lend_dependencies(self.layout.root, self._folder, found.left_out)
        self._built = True

    def _write(self, entries: _Entries) -> None:
        for path, entry in sorted(entries.items(), key=lambda item: item[1] is not None):
            target = self._folder / path
            if entry:
                write_entry(target, self._aim(path, entry.data) if entry.is_link else entry.data, entry.mode)
            elif path in self._stamps and os.path.realpath(target.parent) == str(target.parent):
                with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
                    target.unlink()
            self._written[path] = entry
            self._stamp(path)

    def _aim(self, path: str, link: bytes) -> bytes:
        """Where a link must point here: at the same thing, but never into the real folder."""
        root, target = self.layout.root, Path(path).parent / os.fsdecode(link)
        if not target.is_absolute() and os.pardir not in Path(os.path.normpath(target)).parts:
            return link
        resolved = Path(os.path.realpath(root / target))
        return os.fsencode(self._folder / resolved.relative_to(root) if resolved.is_relative_to(root) else resolved)

    def _keep_strays(self) -> None:
        if self.behind:
            with self._disk:
                self._record(self._strays())
                self._unscanned = False

    def _strays(self) -> _Entries:
        """What has changed on disk behind our back, leaving out what the project ignores."""
        found, ignored = self.layout.listing(self._folder, self.go_on), ignore_rules(self._folder)
        left_out = set(found.left_out)
        gone = [path for path in self._stamps.keys() - found.files.keys() if left_out.isdisjoint(lineage(path))]
        touched = [path for path, status in found.files.items() if self._stamps.get(path) != _stamp_of(status)]
        # A file that we wrote a moment ago can change again within one tick of the file system's clock.
        recent = [path for path, entry in self._written.items() if entry and not entry.is_link and path in found.files]
        strays = {
            path: self._read(path) if path in found.files else None
            for path in {*gone, *touched, *recent}
            if path in self.changes or not ignored(path)
        }
        self._stamps |= {path: _stamp_of(found.files[path]) for path in touched}
        return {path: entry for path, entry in strays.items() if entry != self._written.get(path, ...)}

    def _read(self, path: str) -> Entry | None:
        entry = read_entry(self._folder / path)
        if entry and entry.is_link and Path(target := os.fsdecode(entry.data)).is_relative_to(self._folder):
            return Entry(os.fsencode(os.path.relpath(target, (self._folder / path).parent)), LINK)
        return entry

    def _record(self, entries: _Entries) -> None:
        changes = {path: Change.of(path, self.snapshot.entry(path), entry) for path, entry in entries.items()}
        self.changes = {**self.changes, **changes}
        self._written |= entries
        for path in entries:
            self._stamp(path)

    def _stamp(self, path: str) -> None:
        if self._written.get(path, ...) is None:
            self._stamps.pop(path, None)
        else:
            self._stamps[path] = _stamp_of(os.lstat(f"{self._folder}/{path}"))


def _stamp_of(status: os.stat_result) -> tuple[int, ...]:
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_mode, status.st_ino
