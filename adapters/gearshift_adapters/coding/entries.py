"""One file or symbolic link, read whole and written atomically."""

from __future__ import annotations

import glob
import os
import secrets
import stat
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

LINK = stat.S_IFLNK | 0o777


@dataclass(frozen=True, slots=True)
class Entry:
    """A file's bytes or a link's target, and its `st_mode`."""

    data: bytes = field(repr=False)
    mode: int

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)


Entries = Mapping[str, Entry | None]
"""What each path holds. None is no file."""


def read_entry(path: Path) -> Entry | None:
    """The file or link at `path`, or None if there is neither."""
    try:
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            return Entry(os.readlink(os.fsencode(path)), LINK)  # noqa: PTH115 - a Path would tidy the target
        return Entry(path.read_bytes(), mode) if stat.S_ISREG(mode) else None
    except (FileNotFoundError, NotADirectoryError):
        return None


@cache
def new_file_mode() -> int:
    """The mode that the umask gives. Asking for the umask would change it for a moment, in every thread."""
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "file")).touch()
        return file.stat().st_mode


def write_entry(path: Path, data: bytes, mode: int) -> None:
    """Write a file or link so that readers see the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".gearshift-{secrets.token_hex(6)}")
    try:
        if mode == LINK:
            temporary.symlink_to(os.fsdecode(data))
        else:
            descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
            with suppress(OSError):  # the file is new, or we may not give it away
                owner = path.lstat()
                os.chown(temporary, owner.st_uid, owner.st_gid)
            temporary.chmod(stat.S_IMODE(mode))
        if path.is_dir() and not path.is_symlink():
            for folder, _, _ in os.walk(path, topdown=False):
                Path(folder).rmdir()  # fails unless it holds no file
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    _forget_bytecode(path)


def _forget_bytecode(path: Path) -> None:
    """Python trusts cached bytecode if the source has the same size and was written in the same second."""
    if path.suffix == ".py" and not (cache := path.with_name("__pycache__")).is_symlink():
        with suppress(OSError):
            for cached in cache.glob(f"{glob.escape(path.stem)}.*.pyc"):
                cached.unlink()
