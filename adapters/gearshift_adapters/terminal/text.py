"""Text from users, models and servers, made safe to show."""

from __future__ import annotations

import json
import re

from gearshift import PendingCall

# Control characters but tab and newline, bidirectional overrides and isolates, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with carriage returns dropped, and whatever else could drive a terminal spelled out, as in `\\x1b`.

    It works a character at a time, so a stream can be cleaned piece by piece.
    """
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r", ""))


def waiting_call(call: PendingCall) -> str:
    """A call that is to be approved, on one line. Nothing is cut, and every invisible character is spelled out."""
    arguments = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in call.arguments.items())
    line = f"{call.call_id}: {call.name}({arguments})"
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)


def one_line(text: str, limit: int | None = None) -> str:
    """`printable` on one line, cut to `limit` characters."""
    line = " ".join(text.split())
    return printable(line if limit is None or len(line) <= limit else f"{line[: limit - 3]}...")
