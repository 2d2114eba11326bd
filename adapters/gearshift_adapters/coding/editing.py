"""Replaces one passage of a file, and leaves every other byte as it was."""

from __future__ import annotations

import re
from bisect import bisect_left

from gearshift import ToolError
from gearshift_adapters.coding.patch import shared_ends

_MOST_COUNTED, _MOST_LISTED = 1_000, 10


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
        raise ToolError("old is not in the file. Copy it exactly from read_file, with its indentation.")
    if len(starts) > 1:
        lines = ", ".join(str(text.count(b"\n", 0, at) + 1) for at in starts[:_MOST_LISTED])
        count = f"{len(starts)}{' or more' * (len(starts) == _MOST_COUNTED)}"
        more = ", ..." * (len(starts) > _MOST_LISTED)
        raise ToolError(f"old occurs {count} times, at lines {lines}{more}. Add the lines around the one you mean.")
    return starts[0]


def _line_ending(data: bytes, position: int) -> bytes:
    at = data.find(b"\n", position)
    at = data.rfind(b"\n") if at < 0 else at
    return b"\r\n" if at > 0 and data[at - 1 : at] == b"\r" else b"\n"
