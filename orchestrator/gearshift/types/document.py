"""A document for a model to read."""

from __future__ import annotations

import base64
import json
import re
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from os import PathLike
from pathlib import Path

from gearshift.errors import ConfigError
from gearshift.prompts import prompt

_LARGEST = 20 * 2**20
_LONGEST_NAME = 200
_PDF_URL, _TEXT_URL = "data:application/pdf;base64,", "data:text/plain;base64,"
_PDF = re.compile(rb"(?:\xef\xbb\xbf)?\s*%PDF-\d")
"""Readers accept a byte order mark or blank lines before the header, and some web servers put them there."""
_PAGE = re.compile(rb"/Type\s*/Page\b")
_PACK, _STREAM = re.compile(rb"/ObjStm\b"), re.compile(rb"stream\r?\n")
_MOST_PACKS, _PACK_HEADER_BYTES, _PACK_BYTES = 200, 400, 2**18


@dataclass(frozen=True, slots=True)
class Document:
    """A PDF or a text file, in a task or a tool's result. Make one with `from_file` or `from_bytes`.

    A PDF goes only to models that read them. A text file becomes part of its message's text, so any model takes it.
    """

    url: str = field(repr=False)
    """Its contents, as a `data:` URL."""
    name: str = "document.pdf"
    pages: int = 1
    """As far as they could be counted. It serves to estimate tokens."""

    def __post_init__(self) -> None:
        if not isinstance(self.url, str) or not self.url.startswith((_PDF_URL, _TEXT_URL)):
            raise ConfigError("Make a Document with Document.from_file(path) or Document.from_bytes(data).")

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "document") -> Document:
        """A PDF, or text in UTF-8 or UTF-16, of up to 20 MiB. The model is told its `name`."""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise ConfigError(f"Document.from_bytes takes bytes, not a {type(data).__name__}.")
        data, name = bytes(data), "".join(filter(str.isprintable, str(name)[:_LONGEST_NAME])) or "document"
        if not data:
            raise ConfigError(f"The document {name} is empty.")
        if len(data) > _LARGEST:
            raise ConfigError(f"The document {name} is over 20 MiB. Split it, or send only the pages that matter.")
        if is_pdf(data):
            name = name if name.lower().endswith(".pdf") else f"{name}.pdf"  # some providers go by the name
            return cls(_PDF_URL + base64.b64encode(data).decode(), name, _count_pages(data))
        with suppress(UnicodeDecodeError):
            if "\0" not in (text := data.decode(json.detect_encoding(data))):
                return cls(_TEXT_URL + base64.b64encode(re.sub(r"\r\n?", "\n", text).encode()).decode(), name)
        raise ConfigError(f"The document {name} is not a PDF or UTF-8 text. Save it as one; for a picture, use Image.")

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> Document:
        """The document at `path`, under the name of its file. It takes what `from_bytes` does."""
        try:
            with Path(path).open("rb") as file:
                return cls.from_bytes(file.read(_LARGEST + 1), Path(path).name)
        except OSError as error:
            raise ConfigError(f"Cannot read the document {path}: {error.strerror}.") from error

    @property
    def text(self) -> str | None:
        """A text file as a model is shown it, under its name. None for a PDF."""
        if not self.url.startswith(_TEXT_URL):
            return None
        return prompt("document", name=self.name, text=base64.b64decode(self.url.removeprefix(_TEXT_URL)).decode())


def is_pdf(data: bytes) -> bool:
    return _PDF.match(data) is not None


def _count_pages(pdf: bytes) -> int:
    """Newer PDFs keep their page objects in compressed streams."""
    pages = len(_PAGE.findall(pdf))
    for pack in islice(_PACK.finditer(pdf), _MOST_PACKS):
        if stream := _STREAM.search(pdf, pack.end(), pack.end() + _PACK_HEADER_BYTES):
            with suppress(zlib.error):
                objects = zlib.decompressobj().decompress(pdf[stream.end() : stream.end() + _PACK_BYTES], _PACK_BYTES)
                pages += len(_PAGE.findall(objects))
    return max(pages, 1)
