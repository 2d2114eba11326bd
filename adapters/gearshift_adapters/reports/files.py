"""The command line's recent traces, and the ones to report on."""

from __future__ import annotations

import logging
import math
import os
import threading
import time
from collections import deque
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from gearshift import ConfigError, GearshiftError, StorageError, Trace

KEPT = 100
_NAME = "run-????????T??????.??????Z-*.json"


class RecentTraces:
    """An exporter that keeps the traces of the last runs in a state folder. Processes may share the folder."""

    def __init__(self, state: Path) -> None:
        self._folder = state / "traces"

    def __call__(self, *traces: Trace) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for trace in traces:
            trace.save(self._folder / f"run-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z-{os.urandom(3).hex()}.json")
        for old in self._oldest_first()[:-KEPT]:
            old.unlink(missing_ok=True)

    def last(self, count: int) -> list[Path]:
        if paths := self._oldest_first()[-count:]:
            return paths
        raise ConfigError(f"No run is kept in {self._folder} yet. Use gearshift run first, or name a trace file.")

    def _oldest_first(self) -> list[Path]:
        try:
            return sorted(self._folder.glob(_NAME), key=lambda path: path.name)
        except OSError as error:
            raise ConfigError(f"Cannot read {self._folder}: {error.strerror}.") from error


class BatchedTraces:
    """`RecentTraces` for a stream of runs. It writes once a second at most, and only those that would be kept."""

    def __init__(self, state: Path) -> None:
        self._save = RecentTraces(state)
        self._waiting: deque[Trace] = deque(maxlen=KEPT)
        self._writing = threading.Lock()
        self._scheduled = False
        self._written_at = -math.inf

    def __call__(self, trace: Trace) -> None:
        self._waiting.append(trace)
        if not self._scheduled:
            self._scheduled = True
            timer = threading.Timer(max(0.0, self._written_at + 1 - time.monotonic()), self.flush)
            timer.daemon = True
            timer.start()

    def flush(self) -> None:
        with self._writing:
            self._written_at, self._scheduled = time.monotonic(), False
            try:
                if traces := [self._waiting.popleft() for _ in range(len(self._waiting))]:
                    self._save(*traces)
            except (OSError, GearshiftError) as error:
                logging.getLogger("gearshift").warning("The latest traces are not saved. %s", error)


def load_traces(paths: Iterable[Path]) -> tuple[dict[str, Trace], list[str]]:
    """The traces in these files and folders, by file name, and what is wrong with each path that gave none.

    A nested run's own trace is left out when its parent's is there, since that holds it.
    """
    files: dict[str, Path] = {}
    faults: list[str] = []
    for path in paths:
        found = _json_files(path, faults) if os.path.isdir(path) else [path]  # noqa: PTH112 (it never raises)
        if not found:
            faults.append(f"The folder {path} holds no .json files. Give a trace, or a folder of them.")
        files |= {os.path.realpath(file): file for file in found}
    traces = {}
    for file in files.values():
        try:
            traces[str(file)] = Trace.load(file)
        except StorageError as error:
            faults.append(str(error))
    nested = {run_id for trace in traces.values() for run_id in _nested_ids(trace)}
    return {name: trace for name, trace in traces.items() if trace.run_id not in nested}, faults


def _nested_ids(trace: Trace) -> set[str]:
    return {str(span.attributes.get("run_id")) for span in trace.spans[1:] if span.kind == "run"} - {trace.run_id}


def _json_files(folder: Path, faults: list[str]) -> list[Path]:
    """Those in subfolders too. A folder that cannot be listed, or is a link, is added to `faults`."""
    found = []
    walk = os.walk(folder, onerror=lambda error: faults.append(f"Cannot read {error.filename}: {error.strerror}."))
    for parent, folders, names in walk:
        found += [Path(parent, name) for name in names if name.lower().endswith(".json")]
        links = (link for name in folders if (link := Path(parent, name)).is_symlink())
        faults += [f"{link} is a link, and was left out. Name it too." for link in links]
    return sorted(found)
