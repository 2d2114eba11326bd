import os
import shlex
import subprocess
import sys
import threading
from contextlib import asynccontextmanager

import anyio

from gearshift._util.threads import call

PYTHON = shlex.quote(sys.executable)
PYTEST = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {PYTHON} -m pytest -q"
GIT = "git -c user.name=Ada -c user.email=ada@example.com"


def sh(command, folder):
    return subprocess.run(command, shell=True, cwd=folder, check=True, capture_output=True, text=True).stdout


def fill(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def tree(root):
    """Each file's bytes and mode, and each link's target."""
    paths = [path for path in root.rglob("*") if path.is_symlink() or path.is_file()]
    return {
        str(path.relative_to(root)): path.readlink() if path.is_symlink() else (path.read_bytes(), path.stat().st_mode)
        for path in paths
    }


async def use(workspace, tool, /, *arguments, **named):
    return await call(next(each for each in workspace.tools if each.name == tool).function, *arguments, **named)


@asynccontextmanager
async def forked(workspace):
    """A fork whose copy is complete, however slow the machine."""
    fork = await workspace.fork()
    try:
        await use(fork, "list_files")
        yield fork
    finally:
        await fork.discard()


def finish_removals():
    for thread in threading.enumerate():
        if thread.name == "gearshift-removal":
            thread.join()


async def until(condition):
    with anyio.fail_after(20):
        while not condition():
            await anyio.sleep(0.01)


def is_dead(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    return False
