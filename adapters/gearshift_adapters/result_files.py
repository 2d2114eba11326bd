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
from pathlib import Path
from typing import Any, TextIO

from gearshift import ConfigError, Limits, StorageError
from gearshift_adapters.text_files import open_text

Record = dict[str, Any]
COLUMNS = ("id", "task", "status", "output", "reason", "usd", "seconds", "round", "next", "fingerprint")
_FINGERPRINT = re.compile(r"v1-[0-9a-f]{16}")
_NEWER = re.compile(r"v(?!1-)\d+-")
_RISKY = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|['\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def fingerprint(task: str) -> str:
    """Tells whether a task has changed. Its prefix is the version of the rows' format."""
    return f"v1-{hashlib.sha256(task.encode(errors='backslashreplace')).hexdigest()[:16]}"


class ResultFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._is_csv = path.suffix.lower() == ".csv"

    def tidy(self) -> dict[str, Record]:
        """Create the file, or leave one whole row for each id, the latest. Returns those rows without their text."""
        latest = {
            record["id"]: {"row": row} | {key: record[key] for key in ("status", "round", "next", "fingerprint")}
            for row, record in enumerate(self._read())
        }
        target = self.path.resolve()
        partial = target.with_name(f".{target.name}.partial")
        with self._writing():
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("wb") as file:
                    if self._is_csv:  # the mark tells spreadsheets that it is UTF-8
                        file.write(f"\ufeff{','.join(COLUMNS)}\r\n".encode())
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
        with self._writing(), self.path.open("ab") as file:
            file.write(self._encode(record))

    def _encode(self, record: Record) -> bytes:
        if not self._is_csv:
            return f"{json.dumps(record)}\n".encode()
        line = io.StringIO()
        csv.writer(line, quoting=csv.QUOTE_ALL).writerow(_as_cell(record[name]) for name in COLUMNS)
        return line.getvalue().encode(errors="backslashreplace")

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
        header = text.readline().strip().replace('"', "")
        delimiter = header[2:3] or ","  # a spreadsheet may have saved it again with another
        if header and header.split(delimiter) != list(COLUMNS):
            raise self._foreign(1, f", whose columns are exactly {','.join(COLUMNS)}")
        csv.field_size_limit(max(csv.field_size_limit(), Limits().task + 1))
        reader = csv.reader(text, delimiter=delimiter)
        for cells in (row for row in reader if "".join(row).strip()):
            if any(re.search("[\udc80-\udcff]", cell) for cell in cells) and len(cells) == len(COLUMNS):
                raise UnicodeError("it is not UTF-8")
            whole = len(cells) == len(COLUMNS) and len(cells[-1]) >= len(fingerprint(""))
            yield reader.line_num + 1, dict(zip(COLUMNS, map(_from_cell, cells), strict=True)) if whole else None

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


def _as_cell(value: object) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe in front, as does an apostrophe."""
    text = "" if value is None else str(value).replace("\0", "\\0")
    return f"'{text}" if _RISKY.match(text) and not _NUMBER.fullmatch(text) else text


def _from_cell(cell: str) -> str:
    return cell.removeprefix("'")
