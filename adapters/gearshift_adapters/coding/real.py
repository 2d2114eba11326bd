"""The user's own folder. A fork's changes reach it all together or not at all."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from gearshift import WorkspaceError
from gearshift.internal import fork_safe_lock
from gearshift_adapters.coding.entries import Entries, Entry, read_entry, write_entry
from gearshift_adapters.coding.folder import files_below
from gearshift_adapters.coding.layout import Layout, lineage
from gearshift_adapters.coding.patch import Change, Changes
from gearshift_adapters.coding.shell import Command, CommandResult, execute

_editing = fork_safe_lock()  # one for the process, since two workspaces may share files


class RealFolder:
    """The `Folder` that the user has."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.changes: Changes = {}
        self._root = layout.root

    @property
    def lock(self) -> AbstractContextManager[object]:
        return _editing

    def locate(self, path: str) -> str:
        return self.layout.locate(path)

    def refresh(self) -> None:
        pass

    def source(self, path: str) -> Path | None:
        return self._root / path if os.path.lexists(self._root / path) else None

    def files(self, path: str) -> Iterator[str]:
        return files_below(self.layout, self._root, path)

    def earlier(self, path: str, changes: Changes) -> Entry | None:
        return read_entry(self._root / path)

    def write(self, entries: Entries) -> None:
        """`Folder.write`, for which `lock` must be held."""
        self._commit({path: Change(read_entry(self._root / path), entry, "") for path, entry in entries.items()})

    def run(self, command: Command, stopped: Callable[[], bool], *, keep: bool) -> CommandResult:
        return execute(command, self._root, stopped)

    def adopt(self, start: Changes, end: Changes) -> None:
        with self.lock:
            self._commit(end)

    def _commit(self, wanted: Changes) -> None:
        changes = {path: change for path, change in sorted(wanted.items()) if change.before != change.after}
        try:
            if clashes := [path for path in changes if self._clashes(path, changes)]:
                raise WorkspaceError(f"{', '.join(clashes)} changed in {self._root} while the work went on.")
            if due := {path: each for path, each in changes.items() if not self._is_done(path, each)}:
                self._apply(due)
        except OSError as error:
            raise WorkspaceError(f"{self._root} could not be changed, and is as it was ({error}).") from None

    def _clashes(self, path: str, changes: Changes) -> bool:
        for above in lineage(path)[:-1]:
            if read_entry(self._root / above):  # a file or link, which only a change of ours may clear away
                return above not in changes
        return read_entry(self._root / path) not in (changes[path].before, changes[path].after)

    def _is_done(self, path: str, change: Change) -> bool:
        behind_link = any((self._root / above).is_symlink() for above in lineage(path)[:-1])
        return (None if behind_link else read_entry(self._root / path)) == change.after

    def _apply(self, changes: Changes) -> None:
        """The old files stay linked from a backup folder until the end, so that undoing needs no free space."""
        backups = Path(tempfile.mkdtemp(prefix=".gearshift-backup-", dir=self._root))
        undo: list[Callable[[], object]] = []
        try:
            for path in sorted(changes, key=lambda path: changes[path].after is not None):
                self._change(path, changes[path], backups / path, undo)
        except BaseException:
            try:
                for step in reversed(undo):
                    step()
            except OSError as error:
                raise WorkspaceError(f"Undoing a failed write failed ({error}). Old files are in {backups}.") from None
            shutil.rmtree(backups, ignore_errors=True)
            raise
        shutil.rmtree(backups, ignore_errors=True)
        for path in (path for path, change in changes.items() if change.after is None):
            with suppress(OSError):  # as git does, drop the folders that a deletion left empty
                for above in reversed(lineage(path)[:-1]):
                    (self._root / above).rmdir()

    def _change(self, path: str, change: Change, backup: Path, undo: list[Callable[[], object]]) -> None:
        target = self._root / path
        for above in (self._root / each for each in lineage(path)[:-1]):
            if not above.is_dir():
                above.mkdir()
                undo.append(above.rmdir)
        if change.before:
            backup.parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(target, backup, follow_symlinks=False)
            except OSError:
                shutil.copy2(target, backup, follow_symlinks=False)
        if change.after:
            write_entry(target, change.after.data, change.after.mode)
        else:
            target.unlink()
        undo.append((lambda: _restore(backup, target)) if change.before else target.unlink)


def _restore(backup: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    shutil.move(backup, target)
