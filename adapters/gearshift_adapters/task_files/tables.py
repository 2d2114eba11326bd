"""Tasks in CSV. The header is sought among whole records, so that no line inside a cell is taken for it."""

from __future__ import annotations

import csv
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from gearshift import Limits
from gearshift_adapters.task_files.records import KNOWN, BadLine, Record, columns

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\0"
_MARKS = (*_DELIMITERS, _NO_DELIMITER)
_WORDS_IN_A_NAME = 3


@dataclass(frozen=True, slots=True)
class Header:
    """A record that names the columns that make a task."""

    index: int
    """How many lines come before it."""
    delimiter: str
    names: list[str]
    widths: list[int]
    """The number of cells in each record after it, as far as the file was looked at."""
    wanted: Collection[str]

    @property
    def known(self) -> int:
        return len(set(self.names).intersection([*KNOWN, *self.wanted]))


def find_header(head: list[str], wanted: Collection[str], *, is_table: bool) -> Header | None:
    """The first header, unless that is a title. A file whose name does not say CSV must look like a table."""
    quoted = _inside_cells(head, wanted)
    found = [each for mark in _MARKS for each in _headers(head, mark, wanted) if each.index not in quoted]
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
        names = _told_apart(columns(written, number), header.wanted, number)
        last = max(map(header.names.index, header.wanted))
        width = last + 1
        width = width if not any(names[width:]) else len(names)  # text beyond the last name is a task that was split
        unnamed = {place for place, name in enumerate(names) if not name and place > last}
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


def likely_columns(head: list[str]) -> tuple[list[str], int]:
    """The names in what most looks like a header, and its line."""
    firsts = [each for mark in _DELIMITERS for each in islice((row for row in _records(head, mark) if row[1]), 3)]
    lines, cells = max(firsts, key=lambda each: (len(each[1]), -each[0].start), default=(range(1), []))
    return cells, lines.start + 1


def _told_apart(names: list[str], wanted: Collection[str], line: int) -> list[str]:
    """A name that is used again gets a number, so that no column hides another."""
    seen: Counter[str] = Counter()
    apart = []
    for name in names:
        seen[key := name.lower()] += 1
        if seen[key] > 1 and key in wanted:
            raise BadLine(line, f"{name!r} is named twice. Rename one.")
        apart.append(f"{name}.{seen[key]}" if name and name in apart else name)
    return apart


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


def _headers(head: list[str], delimiter: str, wanted: Collection[str]) -> Iterator[Header]:
    records = [(lines, cells) for lines, cells in _records(head, delimiter) if cells]
    for at, (lines, cells) in enumerate(records):
        names = [cell.strip().lower() for cell in cells]
        if set(wanted) <= set(names) and (len(names) > 1 or delimiter == _NO_DELIMITER):
            yield Header(lines.start, delimiter, names, [len(later) for _, later in records[at + 1 :]], wanted)


def _inside_cells(head: list[str], wanted: Collection[str]) -> set[int]:
    """The lines that go on with a quoted cell, by the delimiter of the first header."""
    firsts = [each for mark in _MARKS for each in islice(_headers(head, mark, wanted), 1)]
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
