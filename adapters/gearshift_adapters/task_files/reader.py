"""The reader of task files, for `batch` and `eval`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

from gearshift import ConfigError, Limits
from gearshift_adapters.task_files.json_tasks import document_records, line_records
from gearshift_adapters.task_files.records import BadLine, Record
from gearshift_adapters.task_files.tables import find_header, likely_columns, table_records
from gearshift_adapters.task_files.template import Template
from gearshift_adapters.text_files import open_text

_CHARACTERS = Limits().task
_HEAD_LINES = 50
_OBJECT = re.compile(r'\{\s*"')
_DOCUMENT = re.compile(r'\[\s*\{\s*"|[\[{]\s*\n\s*"')


@dataclass(frozen=True, slots=True)
class Row:
    """One task of a file."""

    id: str
    """As the file gives it; else the task's place among the tasks, from 1."""
    task: str
    expected: Any = None
    """From the column `expected` or `answer`."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """The columns other than those three."""
    line: int | None = field(default=None, compare=False)
    """Where in the file it begins."""
    columns: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """`extra` and the expected answer too, under the file's own names."""


def read_tasks(
    path: str | PathLike[str], note: Callable[[str], None] = lambda note: None, *, template: str | None = None
) -> Iterator[Row]:
    """The file's tasks, read as they are asked for. Only their ids are kept, to refuse a repeated one.

    `note` is told of any text that is passed over, such as a title. A `template`, such as "Classify {subject}",
    makes each task from a row's columns, in place of the one named `task`.

    Raises:
        ConfigError: The file cannot be read, has no tasks, or has a bad line, which the message names.
    """
    path, row, form = Path(path), None, None if template is None else Template(template)
    try:
        with open_text(path, errors="surrogateescape") as text:
            records = _records(_lines(text), path.suffix.lower(), form, lambda said: note(f"In {path}, {said}"))
            for row in _rows(records, form):
                yield row
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not whole {error.encoding} text: {error.reason}. Save it as UTF-8.") from None
    except BadLine as error:
        raise ConfigError(f"{path}, {error}") from None
    if row is None:
        raise ConfigError(f"{path} has no tasks.")


def count_tasks(
    path: str | PathLike[str], note: Callable[[str], None] = lambda note: None, *, template: str | None = None
) -> int:
    """Read the whole file without holding it, so that a bad line is found before anything is spent."""
    return sum(1 for _ in read_tasks(path, note, template=template))


def _lines(text: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(_CHARACTERS + 1), ""), 1):
        if len(line) > _CHARACTERS:
            raise BadLine(number, f"it is over {_CHARACTERS:,} characters. Shorten it.")
        if "\0" in line:
            raise BadLine(number, "this is not a text file. Save it as CSV UTF-8 or JSON Lines.")
        try:
            line.encode()
        except UnicodeEncodeError:
            raise BadLine(number, "it is not UTF-8. Save the file as UTF-8 (in Excel, 'CSV UTF-8').") from None
        yield line.removeprefix("\ufeff")  # files joined end to end keep their marks


def _records(
    lines: Iterator[str], suffix: str, template: Template | None, note: Callable[[str], None]
) -> Iterator[Record]:
    """The suffix decides the format where it names one, and otherwise the first lines do."""
    head = list(islice(lines, _HEAD_LINES))
    start, lines = "".join(head).lstrip(), chain(head, lines)
    is_table, is_json = suffix in (".csv", ".tsv"), suffix in (".jsonl", ".ndjson", ".json")
    if suffix == ".json" or (is_json and start.startswith("[")) or (not is_table and _DOCUMENT.match(start)):
        return document_records("".join(lines))
    if is_json or (not is_table and _OBJECT.match(start)):
        return line_records(lines)
    if header := find_header(head, template.names if template else ["task"], is_table=is_table or bool(template)):
        return table_records(lines, header, note)
    if template and start:
        template.require_columns(*likely_columns(head))
    if is_table and start:
        raise BadLine(
            1,
            f"no header with a 'task' column is in the first {_HEAD_LINES} lines. "
            "Add or rename one, or give --column or --template.",
        )
    return ((number, {"task": line}) for number, line in enumerate(lines, 1) if line.strip())


def _rows(records: Iterable[Record], template: Template | None) -> Iterator[Row]:
    seen: dict[str, int] = {}
    for place, (line, record) in enumerate(records, 1):
        task = template.fill(record, line) if template else record.pop("task", None)
        given, extra = record.pop("id", None), dict(record)
        expected = record.get("expected", record.get("answer"))
        extra.pop("expected" if "expected" in extra else "answer", None)
        if not isinstance(task, str) or not task.strip():
            raise BadLine(line, "there is no text under 'task'. Fill it in, remove the line, or give --template.")
        if isinstance(given, bool | list | dict):
            raise BadLine(line, "the id is neither text nor a number. Change it.")
        name = "" if given is None else str(given).strip()
        if place > 1 and bool(name) != bool(seen):
            raise BadLine(line, "some tasks have an id and some have none. Give every task one, or none.")
        if name in seen:
            raise BadLine(line, f"the id {name[:80]!r} is also on line {seen[name]}. Give each task its own.")
        if name:
            seen[name] = line
        if isinstance(expected, str):
            expected = expected.strip() or None
        yield Row(name or str(place), task.strip(), expected, extra, line, record)
