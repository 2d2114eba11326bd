"""The project as it was when a run began, kept in a scratch folder that all of the run's forks share."""

from __future__ import annotations

import fcntl
import os
import stat
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path

from gearshift import WorkspaceError
from gearshift_adapters.coding.copying import Copier, copy_failure, remove_tree
from gearshift_adapters.coding.entries import Entry, read_entry
from gearshift_adapters.coding.extras import Extras
from gearshift_adapters.coding.layout import FileListing, Layout, lineage

_PREFIX = "gearshift-fork-"
_POLL_SECONDS = 0.02


class Snapshot:
    """A copy of the project, taken in the background and deleted when the last of those who `hold` it lets go."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.scratch, self._in_use = _new_scratch()
        self.folder = self.scratch / "snapshot"
        self.taken: Future[FileListing] = Future()
        self.extras: Extras
        """What is not in the copy. It is there once that has been taken."""
        self._ignored: dict[str, Entry | None] = {}
        self._holders = 0
        self._unwanted = False
        self._lock = threading.Lock()
        threading.Thread(target=self._take, name="gearshift-snapshot", daemon=True).start()

    def listing(self, check_cancelled: Callable[[], None]) -> FileListing:
        """What it holds, once it has been taken. `check_cancelled` raises to give up waiting."""
        while not wait([self.taken], _POLL_SECONDS).done:
            check_cancelled()
        return self.taken.result()

    def entry(self, path: str) -> Entry | None:
        """A file as it was. An ignored one is not copied, so it is as it was when first asked for."""
        found = self.taken.result()
        if path not in self._ignored and not found.ignored.isdisjoint(lineage(path)):
            self._ignored[path] = read_entry(self.layout.root / path)
        return read_entry(self.folder / path) if path in found.files else self._ignored.get(path)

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
        root, copier = self.layout.root, Copier()
        try:
            found = self.layout.listing(root, self._require_wanted)
            for path in (".", *sorted(found.folders)):
                (self.folder / path).mkdir()
            for path, status in list(found.files.items()):
                self._require_wanted()
                try:
                    if stat.S_ISLNK(status.st_mode):
                        (self.folder / path).symlink_to(os.readlink(root / path))  # noqa: PTH115 - a Path would tidy it
                    else:
                        copier.copy(f"{root}/{path}", f"{self.folder}/{path}")
                except (FileNotFoundError, PermissionError):
                    del found.files[path]
            self.extras = Extras(self.layout, found, self.scratch, self._require_wanted)
            self.taken.set_result(found)
        except OSError as error:
            self.taken.set_exception(copy_failure(root, error))
        except Exception as error:
            self.taken.set_exception(error)

    def _require_wanted(self) -> None:
        if self._unwanted:
            raise WorkspaceError("The snapshot is no longer wanted.")


def fork_warnings(layout: Layout) -> list[str]:
    """The warnings about a snapshot of the project, without taking one."""
    found = layout.listing(layout.root, lambda: None)
    scratch, in_use = _new_scratch()
    try:
        return list(Extras(layout, found, scratch, lambda: None).warnings())
    except OSError as error:
        raise copy_failure(layout.root, error) from None
    finally:
        remove_tree(scratch)
        os.close(in_use)


def _new_scratch() -> tuple[Path, int]:
    """A scratch folder, and the descriptor whose lock shows that it is in use."""
    try:
        scratch = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
        fcntl.flock(in_use := os.open(scratch, os.O_RDONLY), fcntl.LOCK_EX)
    except OSError as error:
        raise WorkspaceError(f"No scratch folder could be made ({error}). Point TMPDIR at one.") from None
    return scratch, in_use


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
