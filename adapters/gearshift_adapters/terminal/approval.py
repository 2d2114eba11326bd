"""A run's progress, with a question to the user before each call that needs approval."""

from __future__ import annotations

import asyncio
import json
import os
import sys
import termios
from collections.abc import Callable
from typing import Any

import anyio
from rich.text import Text

from gearshift import ApprovalRequest
from gearshift.internal import RunStream, to_jsonable
from gearshift_adapters.terminal.console import console
from gearshift_adapters.terminal.progress import Progress


class ApprovalPrompt:
    """The terminal's `approve`. While it waits for an answer, `watch` holds its lines back.

    It does not ask about a shell command that is `allowed`.
    """

    def __init__(self, allowed: Callable[[str], bool] = lambda command: False) -> None:
        self._allowed = allowed
        self._screen = asyncio.Lock()
        self._progress: Progress | None = None
        self._always: set[tuple[str, str]] = set()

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
        is_shell = request.name == "shell" and request.arguments.keys() == {"command", "timeout"}
        what, text = ("command", str(request.arguments["command"])) if is_shell else ("call", _as_call(request))
        if is_shell and self._allowed(text):
            return True
        async with self._screen:
            if (what, text) in self._always:
                return True
            if self._progress:
                self._progress.close()
            if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
                flags = "--allow or --yes allows commands" if is_shell else "--yes allows calls"
                _show(f"Refused, since there is no terminal to ask on ({flags}):", text)
                return f"nobody is there to approve this {what}." + " Use the file tools." * is_shell
            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed earlier is no answer to this
            _show("The model wants to run this, with your permissions and no sandbox:", text)
            lines = text.count("\n") + 1
            size = f"these {lines} lines" if lines > 1 and is_shell else "it"
            console().print(f"Run {size}? [y]es, [N]o, [a]lways this {what}, or say why not: ", end="", soft_wrap=True)
            answer = await _read_line()
            if answer.lower() in ("a", "always"):
                self._always.add((what, text))
            return answer.lower() in ("y", "yes", "a", "always") or ("" if answer.lower() in ("n", "no") else answer)


def _as_call(request: ApprovalRequest) -> str:
    """The tool's name, and then one argument to a line."""
    arguments = to_jsonable(dict(request.arguments))
    lines = [f"  {name}={json.dumps(value, ensure_ascii=False)}," for name, value in arguments.items()]
    return "\n".join([f"{request.name}(", *lines, ")"]) if lines else f"{request.name}()"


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
