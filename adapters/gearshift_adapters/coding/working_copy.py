"""A fork's files: the snapshot with some changes. Only a command needs them to be a folder on disk."""

from __future__ import annotations

import os
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from gearshift import WorkspaceError
from gearshift_adapters.coding import git
from gearshift_adapters.coding.checkout import Checkout
from gearshift_adapters.coding.copying import copy_failure, remove_tree
from gearshift_adapters.coding.dependencies import redirect
from gearshift_adapters.coding.entries import Entries, Entry
from gearshift_adapters.coding.folder import entry_at, files_below
from gearshift_adapters.coding.layout import lineage, read_link
from gearshift_adapters.coding.patch import Change, Changes, Conflict, blob_id, rebase
from gearshift_adapters.coding.shell import Command, CommandResult, execute
from gearshift_adapters.coding.snapshot import Snapshot


class WorkingCopy:
    """The `Folder` of a fork. `changes` is the truth, and is replaced whole, so reading it never waits for the disk."""

    def __init__(self, snapshot: Snapshot, parent: WorkingCopy | None = None) -> None:
        snapshot.hold()
        self.snapshot = snapshot
        self.layout = snapshot.layout
        self.changes: Changes = parent.changes if parent else {}
        self.lock = threading.RLock()
        self.ended = False
        self.lent = False
        """Other code has the folder's path, so it may change at any time."""
        self.provided = False
        """It has its own ignored files and packages, since it has run a command or been lent."""
        self._home = snapshot.scratch / secrets.token_hex(4)
        self._checkout: Checkout | None = None
        self._holders: list[WorkingCopy] = parent._holders if parent else []
        """The copies of this snapshot that have a checkout."""
        self._unscanned = False
        self._running = threading.Lock()  # held for a whole command, and taken before `lock`

    def locate(self, path: str) -> str:
        if not self.snapshot.taken.done() or self.snapshot.taken.exception():
            return self.layout.locate(path)
        if Path(path).is_relative_to(folder := self.snapshot.extras.folder(self._home)):
            path = str(Path(path).relative_to(folder))
        return self.layout.locate(path, self._link_at)

    def refresh(self) -> None:
        self.require_open()
        self.snapshot.listing(self.require_open)
        self.catch_up()

    def source(self, path: str) -> Entry | Path | None:
        found, changes = self.snapshot.taken.result(), self.changes
        if path in changes and changes[path].after:
            return changes[path].after
        if path in found.files and path not in changes:
            return self.snapshot.folder / path
        below = [each for inner, each in changes.items() if inner.startswith(f"{path}/")]
        if path == "." or (any(self._own_files(path)) if below else path in found.folders):
            return self.snapshot.folder  # some folder
        if below or path in changes:
            return None
        return next(filter(os.path.lexists, self._extras(path)), None)

    def files(self, path: str) -> Iterator[str]:
        if own := sorted(self._own_files(path), key=lambda each: each.rpartition("/")[::2]):
            return iter(own)
        folders = [each.parents[path.count("/")] for each in self._extras(path) if each.is_dir() and path != "."]
        found = (inner for folder in folders for inner in files_below(self.layout, folder, path))
        return (inner for inner in dict.fromkeys(found) if inner not in self.changes)

    def earlier(self, path: str, changes: Changes) -> Entry | None:
        return changes[path].after if path in changes else self.snapshot.entry(path)

    def write(self, entries: Entries) -> None:
        with self.lock:
            self.require_open()
            ignored = self.snapshot.taken.result().ignored
            if kept := [path for path, new in entries.items() if not (new or ignored.isdisjoint(lineage(path)))]:
                raise WorkspaceError(f"{kept[0]} is ignored, so it cannot be deleted or moved.")
            for path in entries.keys() - self.changes.keys() if self.provided else ():
                if self.snapshot.extras.is_outdated(path) and entry_at(self, path) != self.snapshot.entry(path):
                    raise WorkspaceError(f"The user has changed {path} since it was copied, so leave it to them.")
            self._record(entries)
            if self.lent:
                self._open()

    def lend(self) -> Path:
        """The folder, for code that may use it at any time."""
        with self.lock:
            folder = self._open().folder
            if not self.lent:
                self.snapshot.extras.copy_bulk(self._home)
                self.lent = True
            return folder

    def run(self, command: Command, stopped: Callable[[], bool], *, keep: bool) -> CommandResult:
        with self._running:
            self._keep_strays()
            checkout, extras = self._open(), self.snapshot.extras
            if stopped():
                return CommandResult("", "Stopped.")
            env = redirect(command.env, self.layout.root, checkout.folder, extras.left_out)
            env["GIT_CEILING_DIRECTORIES"] = str(self._home)
            command = replace(command, env=env, overlays=extras.overlays(self._home))
            self._unscanned, checkout.scanned = keep, False
            outcome = execute(command, checkout.folder, lambda: self.ended or stopped())
            if keep:
                self._keep_strays()
                if paths := self.left_in_stash():
                    note = f"[The user's uncommitted work on {', '.join(paths)} is stashed: end with git stash pop.]"
                    outcome = replace(outcome, output=f"{outcome.output.rstrip()}\n{note}".lstrip("\n"))
            else:
                with self.lock:
                    checkout.scan(self.changes, self.require_open)
                    checkout.sync(self.changes)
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
        self.require_open()
        if not (moved := [path for path in end if end[path] is not start.get(path)]):
            return
        self.catch_up()
        with self.lock:
            merged = dict(self.changes)
            for path in moved:
                try:
                    both = rebase(*(self.earlier(path, each) for each in (start, self.changes, end)))
                except Conflict:
                    raise WorkspaceError(f"Another step changed the same part of {path} meanwhile.") from None
                merged[path] = end[path] if both == end[path].after else Change.of(path, end[path].before, both)
            files = {path for path, change in merged.items() if change.after}
            if clashes := files & {above for path in files for above in lineage(path)[:-1]}:
                raise WorkspaceError(f"One step made {min(clashes)} a file, and another made it a folder.")
            self.changes = merged

    def left_in_stash(self) -> list[str]:
        """The files whose only change is that `git stash` took the user's uncommitted work out of them."""
        if not self.provided:
            return []
        top = git.top_of(root := self.layout.root)
        stashed = git.stashed(self.snapshot.extras.folder(self._home, top))
        changed = [(path, change.after) for path, change in self.changes.items() if stashed and change.patch]
        return sorted(at for at, now in changed if (str((root / at).relative_to(top)), blob_id(now)) in stashed)

    def require_open(self) -> None:
        if self.ended:
            raise WorkspaceError("This fork has ended: it was committed or discarded.")

    def remove(self) -> None:
        """Delete it, once `ended` is set, which stops any work in hand. A checkout stays, for another fork to take."""
        with self._running, self.lock:
            if self.lent or self._checkout is None:
                remove_tree(self._home)
        self.snapshot.release()

    def _link_at(self, path: str) -> str | None:
        source = self.source(path)
        if isinstance(source, Entry):
            return os.fsdecode(source.data) if source.is_link else None
        return read_link(source) if source else None

    def _own_files(self, path: str) -> Iterator[str]:
        prefix, changes = "" if path == "." else f"{path}/", self.changes
        yield from (each for each, change in changes.items() if change.after and each.startswith(prefix))
        yield from (at for at in self.snapshot.taken.result().files if at.startswith(prefix) and at not in changes)

    def _extras(self, path: str) -> list[Path]:
        return self.snapshot.extras.sources(path, self._home if self.provided else None)

    def _open(self) -> Checkout:
        """Its checkout, up to date: its own, or else one that no other fork is using, or else a new one."""
        self.snapshot.listing(self.require_open)
        with self.lock:
            self.require_open()
            try:
                if self._checkout is None:
                    self._checkout = self._acquire()
                    self._holders.append(self)
                self._checkout.sync(self.changes)
            except OSError as error:
                raise copy_failure(self.layout.root, error) from None
            return self._checkout

    def _acquire(self) -> Checkout:
        extras, staging = self.snapshot.extras, self._home / "incoming"
        remove_tree(staging if self.provided else self._home)  # an earlier try may have run out of space
        (folder := extras.folder(self._home)).parent.mkdir(parents=True, exist_ok=True)
        offers = (each._surrender(staging) for each in sorted(self._holders, key=lambda each: not each.ended))
        checkout = next(filter(None, offers), None) or Checkout(self.snapshot, staging, self.require_open)
        checkout.settle(folder)
        if not self.provided:
            extras.provide(self._home)
            self.provided = True
        return checkout

    def _surrender(self, folder: Path) -> Checkout | None:
        """Give up its checkout, moved to `folder`, unless that is in use."""
        with ExitStack() as held:
            for lock in (self._running, self.lock):
                if not lock.acquire(timeout=1 if self.ended else 0.05):
                    return None
                held.callback(lock.release)
            if (checkout := self._checkout) is None or self.lent or (self.behind and not self.ended):
                return None
            if not checkout.scanned:
                checkout.scan(self.changes, lambda: None)
            if not checkout.movable:
                return None
            self._checkout = None
            with suppress(ValueError):
                self._holders.remove(self)
            checkout.move(folder)
            if self.ended:
                remove_tree(self._home)
            return checkout

    def _keep_strays(self) -> None:
        with self.lock:
            if self.behind and self._checkout:
                self._record(self._checkout.scan(self.changes, self.require_open))
                self._unscanned = False

    def _record(self, entries: Entries) -> None:
        if entries:
            changes = {path: Change.of(path, self.snapshot.entry(path), entry) for path, entry in entries.items()}
            self.changes = {**self.changes, **changes}
