"""The tools of a workspace. Their docstrings are what the model reads."""

from __future__ import annotations

import difflib
import io
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import regex
from pydantic import Field

from gearshift import Tool, ToolError, WorkspaceError, tool
from gearshift_adapters.coding.editing import replace_once
from gearshift_adapters.coding.folder import Folder, run_command
from gearshift_adapters.coding.layout import ignore_rules
from gearshift_adapters.coding.shell import Command, environment

_LARGEST_FILE = 20_000_000
_MOST_PATHS, _MOST_MATCHES, _MOST_HINTS, _LONGEST_MATCH = 1_000, 200, 5, 300
_SEARCH_SECONDS = 30
_READERS, _WRITERS = ("read_file", "list_files", "search"), ("write_file", "edit_file")
NAMES = (*_READERS, *_WRITERS, "shell")
_definitions: dict[str, Tool[..., Any]] = {}

_Count = Annotated[int, Field(ge=1)]


class Toolbox:
    def __init__(self, place: Folder, env: Mapping[str, str]) -> None:
        self._place = place
        self._env = env

    def tools(self, names: Iterable[str]) -> list[Tool[..., Any]]:
        """Schemas are slow to build, so every fork's tools are copies of the first ones made."""
        options: dict[str, dict[str, Any]] = {
            **{name: {"reads": self._key, "read_only": True} for name in _READERS},
            **{name: {"writes": self._key} for name in _WRITERS},
            "shell": {"exclusive": True, "approval": True},
        }
        if not _definitions:
            _definitions.update({name: tool(getattr(self, name)) for name in options})
        return [replace(_definitions[name], function=getattr(self, name), **options[name]) for name in names]

    def read_file(self, path: str, first_line: _Count = 1, last_line: _Count | None = None) -> str:
        """Read a text file. With last_line null, it is read to its end."""
        with _explained(path):
            folder = self._place.open()
            if not (file := folder / self._place.layout.locate(folder, path)).exists():
                raise self._missing(path)
            lines = io.StringIO(_read_text(file, path)).readlines()
        if first_line > max(1, min(len(lines), last_line or len(lines))):
            raise ToolError(f"No lines are in that range. {path} has lines 1 to {len(lines)}.")
        return "".join(lines[first_line - 1 : last_line])

    def write_file(self, path: str, text: str) -> str:
        """Create a file, or replace all of its text."""
        with _explained(path):
            self._place.rewrite(path, lambda _: text.encode())
        return f"Wrote {path}."

    def edit_file(self, path: str, old: str, new: str) -> str:
        """Replace the text `old`, which must occur exactly once in the file, with `new`."""

        def edit(data: bytes | None) -> bytes:
            if data is None:
                raise self._missing(path)
            return replace_once(data, old, new)

        with _explained(path):
            self._place.rewrite(path, edit)
        return f"Edited {path}."

    def list_files(self, path: str = ".") -> str:
        """List the files in a folder and below it."""
        with _explained(path):
            return _listing(self._files(self._place.open(), path), _MOST_PATHS) or "No files."

    def search(self, pattern: str, path: str = ".") -> str:
        """Find the lines that match a regular expression, in a file or folder."""
        try:
            with _explained(path):
                return _listing(self._matches(regex.compile(pattern), path), _MOST_MATCHES) or "No matches."
        except regex.error as error:
            raise ToolError(f"The pattern is not a regular expression: {error}. Escape it with backslashes.") from None

    async def shell(self, command: str, timeout: Annotated[float, Field(gt=0, le=3_600)] = 120) -> str:
        """Run a command in the project's root for up to `timeout` seconds. Not a sandbox: stay in the project."""
        with _explained("The command"):
            outcome = await run_command(self._place, Command(command, timeout, environment(self._env)), keep=True)
        if outcome.failure:
            raise ToolError(f"{outcome.failure}\n{outcome.output}".rstrip())
        return outcome.output or "It succeeded, with no output."

    def _key(self, path: str) -> Path:
        layout = self._place.layout
        return layout.root / layout.locate(self._place.peek(), path)

    def _files(self, folder: Path, path: str) -> Iterator[str]:
        """An ignored file or folder is passed over, unless it is the one asked for."""
        layout, ignored = self._place.layout, ignore_rules(folder)
        start = layout.locate(folder, path)
        if (folder / start).is_dir():
            found = layout.walk(folder, start, None if start != "." and ignored(f"{start}/") else ignored)
            return (inner for inner, entry in found if entry and not entry.is_dir(follow_symlinks=False))
        if not (folder / start).exists():
            raise self._missing(path)
        return iter([start])

    def _missing(self, path: str) -> ToolError:
        """Naming the likeliest files saves the model a turn."""
        folder = self._place.open()
        files = list(islice(self._files(folder, "."), _MOST_PATHS)) if folder.is_dir() else []
        near = _listing(difflib.get_close_matches(path[-_LONGEST_MATCH:], files, _MOST_HINTS, cutoff=0), _MOST_HINTS)
        return ToolError(f"{path} does not exist." + (f" The nearest files are:\n{near}" if near else ""))

    def _matches(self, pattern: Any, path: str) -> Iterator[str]:
        folder = self._place.open()
        deadline = time.monotonic() + _SEARCH_SECONDS
        for inner in self._files(folder, path):
            try:
                text = "" if (folder / inner).is_symlink() else _read_text(folder / inner, inner)
            except (ToolError, OSError):
                continue
            for number, line in enumerate(io.StringIO(text), 1):
                line = line.rstrip("\r\n")
                if (left := deadline - time.monotonic()) <= 0:
                    raise TimeoutError
                # Unlike `re`, this lets go of the GIL, so a pattern that backtracks cannot stall the event loop.
                if pattern.search(line, concurrent=True, timeout=left):
                    yield f"{inner}:{number}: {line[:_LONGEST_MATCH]}"


def _read_text(file: Path, path: str) -> str:
    if not file.is_file():
        raise ToolError(f"{path} is not a file. Use list_files on a folder.")
    if file.stat().st_size > _LARGEST_FILE:
        raise ToolError(f"{path} is over {_LARGEST_FILE:,} bytes. Read a part of it with the shell.")
    if b"\0" in (data := file.read_bytes()):
        raise ToolError(f"{path} is not a text file.")
    return data.decode("utf-8-sig", "replace")


def _listing(lines: Iterable[str], most: int) -> str:
    kept = [line.encode(errors="backslashreplace").decode() for line in islice(lines, most + 1)]
    return "\n".join(kept[:most] + [f"[Only the first {most} are shown. Ask for less.]"] * (len(kept) > most))


@contextmanager
def _explained(subject: str) -> Iterator[None]:
    """The model hears what went wrong, without the copy's own location."""
    try:
        yield
    except TimeoutError:
        raise ToolError("It took too long. Use a simpler pattern or a smaller folder.") from None
    except OSError as error:
        raise ToolError(f"{subject}: {error.strerror or error}.") from None
    except (WorkspaceError, ValueError) as error:
        raise ToolError(f"{subject}: {error}") from None
