"""A run's progress, with a question to the user before each shell command."""

from __future__ import annotations

import asyncio
import os
import sys
import termios
from typing import Any

import anyio
from rich.text import Text

from gearshift import ApprovalRequest
from gearshift.internal import RunStream
from gearshift_adapters.terminal.console import console
from gearshift_adapters.terminal.progress import Progress


class ApprovalPrompt:
    """The terminal's `approve`. While it waits for an answer, `watch` holds its lines back."""

    def __init__(self) -> None:
        self._screen = asyncio.Lock()
        self._progress: Progress | None = None
        self._always: set[str] = set()

    async def watch(self, run: RunStream[Any]) -> None:
        progress = self._progress = Progress(None)
        try:
            progress.spin()
            async for event in run:
                async with self._screen:
                    progress.show(event)
        finally:
            progress.close()

    async def approve(self, request: ApprovalRequest) -> bool | str:
        command = str(request.arguments["command"])
        async with self._screen:
            if command in self._always:
                return True
            if self._progress:
                self._progress.close()
            if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
                _show("Refused, since there is no terminal to ask on (--yes allows commands):", command)
                return "nobody is there to approve commands. Use the file tools."
            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed earlier is no answer to this
            _show("The model wants to run this, with your permissions and no sandbox:", command)
            lines = command.count("\n") + 1
            size = f"these {lines} lines" if lines > 1 else "it"
            console().print(f"Run {size}? [y]es, [N]o, [a]lways this command, or say why not: ", end="", soft_wrap=True)
            answer = await _read_line()
            if answer.lower() in ("a", "always"):
                self._always.add(command)
            return answer.lower() in ("y", "yes", "a", "always") or ("" if answer.lower() in ("n", "no") else answer)


def _show(heading: str, command: str) -> None:
    """Every character is shown: those that are invisible or could drive the terminal are spelled out."""
    out = console()
    out.print(Text(heading, "yellow"), soft_wrap=True)
    for line in command.split("\n"):
        shown = (each if each.isprintable() else (ascii(each)[1:-1], "reverse") for each in line)
        out.print(Text.assemble(("  | ", "dim"), *shown), soft_wrap=True)


async def _read_line() -> str:
    """Unlike `input` in a thread, this can be cancelled, as when the draft that asked loses its race."""
    try:
        await anyio.wait_readable(sys.stdin.fileno())
    except anyio.get_cancelled_exc_class():
        console().print("(no longer needed)")
        raise
    return os.read(sys.stdin.fileno(), 4_096).decode(errors="replace").strip()
