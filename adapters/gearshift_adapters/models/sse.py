"""Server-sent events."""

from __future__ import annotations

from gearshift import ModelError

EVENT_BYTES = 8 * 2**20
_BOM = b"\xef\xbb\xbf"


class EventSplitter:
    """A splitter of blocks of bytes, cut anywhere, into each event's data. Comments and empty events are dropped."""

    __slots__ = ("_after_cr", "_data", "_partial")

    def __init__(self) -> None:
        self._partial = bytearray()
        self._data = bytearray()
        self._after_cr = False

    def feed(self, block: bytes) -> list[bytes]:
        if not (self._partial or self._data or self._after_cr) and (events := _plain_events(block)):
            return events
        start, end = block.find(b"\n\n") + 2, block.rfind(b"\n\n") + 2
        if events := _plain_events(block[start:end]):  # the usual block of a reader that is behind: cut at its ends
            return self._by_line(block[:start]) + events + self._by_line(block[end:])
        return self._by_line(block)

    def end(self) -> list[bytes]:
        """The last event, which some servers do not end with a blank line."""
        return self._by_line(b"\n\n")

    def _by_line(self, block: bytes) -> list[bytes]:
        if self._after_cr:
            block = block.removeprefix(b"\n")
        self._after_cr = block.endswith(b"\r")
        lines = block.splitlines()
        tail = lines.pop() if lines and not block.endswith((b"\n", b"\r")) else b""
        if lines and self._partial:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
        self._partial += tail
        events = self._events(lines)
        if len(self._partial) + len(self._data) > EVENT_BYTES:
            raise ModelError(f"one event of the stream passed {EVENT_BYTES >> 20} MiB", fault="too_long")
        return events

    def _events(self, lines: list[bytes]) -> list[bytes]:
        events, data = [], self._data
        for line in lines:
            if not line:
                if event := bytes(data).strip():
                    events.append(event)
                data.clear()
            elif line.startswith(b"data:") or (line := line.removeprefix(_BOM)).startswith(b"data:"):
                data += line[5:]  # JSON needs no line break between its tokens
            elif line.startswith(b"error:"):  # llama.cpp's own field
                events.append(b'{"error":' + line[6:] + b"}")
        return events


def _plain_events(block: bytes) -> list[bytes] | None:
    """The data of the usual block, which is nothing but whole events of one `data:` line each."""
    if not block.startswith(b"data: ") or not block.endswith(b"\n\n") or b"\r" in block or len(block) > EVENT_BYTES:
        return None
    events = block[6:-2].split(b"\n\ndata: ")
    return list(filter(None, map(bytes.strip, events))) if block.count(b"\n") == 2 * len(events) else None
