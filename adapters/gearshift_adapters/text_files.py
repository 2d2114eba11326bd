"""The one way in which a user's file becomes text."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO


@contextmanager
def open_text(path: Path, *, errors: str = "strict", newline: str | None = None) -> Iterator[TextIO]:
    """A file in UTF-8, UTF-16 or UTF-32, which the standard library tells apart."""
    with path.open("rb") as binary:
        yield io.TextIOWrapper(binary, json.detect_encoding(binary.peek(4)[:4]), errors, newline)
