"""A batch's results, as JSON Lines or CSV. Rows are appended as tasks finish, so a killed batch loses none."""

from __future__ import annotations

import csv
import hashlib
import io
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, Literal, TextIO

from gearshift import ConfigError, Limits, StorageError
from gearshift.internal import JobReport, TaskSummary, add_task, as_text
from gearshift_adapters.text_files import open_text

Record = dict[str, Any]
COLUMNS = ("id", "task", "status", "output", "reason", "usd", "seconds", "round", "next", "fingerprint")
"""Those that every file of results has. The last shows that a row is whole."""
OWN_COLUMNS = (*COLUMNS[:7], "inference", "tools", "round", "next", "inputs", "fingerprint")
_USERS_COLUMNS_AT = OWN_COLUMNS.index("reason")
_DECIDING = ("status", "round", "next", "inputs", "fingerprint")
_FINGERPRINT = re.compile(r"v1-[0-9a-f]{16}")
_NEWER = re.compile(r"v(?!1-)\d+-")
_RISKY = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|['\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?(e[+-]\d+)?")


def fingerprint(task: str) -> str:
    """Tells whether a task has changed. Its prefix is the version of the rows' format."""
    return f"v1-{hashlib.sha256(task.encode(errors='backslashreplace')).hexdigest()[:16]}"


class ResultFile:
    """A file of results. A row may have any columns besides ours, and a table grows to hold them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._is_csv = path.suffix.lower() == ".csv"
        self._users_columns: dict[str, None] = {}

    def holds_results(self) -> bool:
        try:
            return self.path.is_file() and next(self._read(), None) is not None
        except ConfigError:
            return False

    def report(self) -> JobReport:
        """The sum of the latest row of each task."""
        latest = {record["id"]: row for row, record in enumerate(self._read())}
        report = JobReport()
        for row, record in enumerate(self._read()):
            if latest[record["id"]] == row:
                times = (_number(record.get(name)) or 0.0 for name in ("seconds", "inference", "tools"))
                reason, usd = str(record["reason"] or ""), _number(record["usd"])
                add_task(report, TaskSummary(record["id"], str(record["status"]), reason, usd, *times))
        return report

    def tidy(self) -> dict[str, Record]:
        """Create the file, or leave one whole row for each id, the latest. Returns those rows without their text."""
        latest = {
            record["id"]: {"row": row} | {key: record.get(key) for key in _DECIDING}
            for row, record in enumerate(self._read())
        }
        target = self.path.resolve()
        partial = target.with_name(f".{target.name}.partial")
        with self._writing():
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("wb") as file:
                    if self._is_csv:  # the mark tells spreadsheets that it is UTF-8
                        file.write("\ufeff".encode() + _csv_line(self._header(), csv.QUOTE_MINIMAL))
                    rows = enumerate(self._read())
                    file.writelines(self._encode(record) for row, record in rows if latest[record["id"]]["row"] == row)
                    file.flush()
                    os.fsync(file.fileno())
                if target.exists():
                    shutil.copymode(target, partial)
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
        return latest

    def append(self, record: Record) -> None:
        if self._is_csv and self._note_columns(record):
            self.tidy()
        with self._writing(), self.path.open("ab") as file:
            file.write(self._encode(record))

    def _encode(self, record: Record) -> bytes:
        if not self._is_csv:
            return f"{json.dumps(record)}\n".encode()
        return _csv_line(map(record.get, self._header()), csv.QUOTE_ALL)

    def _header(self) -> list[str]:
        return [*OWN_COLUMNS[:_USERS_COLUMNS_AT], *self._users_columns, *OWN_COLUMNS[_USERS_COLUMNS_AT:]]

    def _note_columns(self, names: Iterable[str]) -> bool:
        """Returns whether any is new."""
        new = [name for name in names if name not in OWN_COLUMNS and name not in self._users_columns]
        self._users_columns.update(dict.fromkeys(new))
        return bool(new)

    def _read(self) -> Iterator[Record]:
        """A last row that breaks off is passed over. Any other fault is refused, so that nothing is overwritten."""
        if not self.path.exists():
            return
        try:
            with open_text(self.path, errors="surrogateescape", newline="") as text:
                yield from self._whole(self._csv_rows(text) if self._is_csv else _json_rows(text))
        except (OSError, UnicodeError, csv.Error) as error:
            raise ConfigError(f"Cannot read the results in {self.path}: {error}. Give another --out.") from error

    def _whole(self, rows: Iterable[tuple[int, Record | None]]) -> Iterator[Record]:
        broken = None
        for line, record in rows:
            if record and _NEWER.match(str(record.get("fingerprint"))):
                raise ConfigError(f"{self.path} holds results in a newer format. Upgrade gearshift.")
            if broken or (record is not None and not _is_result(record)):
                raise self._foreign(broken or line)
            if record is None:
                broken = line
            else:
                yield record | {"id": str(record["id"]), "round": int(record["round"])}

    def _csv_rows(self, text: TextIO) -> Iterator[tuple[int, Record | None]]:
        first = text.readline()
        delimiter = first.strip().replace('"', "")[2:3] or ","  # a spreadsheet may have saved it again with another
        csv.field_size_limit(max(csv.field_size_limit(), Limits().task + 1))
        reader = csv.reader(chain([first], text), delimiter=delimiter)
        header = list(map(_from_cell, next(reader, [])))
        if first.strip() and not (set(COLUMNS) <= set(header) and header[-1] == COLUMNS[-1]):
            raise self._foreign(1, f", whose columns are exactly {','.join(COLUMNS)}, with any others before the last")
        if len(set(header)) < len(header):
            raise self._foreign(1, ", since it names a column twice")
        self._note_columns(header)
        for cells in (row for row in reader if "".join(row).strip()):
            if any(re.search("[\udc80-\udcff]", cell) for cell in cells) and len(cells) == len(header):
                raise UnicodeError("it is not UTF-8")
            whole = len(cells) == len(header) and len(cells[-1]) >= len(fingerprint(""))
            yield reader.line_num, dict(zip(header, map(_from_cell, cells), strict=True)) if whole else None

    def _foreign(self, line: int, detail: str = "") -> ConfigError:
        return ConfigError(
            f"{self.path}, line {line}: this is not a batch's result{detail}. Mend it, or give another --out."
        )

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(f"Cannot write {self.path}: {error.strerror}. Its earlier rows are kept.") from error


def _json_rows(text: TextIO) -> Iterator[tuple[int, Record | None]]:
    for number, line in enumerate(text, 1):
        try:
            if line.strip():
                yield number, dict(json.loads(line))
        except (ValueError, TypeError, RecursionError):
            torn = not line.endswith("\n") and '{"id": '.startswith(line[:7])
            yield number, None if torn else {}


def _is_result(record: Record) -> bool:
    marked = _FINGERPRINT.fullmatch(str(record.get("fingerprint")))
    return bool(marked and record.keys() >= set(COLUMNS) and str(record["round"]).isdecimal())


def _number(value: object) -> float | None:
    try:
        return float(str(value).replace(",", "."))
    except ValueError:
        return None


def _csv_line(values: Iterable[object], quoting: Literal[0, 1]) -> bytes:
    line = io.StringIO()
    csv.writer(line, quoting=quoting).writerow(map(_as_cell, values))
    return line.getvalue().encode(errors="backslashreplace")


def _as_cell(value: object) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe in front, as does an apostrophe."""
    text = "" if value is None else as_text(value).replace("\0", "\\0")
    return f"'{text}" if _RISKY.match(text) and not _NUMBER.fullmatch(text) else text


def _from_cell(cell: str) -> str:
    return cell.removeprefix("'")
