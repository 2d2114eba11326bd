"""Stored changes, brought to the folder as it is now: to go on from them, or to take them back."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from gearshift import WorkspaceError
from gearshift.internal import in_thread
from gearshift_adapters.coding.entries import read_entry
from gearshift_adapters.coding.fork import Fork
from gearshift_adapters.coding.layout import Layout
from gearshift_adapters.coding.patch import Change, Changes, Conflict, Patch, rebase
from gearshift_adapters.coding.real import RealFolder
from gearshift_adapters.coding.workspace import Workspace


class StagedWorkspace(Workspace):
    """A workspace whose forks begin with the `kept` changes. In a `dry_run` they never reach the folder."""

    def __init__(self, root: Path, kept: Changes, *, dry_run: bool, **options: Any) -> None:
        super().__init__(root, **options)
        self._kept = kept
        self._dry_run = dry_run
        self._kept_now()  # a clash is an error before anything is spent

    async def _prepare(self, fork: Fork) -> None:
        if self._dry_run:
            fork._parent = _Untouchable(self._folder.layout)
        if self._kept:
            await in_thread(lambda: fork._copy.snapshot.listing(fork._copy.require_open))
            await in_thread(lambda: fork._copy.write({path: each.after for path, each in self._kept_now().items()}))
            fork._state.run.carried = fork._copy.changes

    def _kept_now(self) -> Changes:
        try:
            return _rebased(self.root, self._kept)
        except WorkspaceError as error:
            raise WorkspaceError(f"The kept patch no longer fits: {error} Start afresh, without --continue.") from None


class _Untouchable(RealFolder):
    """The real folder of a dry run."""

    def adopt(self, start: Changes, end: Changes) -> None:
        pass


def revert(root: Path, applied: Changes, *, dry_run: bool) -> Patch:
    """Take back `applied`, and keep later changes to other lines. Raises `WorkspaceError` and changes nothing."""
    try:
        changes = _rebased(root, {path: Change(each.after, each.before, "") for path, each in applied.items()})
        if not dry_run:
            RealFolder(Layout(root)).adopt({}, changes)
    except WorkspaceError as error:
        raise WorkspaceError(f"Nothing was undone: {error}") from None
    return Patch.of(changes)


def _rebased(root: Path, changes: Changes) -> Changes:
    rebased, clashes = {}, []
    for path, change in changes.items():
        try:
            now = read_entry(root / path)
            rebased[path] = Change.of(path, now, rebase(change.before, now, change.after))
        except Conflict:
            clashes.append(path)
        except OSError as error:
            raise WorkspaceError(f"{path} cannot be read ({error.strerror}).") from None
    if clashes:
        raise WorkspaceError(f"the same lines, or those next to them, have changed since in {', '.join(clashes)}.")
    return rebased
