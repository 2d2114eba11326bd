"""The files that a task names or that failing tests point at, found without a model."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import PurePosixPath

from gearshift import ToolError
from gearshift_adapters.coding.folder import Folder, writable_entry
from gearshift_adapters.coding.readers import text_entry
from gearshift_adapters.coding.tampering import is_test

_CODE = re.compile(r"\.(py|[cm]?[jt]sx?|rs|go|java|kt|rb|php|cs|swift|[ch](pp)?|cc|sh|lua|pl|scala|exs?|sql)$")
_PATH = re.compile(r"[\w./-]*\w")
_WORD = re.compile(r"\w+")
_DEFINED = re.compile(r"\b(?:def|class|function|fn|func|struct|const|fun|sub)\s+(\w{2,})")
_NEXT_FAILURE = re.compile(r"^(?=_+ \S.* _+$|(?:FAIL|ERROR): |\s*(?:not ok \d|● |✖ )|--- FAIL|---- \S+ stdout)", re.M)
_SUMMARY = re.compile(r"^=+ (?:short test summary|warnings summary)", re.MULTILINE)
_TELLING = re.compile(r"^[>E] |assert|error|exception|expected|actual|received|panic|timed out", re.IGNORECASE)
_MOST_READ, _MOST_FAILURES, _MOST_LINES, _LONGEST_LINE = 300, 20, 12, 160


class Suspects:
    """A ranking of a project's source files, by what a text says of them."""

    def __init__(self, folder: Folder) -> None:
        folder.refresh()
        self._folder = folder
        self._files = list(folder.files("."))
        self._sources = [path for path in self._files if _CODE.search(path) and not is_test(path)]
        self._words: dict[str, tuple[set[str], set[str]]] = {}

    def named(self, task: str) -> list[str]:
        """The files that `task` names, in its order. They include source files that are yet to be written."""
        found = []
        for word in _PATH.findall(task):
            if ("." in word or "/" in word) and (matches := self._matching(word)):
                found += matches if len(matches) == 1 else []
            elif _CODE.search(word) and re.search(r"\b(write|create|add|new|make)\b", task, re.IGNORECASE):
                with suppress(ToolError, OSError):
                    if not re.fullmatch(r"[A-Z]\w+\.js", word):  # Node.js is no file
                        path = self._folder.locate(word)
                        found += [path] * (writable_entry(self._folder, path) is None)
        return list(dict.fromkeys(found))

    def blamed(self, text: str, favoured: Iterable[str] = ()) -> list[str]:
        """Source files, the likeliest first: those in a traceback, or that define a name used, or that a test uses."""
        paths = {path for word in set(_PATH.findall(text)) if _CODE.search(word) for path in self._matching(word)}
        words = set(_WORD.findall(text))
        tested = {word for path in paths if is_test(path) for word in self._read(path)[0]}
        scores = Counter[str]()
        for path in self._sources:
            stem = PurePosixPath(path).stem
            scores[path] = 4 * (path in paths) + 2 * (stem in tested) + (stem in words)
        for path, _ in scores.most_common(_MOST_READ):
            defined = self._read(path)[1]
            scores[path] += 3 * bool(defined & words) + bool(defined & tested)
        scores.update(path for path in favoured if scores[path])
        ranked = [path for path, score in scores.most_common() if score]
        return ranked or (self._sources if len(self._sources) == 1 else [])

    def _matching(self, word: str) -> list[str]:
        word = word.removeprefix("./")
        return [word] if word in self._files else [path for path in self._files if path.endswith(f"/{word}")]

    def _read(self, path: str) -> tuple[set[str], set[str]]:
        """The words in a file, and the names that it defines."""
        if path not in self._words:
            try:
                text = text_entry(self._folder, path).data.decode(errors="replace")
            except (ToolError, OSError):
                text = ""
            self._words[path] = set(_WORD.findall(text)), set(_DEFINED.findall(text))
        return self._words[path]


def failures_in(output: str) -> list[str]:
    """A test runner's output, cut into one piece for each failure, or left whole if its form is not known."""
    return _NEXT_FAILURE.split(_SUMMARY.split(output)[0])[1 : _MOST_FAILURES + 1] or [output]


def gist(failures: Iterable[str]) -> str:
    """The few lines that say what went wrong. A small model reads slowly, and is distracted by more."""
    lines = [line.rstrip()[:_LONGEST_LINE] for failure in failures for line in failure.splitlines() if line.strip()]
    telling = dict.fromkeys(line for line in lines if _TELLING.search(line))
    return "\n".join(islice(telling, _MOST_LINES) if telling else lines[-_MOST_LINES:])
