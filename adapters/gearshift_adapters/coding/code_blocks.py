"""A whole file in a model's reply: finding it, and seeing that none of it was left out."""

from __future__ import annotations

import re
from difflib import SequenceMatcher
from pathlib import PurePosixPath

from gearshift_adapters.coding.editing import broken_syntax

_OPENING = re.compile(r"^(`{3,})[^`\n]*\n", re.MULTILINE)
_ELISION = re.compile(
    r"^\s*(?:#|//|/\*|--|<!--).*(?:\.\.\.|…|\b(?:rest of|unchanged|remains? the same|as before|existing code"
    r"|omitted)\b)|^\s*(?:\.\.\.|…)\s*$",
    re.IGNORECASE,
)
_DEFINITION = re.compile(r"^\s*(?:[a-z]+\s+)*(?:def|class|function|fn|func|struct)\s+(\w+)", re.MULTILINE)
_REMOVAL = re.compile(
    r"\b(?:(?:remov|delet|rewrit|mov|inlin)(?:e|ing)|(?:drop|strip)(?:ping)?|(?:simplify|refactor|extract)(?:ing)?)\b",
    re.IGNORECASE,
)
_RENAMING = re.compile(r"\brenam(?:e|ing)\b", re.IGNORECASE)
_MOST_DROPPED, _MOST_SHRUNK = 2, 7
"""Lines in a row that may go with nothing in their place, and by which a rewritten passage may be shorter."""


class BadFile(Exception):
    """A reply does not hold the file. The message says why, to the model."""


def fenced(path: str, text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    suffix = PurePosixPath(path).suffix[1:]
    return f"{fence}{'python' if suffix == 'py' else suffix}\n{text.rstrip()}\n{fence}"


def file_in(reply: str, path: str, old: str, task: str) -> str:
    """The new text of a file that was `old`, which ends as that did. Raises `BadFile`."""
    if not (blocks := _blocks(reply)):
        raise BadFile("The reply has no whole code block.")
    lines = {line.strip() for line in old.splitlines()}
    changed = [block for block in blocks if block.rstrip() != old.rstrip()] or blocks  # it may quote the old one first
    block = max(changed, key=lambda each: (len(lines & {line.strip() for line in each.splitlines()}), len(each)))
    if not (new := block.rstrip()):
        raise BadFile("The code block is empty.")
    if omission := _omission(old, new, task):
        raise BadFile(f"The reply leaves out part of the file: {omission}")
    if error := broken_syntax(path, old.encode(), new.encode()):
        raise BadFile(error.removeprefix("Warning: "))
    return new + (old[len(old.rstrip()) :] if old.strip() else "\n")


def _blocks(reply: str) -> list[str]:
    blocks, at = [], 0
    while opening := _OPENING.search(reply, at):
        if not (closing := re.compile(rf"^{opening[1]}`*[ \t]*$", re.MULTILINE).search(reply, opening.end())):
            break
        blocks.append(reply[opening.end() : closing.start()])
        at = closing.end()
    return blocks


def _omission(old: str, new: str, task: str) -> str | None:
    """The first thing of `old` that `new` lacks, unless the task asks for things to go."""
    before, after = ([line.rstrip() for line in text.splitlines() if line.strip()] for text in (old, new))
    kept, removing = {line.strip() for line in after}, _REMOVAL.search(task)
    if old and (marks := [line for line in after if _ELISION.search(line) and line not in before]):
        return f"`{marks[0].strip()}` stands in its place."
    for name in _DEFINITION.findall(old):
        may_go = (removing or _RENAMING.search(task)) and re.search(rf"\b{name}\b", task)
        if name not in _DEFINITION.findall(new) and not may_go:
            return f"`{name}` is missing."
    for kind, start, stop, new_start, new_stop in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        lost = [line for line in before[start:stop] if line.strip() not in kept]
        outermost, shrunk = sum(not line[0].isspace() for line in lost), len(lost) - (new_stop - new_start)
        dropped = kind == "delete" and len(lost) > _MOST_DROPPED
        if (dropped or outermost > new_stop - new_start or shrunk > _MOST_SHRUNK) and not removing:
            return f"`{lost[0].strip()}` is missing."
    return None
