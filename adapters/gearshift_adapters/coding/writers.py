"""The tools that change a workspace's files. Their docstrings are what the model reads."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from gearshift import Context, ToolError
from gearshift_adapters.coding.editing import broken_syntax, in_style_of, replace_once
from gearshift_adapters.coding.entries import Entry, new_file_mode
from gearshift_adapters.coding.folder import Folder, is_folder, writable_entry
from gearshift_adapters.coding.readers import NO_RUN, as_tool_errors, lines_of, missing
from gearshift_adapters.coding.views import Views


@dataclass(frozen=True)
class Edit:
    """The replacement of one passage."""

    path: str
    old: str
    new: str


class Writers:
    """The writing tools of one folder."""

    def __init__(self, folder: Folder, views: Views) -> None:
        self._folder = folder
        self._views = views

    def write_file(self, path: str, text: str, run: Context[Any] = NO_RUN) -> str:
        """Create a file, or replace all of its text."""
        with self._changing(path):
            old = writable_entry(self._folder, inner := self._folder.locate(path)) or Entry(b"", new_file_mode())
            self._refuse_line_numbers(run, inner, text)
            new = Entry(in_style_of(old.data, text), old.mode)
            notes = self._views.replace(run, {inner: new})
        return _report(f"Wrote {path}.", *notes, broken_syntax(inner, old.data, new.data))

    def edit_file(self, path: str, old: str, new: str, run: Context[Any] = NO_RUN) -> str:
        """Replace the text `old`, which must occur exactly once in the file, with `new`."""
        return self.edit_files([Edit(path, old, new)], run)

    def edit_files(self, edits: Annotated[list[Edit], Field(min_length=1)], run: Context[Any] = NO_RUN) -> str:
        """Make several edits as edit_file does, in order, in one file or many. If one fails, none is made."""
        paths = ", ".join(dict.fromkeys(edit.path for edit in edits))
        before: dict[str, Entry] = {}
        after: dict[str, Entry] = {}
        with self._changing(paths):
            for number, edit in enumerate(edits, 1):
                try:
                    inner = self._folder.locate(edit.path)
                    if (entry := after.get(inner) or writable_entry(self._folder, inner)) is None:
                        raise missing(self._folder, inner)
                    before.setdefault(inner, entry)
                    after[inner] = Entry(replace_once(entry.data, edit.old, edit.new), entry.mode)
                except ToolError as error:
                    which = f"No edit was made, since edit {number}, of {edit.path}, failed. " * (len(edits) > 1)
                    raise ToolError(f"{which}{error}") from None
            self._views.edit(run, after)
        return _report(f"Edited {paths}.", *(broken_syntax(at, before[at].data, after[at].data) for at in after))

    def delete_file(self, path: str, run: Context[Any] = NO_RUN) -> str:
        """Delete a file, or a folder and all that is in it."""
        with self._changing(path):
            self._views.replace(run, dict.fromkeys(self._contents(self._itself(path))))
        return f"Deleted {path}."

    def move_file(self, path: str, to: str, run: Context[Any] = NO_RUN) -> str:
        """Move or rename a file or folder. `to` is its whole new path, where nothing may be yet."""
        with self._changing(path):
            old, new = self._itself(path), self._itself(to)
            contents = self._contents(old)
            if self._folder.source(new) is not None:
                raise ToolError(f"{to} exists already. Give the whole new path, or delete what is there first.")
            moved = {new + inner.removeprefix(old): entry for inner, entry in contents.items()}
            for inner in moved:
                writable_entry(self._folder, inner)
            self._views.edit(run, {**dict.fromkeys(contents), **moved})
        return f"Moved {path} to {to}."

    def _refuse_line_numbers(self, run: Context[Any], path: str, text: str) -> None:
        """Text that is mostly a page from `read_file` is refused once. A table may really have such a column."""
        view, lines = self._views.of(run), text.splitlines()
        given = [line.partition("\t")[2] for line in lines if re.match(r"\d+\t", line)]
        if not given or path in view.warned:
            return
        read = {line for entry in list(view.read.values()) for line in lines_of(entry)}
        if 2 * sum(line in read for line in given) >= len(lines):
            view.warned.add(path)
            raise ToolError("The text has the line numbers of read_file. Leave them out, or if they belong, repeat it.")

    def _itself(self, path: str) -> str:
        """`path` located, but for its last part: a link is deleted or moved, and not what it points at."""
        given = Path(path)
        if given.name in ("", "..") or given == self._folder.layout.root:
            raise ToolError(f"{path!r} is not the name of a file or folder inside the project.")
        return str(Path(self._folder.locate(str(given.parent)), given.name))

    def _contents(self, path: str) -> dict[str, Entry]:
        files = list(self._folder.files(path)) if is_folder(self._folder, path) else [path]
        if not (found := {each: entry for each in files if (entry := writable_entry(self._folder, each))}):
            raise missing(self._folder, path) if files else ToolError(f"{path} holds none of the project's files.")
        return found

    @contextmanager
    def _changing(self, subject: str) -> Iterator[None]:
        with as_tool_errors(subject):
            self._folder.refresh()
            with self._folder.lock:
                yield


def _report(*lines: str | None) -> str:
    return "\n".join(filter(None, lines))
