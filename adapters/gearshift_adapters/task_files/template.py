"""The text of a task, made from a row's columns."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from gearshift import ConfigError
from gearshift.internal import as_text, unknown
from gearshift_adapters.task_files.records import BadLine

_PART = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")


class Template:
    """Text in which `{name}` stands for a column, in any case, and `{{` and `}}` for braces."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.names = [_key(part[1]) for part in _PART.finditer(text) if part[1] is not None]
        if not (self.names and all(self.names)):
            raise ConfigError(f"The template {text[:200]!r} must name its columns, as in 'Classify {{subject}}'.")

    def require_columns(self, columns: Iterable[str], line: int) -> None:
        known = list(filter(None, map(_key, columns)))
        for name in self.names:
            if name not in known:
                hint = " For a brace, write two." if re.search(r"[\"':]", name) else ""
                raise BadLine(line, f"{unknown('column', name, known)}{hint}")

    def fill(self, record: Mapping[str, Any], line: int) -> str:
        """A cell's own braces are left as they are."""
        self.require_columns(record, line)
        cells = {_key(name): "" if value is None else as_text(value) for name, value in record.items()}
        if not any(cells[name].strip() for name in self.names):
            raise BadLine(line, f"there is no text under {self.names[0]!r}. Fill it in, or remove the line.")
        return _PART.sub(lambda part: part[0][0] if part[1] is None else cells[_key(part[1])], self.text)


def _key(name: str) -> str:
    return name.strip().lower()
