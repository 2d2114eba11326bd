"""Copies of files, as reflinks where the file system has them, and the removal of whole folders."""

from __future__ import annotations

import ctypes
import fcntl
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from gearshift import WorkspaceError

_FICLONE = 0x40049409


class Copier:
    """A copier of files from one file system to another. It tries reflinks until one fails."""

    def __init__(self) -> None:
        self.reflinks = True

    def copy(self, source: str, target: str) -> None:
        """Copy a file with its mode and times, which builds and git go by."""
        status = os.stat(source)  # noqa: PTH116 - a Path for each of many files is slow
        self.reflinks = self.reflinks and _reflink(source, target)
        if not self.reflinks:
            shutil.copyfile(source, target)
        os.chmod(target, status.st_mode)  # noqa: PTH101
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def _reflink(source: str, target: str) -> bool:
    if sys.platform == "darwin":
        return bool(ctypes.CDLL(None).clonefile(os.fsencode(source), os.fsencode(target), 0) == 0)
    with open(source, "rb", buffering=0) as old, open(target, "wb", buffering=0) as new:  # noqa: PTH123
        try:
            fcntl.ioctl(new, _FICLONE, old.fileno())
        except OSError:
            return False
    return True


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
