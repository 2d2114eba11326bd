"""The replacement of one passage of a file, which leaves every other byte as it was."""

from __future__ import annotations

import difflib
import re
from bisect import bisect_left

from gearshift import ToolError
from gearshift_adapters.coding.patch import shared_ends

_MOST_COUNTED, _MOST_LISTED = 1_000, 10
_MOST_COMPARED, _MOST_HINTS, _LONGEST_HINT = 5_000, 3, 200


def replace_once(data: bytes, old: str, new: str) -> bytes:
    """CRLF and LF match each other, and new lines end as the line where the change starts does."""
    if not old:
        raise ToolError("old is empty. Give the text to replace, or use write_file for a whole file.")
    if not new.isascii() and data.decode(errors="ignore").encode() != data:
        raise ToolError("The file is not UTF-8, so only ASCII text can be put into it.")
    plain, wanted, fresh = (each.replace(b"\r\n", b"\n") for each in (data, old.encode(), new.encode()))
    found = _only_match(plain, wanted)
    if wanted == fresh:
        raise ToolError("old and new are the same, so nothing would change.")
    head, tail = shared_ends(wanted, fresh)
    dropped = [match.start() - count for count, match in enumerate(re.finditer(b"\r\n", data))]
    start, stop = (at + bisect_left(dropped, at) for at in (found + head, found + len(wanted) - tail))
    return data[:start] + fresh[head : len(fresh) - tail].replace(b"\n", _line_ending(data, start)) + data[stop:]


def _only_match(text: bytes, wanted: bytes) -> int:
    starts: list[int] = []
    while len(starts) < _MOST_COUNTED and (at := text.find(wanted, starts[-1] + 1 if starts else 0)) >= 0:
        starts.append(at)
    if not starts:
        raise ToolError(f"old is not in the file. Copy it exactly, with its indentation.{_hint(text, wanted)}")
    if len(starts) > 1:
        lines = ", ".join(str(text.count(b"\n", 0, at) + 1) for at in starts[:_MOST_LISTED])
        count = f"{len(starts)}{' or more' * (len(starts) == _MOST_COUNTED)}"
        more = ", ..." * (len(starts) > _MOST_LISTED)
        raise ToolError(f"old occurs {count} times, at lines {lines}{more}. Add the lines around the one you mean.")
    return starts[0]


def _hint(text: bytes, wanted: bytes) -> str:
    """The lines most like the first of `wanted` that the file lacks, which can save the model a read."""

    def lines(data: bytes) -> list[str]:
        first = data.split(b"\n", _MOST_COMPARED)[:_MOST_COMPARED]
        return [line[:_LONGEST_HINT].decode(errors="replace") for line in first if line.strip()]

    present = set(lines(text))
    absent = next((line for line in lines(wanted) if line not in present), "")
    near = difflib.get_close_matches(absent, present, _MOST_HINTS, cutoff=0.3)
    return "\n".join([" The nearest lines are:", *near]) if near else ""


def _line_ending(data: bytes, position: int) -> bytes:
    at = data.find(b"\n", position)
    at = data.rfind(b"\n") if at < 0 else at
    return b"\r\n" if at > 0 and data[at - 1 : at] == b"\r" else b"\n"
