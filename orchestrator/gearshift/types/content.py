"""Any value as a model is shown it: text, and the pictures and documents that were in it."""

from __future__ import annotations

import base64
import io
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gearshift._util.text import to_jsonable
from gearshift.errors import ConfigError
from gearshift.types.document import Document, is_pdf
from gearshift.types.messages import Attachment, Image

_DATA_URL = re.compile(r"data:[\w.+-]+/[\w.+-]+;base64,([A-Za-z0-9+/]+={0,2})")
_MOST_ATTACHMENTS = 20
_NULS_OF_BINARY = 0.2


class Formatted(str):
    """A result as it is laid out for a model, such as a numbered page. A program is given `plain` in its place."""

    plain: str


@dataclass(frozen=True, slots=True)
class Content:
    """Text in which a note stands for each of `attachments`, and for any other binary data."""

    text: str
    attachments: tuple[Attachment, ...] = ()

    @classmethod
    def of(cls, value: Any) -> Content:
        if isinstance(value, Content):
            return value
        notes: dict[Attachment, str] = {}

        def note(attachment: Attachment) -> str:
            is_image = isinstance(attachment, Image)
            if attachment not in notes and len(notes) == _MOST_ATTACHMENTS:
                what = "an image" if is_image else "a document"
                return f"[{what}, not shown: the most in one result is {_MOST_ATTACHMENTS}]"
            number = 1 + sum(type(each) is type(attachment) for each in notes)
            label = f"image {number}" if isinstance(attachment, Image) else f"document {number}: {attachment.name}"
            return notes.setdefault(attachment, f"[{label}]")

        def substitute(part: Any) -> Any:
            if type(part) in (dict, list):
                return part
            if isinstance(part, Image):
                return note(part)
            if isinstance(part, Document):
                return part.text or note(part)
            if (data := _bytes_of(part)) is None:
                return part
            with suppress(UnicodeDecodeError):
                if not isinstance(part, str) and not is_pdf(data) and b"\0" not in data:
                    return data.decode()
            with suppress(ConfigError):
                return note(Document.from_bytes(data) if is_pdf(data) else Image.from_bytes(data))
            return f"[{len(data):,} bytes of binary data, not shown]"

        data = to_jsonable(value, substitute)
        attaches = notes or (isinstance(value, list | tuple) and any(isinstance(each, Document) for each in value))
        is_prose = attaches and isinstance(data, list) and all(isinstance(each, str) for each in data)
        text = "\n".join(data) if is_prose else data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
        return cls(text, tuple(notes))


def result_content(value: Any) -> Content:
    """What a tool returned."""
    return Content.of("Done." if value is None else value)


def _bytes_of(part: Any) -> bytes | None:
    if isinstance(part, str):
        if match := _DATA_URL.fullmatch(part):
            with suppress(ValueError):
                return base64.b64decode(match[1])
        is_binary = "\0" in part and part.count("\0") > max(4, _NULS_OF_BINARY * len(part))
        return part.encode(errors="replace") if is_binary else None
    if isinstance(part, bytes | bytearray | memoryview):
        return bytes(part)
    if isinstance(part, io.BytesIO):
        return part.getvalue()
    if hasattr(type(part), "_repr_png_"):  # the notebook protocol, which Pillow's images follow
        return png if isinstance(png := part._repr_png_(), bytes) else None
    return None
