"""Tasks in JSON: a value to a line, or a document of arrays and objects laid out in any way."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from gearshift_adapters.task_files.records import BadLine, Record, columns

_SPACE = re.compile(r"\s*")


class _Object(dict[str, Any]):
    """A JSON object that remembers a repeated key, whose first value a plain one would lose."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.written = [name for name, _ in pairs]


_DECODER = json.JSONDecoder(object_pairs_hook=_Object)


def line_records(lines: Iterable[str]) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            value, end = _decode(line, _skip(line, 0), number)
            if line[end:].strip():
                raise BadLine(number, f"it is not JSON (Extra data, column {end + 1}). Put one object on each line.")
            yield from _records(value, number)


def document_records(text: str) -> Iterator[Record]:
    """The items of an array are read singly, so that each has its line."""
    position, counted, line = _skip(text, 0), 0, 1
    in_array = False
    while position < len(text):
        line, counted = line + text.count("\n", counted, position), position
        if text[position] == ("]" if in_array else "["):
            in_array, position = not in_array, _skip(text, position + 1)
            continue
        value, end = _decode(text, position, line)
        yield from _records(value, line)
        position = _skip(text, end)
        if in_array and text.startswith(",", position):
            position = _skip(text, position + 1)
        elif in_array and not text.startswith("]", position):
            break
    if in_array:
        raise BadLine(line, "it is not JSON (no ',' or ']' follows). Check that the file is whole.")


def _skip(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _decode(text: str, position: int, line: int) -> tuple[Any, int]:
    try:
        return _DECODER.raw_decode(text, position)
    except json.JSONDecodeError as error:
        line += text.rstrip().count("\n", position, error.pos)
        raise BadLine(line, f"it is not JSON ({error.msg}, column {error.colno}). Check that it is whole.") from None
    except (ValueError, RecursionError):
        raise BadLine(line, "it is not JSON (too large). Shorten it.") from None


def _records(value: Any, line: int) -> Iterator[Record]:
    is_wrapper = isinstance(value, _Object) and value.written == ["tasks"] and isinstance(value["tasks"], list)
    for each in value["tasks"] if is_wrapper else [value]:
        if isinstance(each, str):
            yield line, {"task": each}
        elif isinstance(each, _Object):
            columns(each.written, line)
            yield line, dict(zip(columns(each, line), each.values(), strict=True))
        else:
            raise BadLine(line, 'it is not an object. Write each task as one, such as {"task": "..."}.')
