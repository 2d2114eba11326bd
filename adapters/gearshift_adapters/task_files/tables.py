"""Tasks in CSV. The header is sought among whole records, so that no line inside a cell is taken for it."""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from gearshift import Limits
from gearshift_adapters.task_files.records import KNOWN, BadLine, Record, columns

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\0"
_WORDS_IN_A_NAME = 3


@dataclass(frozen=True, slots=True)
class Header:
    """A record that names a `task` column."""

    index: int
    """How many lines come before it."""
    delimiter: str
    names: list[str]
    widths: list[int]
    """The number of cells in each record after it, as far as the file was looked at."""

    @property
    def known(self) -> int:
        return len(set(self.names).intersection(KNOWN))


def find_header(head: list[str], *, is_table: bool) -> Header | None:
    """The first header, unless that is a title. A file whose name does not say CSV must look like a table."""
    quoted = _inside_cells(head)
    found = [
        each for mark in (*_DELIMITERS, _NO_DELIMITER) for each in _headers(head, mark) if each.index not in quoted
    ]
    found = [each for each in found if is_table or _is_plainly_a_header(each, head)]
    if not found:
        return None
    first = min(found, key=lambda each: (each.index, -each.known, -len(each.names)))
    fullest = max(found, key=lambda each: (each.known, -each.index))
    if fullest.known == first.known:
        return first
    is_alone = sum(map(bool, first.names)) == 1
    if is_alone and (len(first.names) > 1 or fullest.index == first.index + 1 or not head[fullest.index - 1].strip()):
        return fullest
    raise BadLine(fullest.index + 1, f"this and line {first.index + 1} both look like the header. Quote or remove one.")


def table_records(lines: Iterator[str], header: Header, note: Callable[[str], None]) -> Iterator[Record]:
    skipped, delimiter = header.index, header.delimiter
    if titles := [number for number, line in enumerate(islice(lines, skipped), 1) if line.strip(f"{delimiter} \n")]:
        note(f"the header is on line {skipped + 1}, so {len(titles)} line(s) of text above it are not tasks.")
    reader = _reader(lines, delimiter)
    number = skipped + 1
    try:
        written = [cell.strip() for cell in next(reader)]
        names = columns(written, number)
        width = names.index("task") + 1
        width = width if not any(names[width:]) else len(names)  # text beyond the last name is a task that was split
        unnamed = {place for place, name in enumerate(names) if not name and place > names.index("task")}
        number = skipped + reader.line_num + 1
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if any(cells[width:]):
                raise BadLine(number, f"it has more cells than the header. Quote text that holds {delimiter!r}.")
            if cells == written:
                note(f"line {number} repeats the header, so it is not a task.")
            elif any(cells):
                cells += [""] * (len(names) - len(cells))
                if filled := sorted(place for place in unnamed if cells[place]):
                    unnamed.clear()
                    note(f"column {filled[0] + 1} has no name, so its text (first on line {number}) is left out.")
                yield number, {name: cell for name, cell in zip(names, cells, strict=False) if name}
            number = skipped + reader.line_num + 1
    except csv.Error as error:
        raise BadLine(number, f"a quote is unclosed or stray ({error}). Double the quotes inside a cell.") from None


def _reader(lines: Iterable[str], delimiter: str, *, strict: bool = True) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), Limits().task))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _records(head: list[str], delimiter: str) -> Iterator[tuple[range, list[str]]]:
    """Each record with the indexes of its lines."""
    reader, start = _reader(head, delimiter, strict=False), 0
    try:
        for cells in reader:
            yield range(start, reader.line_num), cells
            start = reader.line_num
    except csv.Error:  # a cell over the limit, which reading the table will report
        return


def _headers(head: list[str], delimiter: str) -> Iterator[Header]:
    records = [(lines, cells) for lines, cells in _records(head, delimiter) if cells]
    for at, (lines, cells) in enumerate(records):
        names = [cell.strip().lower() for cell in cells]
        if "task" in names and (len(names) > 1 or delimiter == _NO_DELIMITER):
            yield Header(lines.start, delimiter, names, [len(later) for _, later in records[at + 1 :]])


def _inside_cells(head: list[str]) -> set[int]:
    """The lines that go on with a quoted cell, by the delimiter of the first header."""
    firsts = [each for mark in (*_DELIMITERS, _NO_DELIMITER) for each in islice(_headers(head, mark), 1)]
    first = min(firsts, key=lambda each: (each.index, -each.known), default=None)
    return {index for lines, _ in _records(head, first.delimiter) for index in lines[1:]} if first else set()


def _is_plainly_a_header(header: Header, head: list[str]) -> bool:
    is_first = not "".join(head[: header.index]).strip()
    if header.known == 1:
        return is_first and header.names == ["task"]
    if is_first and all(len(name.split()) <= 1 for name in header.names):
        return True
    are_names = all(len(name.split()) <= _WORDS_IN_A_NAME and ":" not in name for name in header.names)
    return are_names and bool(header.widths) and min(header.widths) > 1
