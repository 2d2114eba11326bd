"""The project as it was when a run began, kept in a scratch folder that all of the run's forks share."""

from __future__ import annotations

import fcntl
import os
import shutil
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path

from gearshift import WorkspaceError
from gearshift_adapters.coding.entries import Entry, read_entry
from gearshift_adapters.coding.layout import FileListing, Layout

_PREFIX = "gearshift-fork-"
_POLL_SECONDS = 0.02


class Snapshot:
    """A copy of the project, taken in the background and deleted when the last of those who `hold` it lets go."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        try:
            self.scratch = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
            self._in_use = os.open(self.scratch, os.O_RDONLY)
            fcntl.flock(self._in_use, fcntl.LOCK_EX)
        except OSError as error:
            raise WorkspaceError(f"No scratch folder could be made ({error}). Point TMPDIR at one.") from None
        self.folder = self.scratch / "snapshot"
        self.taken: Future[FileListing] = Future()
        self._holders = 0
        self._unwanted = False
        self._lock = threading.Lock()
        threading.Thread(target=self._take, name="gearshift-snapshot", daemon=True).start()

    def listing(self, go_on: Callable[[], None]) -> FileListing:
        """What it holds, once it has been taken. `go_on` raises to give up waiting."""
        while not wait([self.taken], _POLL_SECONDS).done:
            go_on()
        return self.taken.result()

    def entry(self, path: str) -> Entry | None:
        return read_entry(self.folder / path) if path in self.taken.result().files else None

    def hold(self) -> None:
        with self._lock:
            self._holders += 1

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders:
                return
        self._unwanted = True
        wait([self.taken])
        remove_tree(self.scratch)
        os.close(self._in_use)
        _sweep()

    def _take(self) -> None:
        root = self.layout.root
        try:
            found = self.layout.listing(root, self._go_on)
            for path in (".", *found.folders):
                (self.folder / path).mkdir()
            for path in list(found.files):
                self._go_on()
                try:
                    shutil.copy2(f"{root}/{path}", f"{self.folder}/{path}", follow_symlinks=False)
                except (FileNotFoundError, PermissionError):
                    del found.files[path]
            self.taken.set_result(found)
        except OSError as error:
            self.taken.set_exception(copy_failure(root, error))
        except Exception as error:
            self.taken.set_exception(error)

    def _go_on(self) -> None:
        if self._unwanted:
            raise WorkspaceError("The snapshot is no longer wanted.")


def copy_failure(root: Path, error: OSError) -> WorkspaceError:
    return WorkspaceError(f"{root} could not be copied ({error}). Free some space, or point TMPDIR elsewhere.")


def remove_tree(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # a command has taken away its own permissions
        for above, names, _ in os.walk(folder):
            for inner in (Path(above, name) for name in names):
                if not inner.is_symlink():
                    with suppress(OSError):
                        inner.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)


def _sweep() -> None:
    """Delete the scratch folders of processes that were killed. A live one is locked, or so new that it is empty."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.fstat(descriptor).st_uid == os.getuid() and any(folder.iterdir()):
                    remove_tree(folder)
            finally:
                os.close(descriptor)
