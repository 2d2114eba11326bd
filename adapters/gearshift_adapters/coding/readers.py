"""The tools that read a workspace. Their docstrings are what the model reads."""

from __future__ import annotations

import difflib
import io
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import regex
from pathspec import GitIgnoreSpec
from pydantic import Field

from gearshift import Context, ToolError, WorkspaceError
from gearshift.internal import Formatted
from gearshift_adapters.coding.entries import Entry
from gearshift_adapters.coding.folder import Folder, entry_at, is_folder
from gearshift_adapters.coding.views import Views

NO_RUN = Context(deps=None)
"""The context of a tool or check that is called directly, outside any run."""
_LARGEST_FILE = 20_000_000
_PAGE_LINES, _PAGE_CHARACTERS = 500, 24_000
_MOST_PATHS, _MOST_MATCHES, _MOST_HINTS, _LONGEST_MATCH = 1_000, 200, 5, 300
_SEARCH_SECONDS = 30

_Count = Annotated[int, Field(ge=1)]


class Readers:
    """The reading tools of one folder."""

    def __init__(self, folder: Folder, views: Views) -> None:
        self._folder = folder
        self._views = views

    def read_file(
        self, path: str, first_line: _Count = 1, last_line: _Count | None = None, run: Context[Any] = NO_RUN
    ) -> str:
        """Read a page of a text file. Each line comes after its number and a tab, which are not part of the file."""
        with as_tool_errors(path):
            self._folder.refresh()
            entry = text_entry(self._folder, inner := self._folder.locate(path))
        lines = lines_of(entry)
        last = min(len(lines), last_line or first_line + _PAGE_LINES - 1)
        if first_line > max(1, last):
            raise ToolError(f"No lines are in that range. {path} has lines 1 to {len(lines)}.")
        page, room = list[str](), _PAGE_CHARACTERS
        for number in range(first_line, last + 1):
            if (room := room - len(line := f"{number}\t{lines[number - 1]}") - 1) < 0 and page:
                break
            page.append(line)
        shown = first_line + len(page) - 1
        run.once_used(partial(self._views.saw, run, inner, entry, first_line, shown))
        if shown < min(len(lines), last_line or len(lines)):
            page.append(f"[Lines {first_line} to {shown} of {len(lines)}. Go on with first_line={shown + 1}.]")
        result = Formatted("\n".join(page) or "[The file is empty.]")
        result.plain = "".join(
            islice(io.StringIO(entry.data.decode("utf-8-sig", "replace")), first_line - 1, last_line)
        )
        return result.plain if run is NO_RUN else result

    def list_files(self, path: str = ".", glob: str | None = None) -> str:
        """List the files in a folder and below it, or only those that match a glob such as *.py or src/**/test_*."""
        with as_tool_errors(path):
            return _listing(self._files(path, glob), _MOST_PATHS) or "No files."

    def search(
        self, pattern: str, path: str = ".", glob: str | None = None, context: Annotated[int, Field(ge=0, le=50)] = 0
    ) -> str:
        """Find the lines that match a regular expression, with `context` lines around each. `glob` picks the files."""
        try:
            with as_tool_errors(path):
                found = self._matches(regex.compile(pattern), self._files(path, glob), context)
                return _listing(found, _MOST_MATCHES) or "No matches."
        except regex.error as error:
            raise ToolError(f"The pattern is not a regular expression: {error}. Escape it with backslashes.") from None

    def _files(self, path: str, glob: str | None) -> Iterable[str]:
        folder = self._folder
        folder.refresh()
        if folder.source(start := folder.locate(path)) is None:
            raise missing(folder, start)
        files = folder.files(start) if is_folder(folder, start) else [start]
        if not glob:
            return files
        spec = GitIgnoreSpec.from_lines(_without_braces(glob.removeprefix("./")))
        return (each for each in files if spec.match_file(each) or spec.match_file(each.removeprefix(f"{start}/")))

    def _matches(self, pattern: Any, files: Iterable[str], around: int) -> Iterator[str]:
        deadline = time.monotonic() + _SEARCH_SECONDS
        for path in files:
            try:
                lines = lines_of(text_entry(self._folder, path))
            except (ToolError, OSError):
                continue
            hits = set()
            for number, line in enumerate(lines):
                if (left := deadline - time.monotonic()) <= 0:
                    raise TimeoutError
                # Unlike `re`, this lets go of the GIL, so a pattern that backtracks cannot stall the event loop.
                if pattern.search(line, concurrent=True, timeout=left):
                    hits.add(number)
                    if len(hits) > _MOST_MATCHES:
                        break
            near = {each for hit in hits for each in range(max(0, hit - around), min(len(lines), hit + around + 1))}
            for number in sorted(near):
                mark = ":" if number in hits else "-"
                yield f"{path}{mark}{number + 1}{mark} {lines[number][:_LONGEST_MATCH]}"


def text_entry(folder: Folder, path: str) -> Entry:
    """The text file at `path`. Raises `ToolError` if there is none."""
    if (source := folder.source(path)) is None:
        raise missing(folder, path)
    if isinstance(source, Path) and source.lstat().st_size > _LARGEST_FILE:
        raise ToolError(f"{path} is over {_LARGEST_FILE:,} bytes. Read a part of it with the shell.")
    if (entry := entry_at(folder, path)) is None or entry.is_link:
        raise ToolError(f"{path} is not a file. Use list_files on a folder.")
    if b"\0" in entry.data:
        raise ToolError(f"{path} is not a text file.")
    return entry


def lines_of(entry: Entry) -> list[str]:
    return [line.rstrip("\r\n") for line in io.StringIO(entry.data.decode("utf-8-sig", "replace"))]


def missing(folder: Folder, path: str) -> ToolError:
    """The error for a path that does not exist. It names the likeliest files, which saves the model a turn."""
    files = list(islice(folder.files("."), _MOST_PATHS))
    near = _listing(difflib.get_close_matches(path[-_LONGEST_MATCH:], files, _MOST_HINTS, cutoff=0), _MOST_HINTS)
    return ToolError(f"{path} does not exist." + (f" The nearest files are:\n{near}" if near else ""))


@contextmanager
def as_tool_errors(subject: str) -> Iterator[None]:
    """Turn failures into what the model is told, which leaves out the copy's own location."""
    try:
        yield
    except TimeoutError:
        raise ToolError("It took too long. Use a simpler pattern or a smaller folder.") from None
    except OSError as error:
        raise ToolError(f"{subject}: {error.strerror or error}.") from None
    except (WorkspaceError, ValueError) as error:
        raise ToolError(f"{subject}: {error}") from None


def _without_braces(glob: str) -> list[str]:
    """`*.{js,ts}` gives `*.js` and `*.ts`."""
    if found := regex.search(r"\{([^{}]*,[^{}]*)\}", glob):
        return [f"{glob[: found.start()]}{each}{glob[found.end() :]}" for each in found[1].split(",")]
    return [glob]


def _listing(lines: Iterable[str], most: int) -> str:
    kept = [line.encode(errors="backslashreplace").decode() for line in islice(lines, most + 1)]
    return "\n".join(kept[:most] + [f"[Only the first {most} are shown. Ask for less.]"] * (len(kept) > most))
