"""What a model is told of a project: its AGENTS.md files, and a short map of its tree."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gearshift import Message, ToolError
from gearshift.internal import paragraphs, prompt
from gearshift_adapters.coding.layout import Layout, ignore_rules, walk

_NAME = "AGENTS.md"
_LONGEST_RULES, _LONGEST_MAP, _MOST_NAMES = 32_000, 2_000, 30


def root_rules(layout: Layout) -> str:
    return _rules(layout, layout.root, _NAME)


def nested_rules(layout: Layout, folder: Path, files: Iterable[str]) -> dict[str, str]:
    """By folder, the outermost first: the rules of each that has its own."""
    paths = sorted((path for path in files if path.endswith(f"/{_NAME}")), key=lambda path: path.count("/"))
    return {path.removesuffix(f"/{_NAME}"): text for path in paths if (text := _rules(layout, folder, path))}


def with_nested_rules(messages: Sequence[Message], rules: Mapping[str, str], root: Path) -> list[Message]:
    """A history in which a folder's rules follow the result of the first call that names a path in it.

    It depends only on the history, so each turn's prompt begins as the last one did.
    """
    waiting, arguments, told = dict(rules), dict[str | None, str](), []
    for message in messages:
        arguments |= {call.id: call.arguments.replace(f"{root}/", "") for call in message.calls}
        if given := arguments.get(message.call_id):
            due = [at for at in waiting if at in given and re.search(rf"""["'\s](\./)?{re.escape(at)}[/"'\s]""", given)]
            message = replace(message, text=paragraphs(message.text, *map(waiting.pop, due))) if due else message
        told.append(message)
    return told


def tree_map(layout: Layout) -> str:
    """One line for each folder, the shallowest first, for as many as there is room."""
    ignored, waiting, lines, room = ignore_rules(layout.root), deque(["."]), list[str](), _LONGEST_MAP
    while waiting and room > 0:
        folder, names = waiting.popleft(), list[str]()

        def note(path: str, is_folder: bool, names: list[str] = names) -> bool:
            marked = path + "/" * is_folder
            if not ignored(marked) and layout.holds(layout.root, f"{path}/file" if is_folder else path):
                names.append(path.rpartition("/")[2] + "/" * is_folder)
                waiting.extend([path] * (is_folder and not names[-1].startswith(".")))
            return True

        list(walk(layout.root, folder, note))
        names.sort(key=lambda name: (name.startswith("."), not name.endswith("/")))
        more = [f"and {len(names) - _MOST_NAMES:,} more"] * (len(names) > _MOST_NAMES)
        lines += [f"{folder}/: {', '.join([*names[:_MOST_NAMES], *more])}"] * bool(names)
        room -= len(lines[-1]) if names else 1
    text = "\n".join([*sorted(lines), *["(Deeper folders are not shown.)"] * bool(waiting)])
    return prompt("code_map", map=text.encode(errors="backslashreplace").decode()) if lines else ""


def _rules(layout: Layout, folder: Path, path: str) -> str:
    try:
        inner = layout.locate(path)  # it is often a link to another tool's file
        if layout.excludes(path) or layout.excludes(inner) or not (folder / inner).is_file():
            return ""
        with (folder / inner).open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_LONGEST_RULES).strip() + f"\n[Read the rest in {path}.]" * bool(file.read(1))
    except (OSError, ToolError):
        return ""
    return text and prompt("code_rules", path=path, rules=text)
