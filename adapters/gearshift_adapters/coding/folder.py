"""What tools and checks need from the folder they work in, be it the real one or a copy."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import anyio

from gearshift import ToolError
from gearshift.internal import in_thread
from gearshift_adapters.coding.entries import Entries, Entry, read_entry
from gearshift_adapters.coding.layout import Layout, ignore_rules, lineage
from gearshift_adapters.coding.patch import Changes
from gearshift_adapters.coding.shell import Command, CommandResult

_GRACE_SECONDS = 0.015
_LONGEST_NAME = 255


class Folder(Protocol):
    """The real folder or a working copy. Its methods block, but for `locate`, and take paths as that gives them."""

    layout: Layout
    changes: Changes
    """How it differs from the snapshot. The real folder has none."""

    @property
    def lock(self) -> AbstractContextManager[object]:
        """Held from reading a file to writing it."""

    def locate(self, path: str) -> str:
        """`path` relative to the root, with links resolved. Raises `ToolError` if it leads outside."""

    def refresh(self) -> None:
        """Wait until the other methods can tell what it holds now."""

    def source(self, path: str) -> Entry | Path | None:
        """A file itself, or where to read it. For a folder, the path of a folder."""

    def files(self, path: str) -> Iterator[str]:
        """The files below a folder. Ignored ones are passed over, unless the folder is ignored too."""

    def earlier(self, path: str, changes: Changes) -> Entry | None:
        """The file as it was when the folder had `changes`."""

    def write(self, entries: Entries) -> None:
        """Write or delete all of these files, or none."""

    def run(self, command: Command, stopped: Callable[[], bool], *, keep: bool) -> CommandResult:
        """Without `keep`, a copy undoes what the command wrote."""

    def adopt(self, start: Changes, end: Changes) -> None:
        """Take in all that a fork did between `start` and `end`, or raise `WorkspaceError` and take none."""


def entry_at(folder: Folder, path: str) -> Entry | None:
    source = folder.source(path)
    return read_entry(source) if isinstance(source, Path) else source


def is_folder(folder: Folder, path: str) -> bool:
    source = folder.source(path)
    return isinstance(source, Path) and source.is_dir() and not source.is_symlink()


def writable_entry(folder: Folder, path: str) -> Entry | None:
    """What is at `path` now. Raises `ToolError` unless a file of the project's may be put there."""
    if not folder.layout.holds(folder.layout.root, path):
        raise ToolError(f"{path} cannot be changed: it is in version control's data, a dependency or a cache.")
    if any(len(os.fsencode(name)) > _LONGEST_NAME for name in path.split("/")):
        raise ToolError(f"{path}: a name is too long.")
    for above in lineage(path)[:-1]:
        if folder.source(above) and not is_folder(folder, above):
            raise ToolError(f"{path}: {above} is not a folder.")
    if (entry := entry_at(folder, path)) is None and folder.source(path):
        raise ToolError(f"{path} is not a file.")
    return entry


def files_below(layout: Layout, folder: Path, path: str) -> Iterator[str]:
    """`Folder.files`, for a folder on disk."""
    ignored = ignore_rules(folder)
    found = layout.walk(folder, path, None if path != "." and ignored(f"{path}/") else ignored)
    return (inner for inner, entry in found if entry and not entry.is_dir(follow_symlinks=False))


async def run_command(folder: Folder, command: Command, *, keep: bool) -> CommandResult:
    """`Folder.run` off the event loop. Cancelling it kills the command."""
    stop = threading.Event()
    work = in_thread(partial(folder.run, command, stop.is_set, keep=keep))
    try:
        await asyncio.wait([work])
    except BaseException:
        stop.set()
        await wait_briefly(work)
        raise
    return work.result()


async def wait_briefly(work: asyncio.Future[Any], seconds: float = _GRACE_SECONDS) -> None:
    """Give `work` a moment that a deadline can spare, even when cancelled, and then let it go on unwatched."""
    work.add_done_callback(lambda done: done.cancelled() or done.exception())
    with anyio.CancelScope(shield=True):
        await asyncio.wait([work], timeout=seconds)
