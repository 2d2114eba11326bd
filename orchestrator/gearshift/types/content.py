"""Any value as a model is shown it: text, and the pictures that were in it."""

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
from gearshift.types.messages import Image

_DATA_URL = re.compile(r"data:[\w.+-]+/[\w.+-]+;base64,([A-Za-z0-9+/]+={0,2})")
_MOST_IMAGES = 20
_NULS_OF_BINARY = 0.2


class Formatted(str):
    """A result as it is laid out for a model, such as a numbered page. A program is given `plain` in its place."""

    plain: str


@dataclass(frozen=True, slots=True)
class Content:
    """Text in which a note stands for each of `images`, and for any other binary data."""

    text: str
    images: tuple[Image, ...] = ()

    @classmethod
    def of(cls, value: Any) -> Content:
        if isinstance(value, Content):
            return value
        images: dict[Image, int] = {}

        def note(image: Image) -> str:
            if image not in images and len(images) == _MOST_IMAGES:
                return f"[an image, not shown: the most in one result is {_MOST_IMAGES}]"
            return f"[image {images.setdefault(image, len(images) + 1)}]"

        def substitute(part: Any) -> Any:
            if type(part) in (dict, list):
                return part
            if isinstance(part, Image):
                return note(part)
            if (data := _bytes_of(part)) is None:
                return part
            with suppress(UnicodeDecodeError):
                if not isinstance(part, str) and b"\0" not in data:
                    return data.decode()
            with suppress(ConfigError):
                return note(Image.from_bytes(data))
            return f"[{len(data):,} bytes of binary data, not shown]"

        data = to_jsonable(value, substitute)
        is_prose = images and isinstance(data, list) and all(isinstance(each, str) for each in data)
        text = "\n".join(data) if is_prose else data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
        return cls(text, tuple(images))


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
