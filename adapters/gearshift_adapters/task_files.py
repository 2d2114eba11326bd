"""Files of tasks: JSON Lines, CSV, or one task a line."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

from gearshift import ConfigError, Limits

_CHARACTERS = Limits().task
_HEAD_LINES = 50
_KNOWN = ("task", "id", "expected", "answer")
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\0"
_OBJECT = re.compile(r'\{\s*"')

_Record = tuple[int, dict[str, Any]]


@dataclass(frozen=True, slots=True)
class Row:
    """One task of a file."""

    id: str
    """As the file gives it; else the task's place among the tasks, from 1."""
    task: str
    expected: Any = None
    """From the column `expected` or `answer`."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """The other columns."""
    line: int | None = field(default=None, compare=False)


class _BadLine(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


def read_tasks(path: str | PathLike[str]) -> Iterator[Row]:
    """The file's tasks, read as they are asked for. Only their ids are kept, to refuse a repeated one.

    Raises:
        ConfigError: The file cannot be read, has no tasks, or has a bad line, which the message names.
    """
    path, row = Path(path), None
    try:
        with path.open("rb") as binary:
            encoding = json.detect_encoding(binary.peek(4)[:4])
            with io.TextIOWrapper(binary, encoding, errors="surrogateescape") as text:
                for row in _rows(_records(_lines(text), path.suffix.lower())):
                    yield row
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not whole {error.encoding} text: {error.reason}. Save it as UTF-8.") from None
    except _BadLine as error:
        raise ConfigError(f"{path}, {error}") from None
    if row is None:
        raise ConfigError(f"{path} has no tasks.")


def count_tasks(path: str | PathLike[str]) -> int:
    """Read the whole file without holding it, so that a bad line is found before anything is spent."""
    return sum(1 for _ in read_tasks(path))


def _lines(text: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(_CHARACTERS + 1), ""), 1):
        if len(line) > _CHARACTERS:
            raise _BadLine(number, f"it is over {_CHARACTERS:,} characters. Shorten it.")
        if "\0" in line:
            raise _BadLine(number, "this is not a text file. Save it as CSV UTF-8 or JSON Lines.")
        try:
            line.encode()
        except UnicodeEncodeError:
            raise _BadLine(number, "it is not UTF-8. Save the file as UTF-8 (in Excel, 'CSV UTF-8').") from None
        yield line.removeprefix("\ufeff")  # files joined end to end keep their marks


def _records(lines: Iterator[str], suffix: str) -> Iterator[_Record]:
    """The suffix decides the format where it names one, and otherwise the first lines do."""
    head = list(islice(lines, _HEAD_LINES))
    first = next((line.strip() for line in head if line.strip()), "")
    lines = chain(head, lines)
    is_table = suffix in (".csv", ".tsv")
    if suffix in (".jsonl", ".ndjson", ".json") or (not is_table and _OBJECT.match(first)):
        return _json_records(lines)
    known, at, delimiter = _find_header(head)
    if known > 1 or (known and (is_table or first.lower() == "task")):
        return _table_records(islice(lines, at, None), at, delimiter)
    if is_table and first:
        raise _BadLine(1, f"no header with a 'task' column is in the first {_HEAD_LINES} lines. Add or rename one.")
    return ((number, {"task": line}) for number, line in enumerate(lines, 1) if line.strip())


def _json_records(lines: Iterable[str]) -> Iterator[_Record]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = f"{error.msg}, column {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else "too large"
            raise _BadLine(number, f"it is not JSON ({cause}). Put one whole object on each line.") from None
        if not isinstance(value, dict | str):
            raise _BadLine(number, 'it is not an object. Put one such as {"task": "..."} on each line.')
        record = {"task": value} if isinstance(value, str) else value
        yield number, dict(zip(_columns(record, number), record.values(), strict=True))


def _find_header(head: list[str]) -> tuple[int, int, str]:
    """The first line that names `task` and the most of our other columns: how many, its index, and its delimiter."""
    best = 0, 0, _NO_DELIMITER
    for index, line in enumerate(head):
        for delimiter in (*(each for each in _DELIMITERS if each in line), _NO_DELIMITER):
            with suppress(csv.Error):
                names = {cell.strip().lower() for cell in next(_reader([line], delimiter), [])}
                if "task" in names and (known := len(names.intersection(_KNOWN))) > best[0]:
                    best = known, index, delimiter
    return best


def _reader(lines: Iterable[str], delimiter: str) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), _CHARACTERS))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def _table_records(lines: Iterable[str], skipped: int, delimiter: str) -> Iterator[_Record]:
    reader = _reader(lines, delimiter)
    header = [cell.strip() for cell in next(reader)]
    columns = _columns(header, skipped + 1)
    number = skipped + 2
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if any(cells[len(columns) :]):
                raise _BadLine(number, f"it has more cells than the header. Quote text that holds {delimiter!r}.")
            if any(cells) and cells != header:
                cells += [""] * (len(columns) - len(cells))
                yield number, {name: cell for name, cell in zip(columns, cells, strict=False) if name}
            number = skipped + reader.line_num + 1
    except csv.Error as error:
        raise _BadLine(number, f"a quote is unclosed or stray ({error}). Double the quotes inside a cell.") from None


def _columns(names: Iterable[str], line: int) -> list[str]:
    """Ours in lower case, with `answer` standing for `expected` where that is absent; the rest as they are."""
    columns = [name.strip().lower() if name.strip().lower() in _KNOWN else name for name in names]
    for name in _KNOWN:
        if columns.count(name) > 1:
            raise _BadLine(line, f"{name!r} is named twice. Rename one.")
    return columns if "expected" in columns else ["expected" if name == "answer" else name for name in columns]


def _rows(records: Iterable[_Record]) -> Iterator[Row]:
    seen: dict[str, int] = {}
    for place, (line, record) in enumerate(records, 1):
        task, given, expected = record.pop("task", None), record.pop("id", None), record.pop("expected", None)
        if not isinstance(task, str) or not task.strip():
            raise _BadLine(line, "there is no text under 'task'. Fill it in, or remove the line.")
        if isinstance(given, bool | list | dict):
            raise _BadLine(line, "the id is neither text nor a number. Change it.")
        name = "" if given is None else str(given).strip()
        if place > 1 and bool(name) != bool(seen):
            raise _BadLine(line, "some tasks have an id and some have none. Give every task one, or none.")
        if name in seen:
            raise _BadLine(line, f"the id {name[:80]!r} is also on line {seen[name]}. Give each task its own.")
        if name:
            seen[name] = line
        if isinstance(expected, str):
            expected = expected.strip() or None
        yield Row(name or str(place), task.strip(), expected, record, line)
