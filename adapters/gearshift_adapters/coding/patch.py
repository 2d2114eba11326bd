"""Changes in the format that `git apply` takes, and the merging of changes to one file."""

from __future__ import annotations

import base64
import hashlib
import io
import os
import re
import string
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import NamedTuple

from gearshift_adapters.coding.entries import Entry

_CONTEXT = 3
_MOST_COMPARED_LINES = 50_000
_BINARY_LINE_LENGTHS = string.ascii_uppercase + string.ascii_lowercase


@dataclass(frozen=True, slots=True)
class Change:
    """One path's change since the snapshot. Its patch is made at once, so that a deadline never waits for one."""

    before: Entry | None
    after: Entry | None
    patch: str

    @classmethod
    def of(cls, path: str, before: Entry | None, after: Entry | None) -> Change:
        if before and after and before.is_link != after.is_link:
            return cls(before, after, _section(path, before, None) + _section(path, None, after))
        return cls(before, after, _section(path, before, after))


Changes = Mapping[str, Change]


class Conflict(Exception):
    """Two changes to one file cannot both be had."""


class Patch(str):
    """The text of a patch, with the `changes` that it was made from."""

    changes: Changes

    @classmethod
    def of(cls, changes: Changes) -> Patch:
        patch = cls("".join(change.patch for _, change in sorted(changes.items())))
        patch.changes = {path: change for path, change in changes.items() if change.patch}
        return patch


class _LineEdit(NamedTuple):
    """Lines `start` to `stop` of the old text become `lines`."""

    start: int
    stop: int
    lines: tuple[bytes, ...]


def _merge(base: Entry | None, ours: Entry | None, theirs: Entry | None) -> Entry | None:
    """Both sets of edits to `base`, or None when they touch the same or neighbouring lines, or are not to text."""
    if not (base and ours and theirs) or any(each.is_link or b"\0" in each.data for each in (base, ours, theirs)):
        return None
    old, merged, position = _lines(base.data), list[bytes](), 0
    for number, edit in enumerate(sorted({*_edits(old, _lines(ours.data)), *_edits(old, _lines(theirs.data))})):
        if number and edit.start <= position:
            return None
        merged += [*old[position : edit.start], *edit.lines]
        position = edit.stop
    return Entry(b"".join(merged + old[position:]), theirs.mode if ours.mode == base.mode else ours.mode)


def rebase(base: Entry | None, ours: Entry | None, theirs: Entry | None) -> Entry | None:
    """`ours`, with what `theirs` did to `base` as well. Raises `Conflict` if both cannot be had."""
    if theirs in (base, ours):
        return ours
    if ours == base:
        return theirs
    if (both := _merge(base, ours, theirs)) is None:
        raise Conflict
    return both


def shared_ends(old: Sequence[object], new: Sequence[object]) -> tuple[int, int]:
    """How many items the two share at the start, and how many more at the end."""
    head = _shared(old, new)
    return head, _shared(old[head:][::-1], new[head:][::-1])


def _lines(data: bytes) -> list[bytes]:
    return io.BytesIO(data).readlines()  # unlike splitlines, this leaves a lone CR inside its line, as git does


def _edits(old: Sequence[bytes], new: Sequence[bytes]) -> list[_LineEdit]:
    head, tail = shared_ends(old, new)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if len(old) + len(new) > _MOST_COMPARED_LINES:
        return [_LineEdit(head, head + len(old), tuple(new))]
    steps = SequenceMatcher(None, old, new).get_opcodes()
    return [_LineEdit(head + a, head + b, tuple(new[c:d])) for kind, a, b, c, d in steps if kind != "equal"]


def _shared(old: Sequence[object], new: Sequence[object]) -> int:
    return next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))


def _section(path: str, before: Entry | None, after: Entry | None) -> str:
    old, new = (entry.data if entry else b"" for entry in (before, after))
    old_mode, new_mode = _git_mode(before), _git_mode(after)
    if (old, old_mode) == (new, new_mode):
        return ""
    a, b = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    header = f"diff --git {a} {b}\n"
    if not before:
        header += f"new file mode {new_mode}\n"
    elif not after:
        header += f"deleted file mode {old_mode}\n"
    elif old_mode != new_mode:
        header += f"old mode {old_mode}\nnew mode {new_mode}\n"
    if old == new:
        return header
    if not (_is_text(old) and _is_text(new)):
        return f"{header}index {blob_id(before)}..{blob_id(after)}\nGIT binary patch\n{_literal(new)}{_literal(old)}"
    names = f"--- {a if before else '/dev/null'}\n+++ {b if after else '/dev/null'}\n"
    return header + names + b"".join(_hunks(_lines(old), _lines(new))).decode()


def _hunks(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    groups: list[list[_LineEdit]] = []
    for edit in _edits(old, new):
        if not groups or edit.start - groups[-1][-1].stop > 2 * _CONTEXT:
            groups.append([])
        groups[-1].append(edit)
    shift = 0
    for group in groups:
        start, stop = max(0, group[0].start - _CONTEXT), min(len(old), group[-1].stop + _CONTEXT)
        growth = sum(len(edit.lines) - (edit.stop - edit.start) for edit in group)
        yield f"@@ -{_range(start, stop - start)} +{_range(start + shift, stop - start + growth)} @@\n".encode()
        for edit in group:
            yield from _marked(b" ", old[start : edit.start])
            yield from _marked(b"-", old[edit.start : edit.stop])
            yield from _marked(b"+", edit.lines)
            start = edit.stop
        yield from _marked(b" ", old[start:stop])
        shift += growth


def _range(start: int, count: int) -> str:
    return f"{start + bool(count)},{count}"


def _marked(mark: bytes, lines: Sequence[bytes]) -> Iterator[bytes]:
    return (mark + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n") for line in lines)


def _is_text(data: bytes) -> bool:
    try:
        return "\0" not in data.decode()
    except UnicodeDecodeError:
        return False


def _git_mode(entry: Entry | None) -> str | None:
    if entry is None:
        return None
    return "120000" if entry.is_link else "100755" if entry.mode & 0o100 else "100644"


def blob_id(entry: Entry | None) -> str:
    if entry is None:
        return "0" * 40
    return hashlib.sha1(b"blob %d\0%b" % (len(entry.data), entry.data), usedforsecurity=False).hexdigest()


def _literal(data: bytes) -> str:
    packed, width = zlib.compress(data), len(_BINARY_LINE_LENGTHS)
    pieces = (packed[start : start + width] for start in range(0, len(packed), width))
    lines = (f"{_BINARY_LINE_LENGTHS[len(each) - 1]}{base64.b85encode(each, pad=True).decode()}\n" for each in pieces)
    return f"literal {len(data)}\n{''.join(lines)}\n"


def _quoted(name: str) -> str:
    escaped = re.sub(rb'[^ -~]|["\\]', lambda found: b"\\%03o" % found[0][0], os.fsencode(name)).decode()
    return name if escaped == name and " " not in name else f'"{escaped}"'
