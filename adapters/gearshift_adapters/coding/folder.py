"""What tools and checks need from the folder they work in, be it the real one or a copy."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import anyio

from gearshift import ToolError
from gearshift.internal import in_thread
from gearshift_adapters.coding.entries import read_entry, write_entry
from gearshift_adapters.coding.layout import Layout
from gearshift_adapters.coding.patch import Changes
from gearshift_adapters.coding.shell import Command, CommandResult

Rewrite = Callable[[bytes | None], bytes]
"""Gives a file's new content from its old, which is None if there is no such file."""

_GRACE_SECONDS = 0.015


class Folder(Protocol):
    """The real folder or a working copy. Its methods block, but for `peek`."""

    layout: Layout

    def open(self) -> Path:
        """The folder, up to date."""

    def peek(self) -> Path:
        """The folder if it is there yet, else the real one."""

    def rewrite(self, path: str, rewrite: Rewrite) -> None: ...

    def run(self, command: Command, stopped: Callable[[], bool], *, keep: bool) -> CommandResult:
        """Without `keep`, a copy undoes what the command wrote."""

    def adopt(self, start: Changes, end: Changes) -> None:
        """Take in all that a fork did between `start` and `end`, or raise `WorkspaceError` and take none."""


def rewrite_file(layout: Layout, folder: Path, path: str, rewrite: Rewrite) -> str:
    """Returns the path that was written, resolved and relative to `folder`."""
    inner = layout.locate(folder, path)
    if not layout.holds(folder, inner):
        raise ToolError(f"{path} cannot be changed: it is in version control's data, a dependency or a cache.")
    old = read_entry(folder / inner)
    if old.is_link if old else (folder / inner).exists():
        raise ToolError(f"{path} is not a file.")
    write_entry(folder / inner, rewrite(old.data if old else None), old.mode if old else None)
    return inner


async def run_command(place: Folder, command: Command, *, keep: bool) -> CommandResult:
    """`Folder.run` off the event loop. Cancelling it kills the command."""
    stop = threading.Event()
    work = in_thread(partial(place.run, command, stop.is_set, keep=keep))
    try:
        await asyncio.wait([work])
    except BaseException:
        stop.set()
        await briefly(work)
        raise
    return work.result()


async def briefly(work: asyncio.Future[Any], seconds: float = _GRACE_SECONDS) -> None:
    """Give `work` a moment that a deadline can spare, even when cancelled, and then let it go on unwatched."""
    work.add_done_callback(lambda done: done.cancelled() or done.exception())
    with anyio.CancelScope(shield=True):
        await asyncio.wait([work], timeout=seconds)
