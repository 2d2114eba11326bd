"""Edits of a file's text, which leave every other byte as it was."""

from __future__ import annotations

import ast
import difflib
import re
import warnings
from bisect import bisect_left
from codecs import BOM_UTF8
from collections import Counter

from gearshift import ToolError
from gearshift_adapters.coding.patch import shared_ends

_MOST_COUNTED, _MOST_LISTED = 1_000, 10
_MOST_COMPARED, _MOST_HINTS, _LONGEST_HINT = 5_000, 20, 200
_PARSED = "<edited file>"
warnings.filterwarnings("ignore", module=_PARSED)  # the project's bad escapes are not ours to print


def replace_once(data: bytes, old: str, new: str) -> bytes:
    """`data` with its one `old` replaced. CRLF matches LF, and new lines end as the first changed line does."""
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
    """The passage most like `wanted`, which can save the model a read."""
    lines, sought = (each.decode(errors="replace").split("\n") for each in (text, wanted.strip(b"\n")))
    places: dict[str, list[int]] = {}
    for number, line in enumerate(lines[:_MOST_COMPARED]):
        places.setdefault(line.strip()[:_LONGEST_HINT], []).append(number)
    votes: Counter[int] = Counter()
    for offset, line in enumerate(each.strip()[:_LONGEST_HINT] for each in sought[:_MOST_HINTS]):
        near = [line] if line in places else difflib.get_close_matches(line, places, 1, cutoff=0.4)
        for start in (number - offset for each in near if each for number in places[each]):
            votes[max(0, start)] += len(line)
    if not votes:
        return ""
    start = votes.most_common(1)[0][0]
    passage = [line[:_LONGEST_HINT] for line in lines[start : start + min(len(sought), _MOST_HINTS)]]
    return "\n".join([f" The nearest text is at line {start + 1}:", *passage])


def in_style_of(old: bytes, text: str) -> bytes:
    """`text` as the new content of a file, with the old one's byte order mark, and its CRLF if it had no other."""
    data = text.encode()
    if b"\r" not in data and 0 < old.count(b"\n") == old.count(b"\r\n"):
        data = data.replace(b"\n", b"\r\n")
    return BOM_UTF8 + data.removeprefix(BOM_UTF8) if old.startswith(BOM_UTF8) else data


def broken_syntax(path: str, old: bytes, new: bytes) -> str | None:
    """What is wrong, if this is a Python file that could be parsed and no longer can."""
    if path.endswith((".py", ".pyi")) and (error := _syntax_error(new)) and not _syntax_error(old):
        return f"Warning: {path} now has a syntax error: {error}"
    return None


def _syntax_error(source: bytes) -> str | None:
    try:
        ast.parse(source, _PARSED)
    except SyntaxError as error:
        return f"{error.msg}, at line {error.lineno}: {(error.text or '').strip()[:_LONGEST_HINT]}"
    except (ValueError, RecursionError, MemoryError) as error:
        return str(error)
    return None


def _line_ending(data: bytes, position: int) -> bytes:
    at = data.find(b"\n", position)
    at = data.rfind(b"\n") if at < 0 else at
    return b"\r\n" if at > 0 and data[at - 1 : at] == b"\r" else b"\n"
