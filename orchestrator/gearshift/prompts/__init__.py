"""Every prompt is a text file in this folder, with `$name` placeholders."""

from functools import cache
from pathlib import Path
from string import Template


@cache
def _template(name: str) -> Template:
    return Template(Path(__file__).with_name(f"{name}.txt").read_text(encoding="utf-8").strip())


def prompt(name: str, /, **values: object) -> str:
    """The text of `name`.txt, with its placeholders filled in."""
    return _template(name).substitute(values).strip()


def paragraphs(*parts: str | None) -> str:
    return "\n\n".join(part for part in parts if part)


def clip(text: str, limit: int) -> str:
    """`text` within about `limit` characters, keeping its head and tail."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[... {len(text) - 2 * half:,} characters left out ...]\n{text[len(text) - half :]}"
