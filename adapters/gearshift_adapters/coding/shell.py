"""Shell commands, run with no input, no secrets and bounded output."""

from __future__ import annotations

import os
import re
import selectors
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

_SUPERVISOR = (sys.executable, "-I", "-S", str(Path(__file__).with_name("supervisor.py")))
_SHELL = "/bin/bash" if Path("/bin/bash").exists() else "/bin/sh"
_KEPT_BYTES = 100_000
_BLOCK = 65_536
_POLL_SECONDS, _DRAIN_SECONDS = 0.01, 1.0

_SECRET = re.compile(r"API_?KEY|ACCESS_KEY|SECRET|PASSWORD|CREDENTIAL|(^|_)TOKEN(_|$)|_(KEY|JWT|PAT)$", re.IGNORECASE)
_NAMES_A_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
_UNATTENDED = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PYTHONUNBUFFERED": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
}


class Overlay(NamedTuple):
    """A mount that only one command sees: `lower` shows through `upper`, and whatever is written lands in `upper`."""

    lower: Path
    upper: Path
    work: Path
    """A new folder for the kernel's use, beside `upper`."""


@dataclass(frozen=True, slots=True)
class Command:
    """A shell command, and all that it runs with."""

    text: str
    timeout: float
    env: Mapping[str, str]
    arguments: tuple[str, ...] = ()
    """Its `$1` and so on."""
    overlays: Sequence[Overlay] = ()


@dataclass(frozen=True, slots=True)
class CommandResult:
    """How a command ended."""

    output: str
    """Stdout and stderr together, in the order written."""
    failure: str | None
    """A sentence such as "Exit status 1.", or None if it succeeded."""


def environment(extra: Mapping[str, str]) -> dict[str, str]:
    """A command's environment: ours without its secrets, and then `extra`."""
    env = {name: value for name, value in os.environ.items() if not _SECRET.search(name)}
    for name in (*_NAMES_A_REPOSITORY, "FORCE_COLOR"):
        env.pop(name, None)
    env["PATH"] = os.pathsep.join([env.get("PATH", os.defpath), str(Path(sys.executable).parent)])
    return {**env, **_UNATTENDED, **extra}


def execute(command: Command, folder: Path, stopped: Callable[[], bool]) -> CommandResult:
    """Run a command until it ends, times out or is `stopped`. By then all that it started is dead."""
    deadline, output = time.monotonic() + command.timeout, _Output()
    overlays = [path for overlay in command.overlays for path in overlay]
    with (
        subprocess.Popen(
            [*_SUPERVISOR, *overlays, "--", _SHELL, "-c", command.text, "sh", *command.arguments],
            cwd=folder,
            env={**command.env, "PWD": str(folder)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process,
        selectors.DefaultSelector() as selector,
    ):
        assert process.stdin and process.stdout
        pipe = selector.register(process.stdout, selectors.EVENT_READ).fd

        def read_until(done: Callable[[], bool]) -> bool:
            """Whether the output ended first."""
            while not done():
                if selector.select(_POLL_SECONDS) and not output.add(os.read(pipe, _BLOCK)):
                    return True
            return False

        ended = read_until(lambda: process.poll() is not None or stopped() or time.monotonic() > deadline)
        ended = ended or process.poll() is not None
        process.stdin.close()
        limit = time.monotonic() + _DRAIN_SECONDS
        read_until(lambda: time.monotonic() > limit)
    if not ended:
        return CommandResult(
            output.text(folder), "Stopped." if stopped() else f"Timed out after {command.timeout:g} s."
        )
    return CommandResult(output.text(folder), f"Exit status {process.returncode}." if process.returncode else None)


class _Output:
    """The start and the end of a stream of any length."""

    def __init__(self) -> None:
        self._kept = bytearray()
        self._dropped = 0

    def add(self, block: bytes) -> bool:
        self._kept += block
        if (excess := len(self._kept) - 2 * _KEPT_BYTES) > 0:
            del self._kept[_KEPT_BYTES : _KEPT_BYTES + excess]
            self._dropped += excess
        return bool(block)

    def text(self, folder: Path) -> str:
        """With paths made relative to `folder`, so that they can be given to the file tools."""
        gap = f"\n[... {self._dropped:,} bytes left out ...]\n".encode() if self._dropped else b""
        text = (self._kept[:_KEPT_BYTES] + gap + self._kept[_KEPT_BYTES:]).decode(errors="replace")
        pattern = rf"(?<![\w./-]){re.escape(str(folder))}(?:(/)(?=[\w.])|(?![\w.-]))"
        return re.sub(pattern, lambda found: "" if found[1] else ".", text)
