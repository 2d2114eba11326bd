"""One pass of a batch: which rows are still to do, and what is recorded of each."""

from __future__ import annotations

import hashlib
import json
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from os import urandom
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from gearshift import ConfigError, Result, StorageError, Task
from gearshift.internal import TaskSummary, as_text, to_jsonable
from gearshift_adapters.batch.results import OWN_COLUMNS, Record, ResultFile, fingerprint
from gearshift_adapters.batch.settings import BatchSettings, set_aside
from gearshift_adapters.task_files import Row, read_tasks


class Batch:
    """One pass. `run_id` and the ids of `tasks` name each run, so that a killed pass resumes from the journal."""

    def __init__(
        self, rows: Callable[[], Iterator[Row]], results: ResultFile, run_id: str, *, spread: bool = True
    ) -> None:
        """With `spread`, the fields of an answer that is an object become columns."""
        self.run_id = run_id
        self.results = results
        self.tally: Counter[str] = Counter()
        self.in_doubt = 0
        """How many of this pass's tasks have an effect of unknown outcome."""
        self.usd: float | None = 0.0
        """What this pass has spent."""
        self.todo = self.skipped = 0
        self.restarts: list[tuple[Row, int]] = []
        """Rows that changed while unfinished, each with its next round. While there are any, `tasks` gives those."""
        self._started = time.time()
        self._rows = rows
        self._spread = spread
        self._earlier = results.tidy()
        self._running: dict[str, tuple[Row, int]] = {}
        self._carried: set[str] = set()
        for row in rows():
            self._carried.update(row.columns)
            done = self._round(row) is None
            self.todo, self.skipped = self.todo + (not done), self.skipped + done

    def tasks(self, *, with_deps: bool = True) -> Iterator[Task]:
        restarts, self.restarts = self.restarts, []
        for row, number in restarts or ((row, self._round(row)) for row in self._rows()):
            if number is not None:
                name = f"{row.id}/{fingerprint(row.task)}/{number}"
                self._running[name] = row, number
                yield Task(name, row.task, dict(row.columns) if with_deps and row.columns else None)

    def row_of(self, run_id: str) -> Row:
        return self._running[run_id.removeprefix(f"{self.run_id}/")][0]

    def record(self, result: Result[Any]) -> Record | None:
        """Write a result's row, and return it. None means that the task has joined `restarts` instead."""
        row, number = self._running.pop(str(result.task_id))
        if _was_refused_by_journal(result):
            self.restarts.append((row, number + 1))
            return None
        summary, doubt, output = TaskSummary.of(result), _doubt(result), to_jsonable(result.output)
        self.in_doubt += bool(doubt)
        fields = output if self._spread and isinstance(output, dict) else {}
        record: Record = {
            "id": row.id,
            "task": row.task,
            "status": summary.status,
            "output": output,
            **_renamed(fields, "output", [*OWN_COLUMNS, *self._carried]),
            **_renamed(row.columns, "input", OWN_COLUMNS),
            "reason": " ".join(filter(None, (result.reason, doubt))) or None,
            "usd": None if summary.usd is None else round(summary.usd, 8),
            **{name: round(getattr(summary, name), 3) for name in ("seconds", "inference", "tools")},
            "round": number,
            "next": "resume" if not result.final else None if result.status == "ok" else "restart",
            "inputs": _inputs(row),
            "fingerprint": fingerprint(row.task),
        }
        self.results.append(record)
        self.tally[record["status"]] += 1
        if result.trace.started_at >= self._started:  # or else an earlier pass paid for it, and was killed
            spent, before_pause = result.trace.cost.usd, result.trace.spans[0].attributes.get("usd_before_pause", 0)
            self.usd = None if spent is None or self.usd is None else self.usd + spent + before_pause
        return record

    def _round(self, row: Row) -> int | None:
        """The round to run, or None if the task is done. A round goes on until its journal calls it final."""
        earlier = self._earlier.get(row.id)
        if earlier is None:
            return 1
        number: int = earlier["round"]
        before, now = (str(each or "").partition("-") for each in (earlier["inputs"], _inputs(row)))
        edited = before[0] == now[0] and before != now  # a column that is added or removed undoes no answer
        if earlier["fingerprint"] != fingerprint(row.task) or edited or earlier["next"] == "restart":
            return number + 1
        return None if earlier["status"] == "ok" else number


def _inputs(row: Row) -> str | None:
    """A hash of the names of a row's other columns, and one of their values."""
    if not row.columns:
        return None
    names, values = (
        hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest()
        for part in (sorted(row.columns), row.columns)
    )
    return f"c{names[:6]}-{values[:12]}"


def _renamed(columns: Mapping[str, Any], prefix: str, taken: Collection[str]) -> Record:
    renamed: Record = {}
    for name, value in columns.items():
        free = name
        while free in taken or free in renamed or (free != name and free in columns):
            free = f"{prefix}.{free}"
        renamed[free] = value
    return renamed


def _was_refused_by_journal(result: Result[Any]) -> bool:
    """Its columns or the output type changed while it was unfinished, so it can never resume."""
    return result.error == "ConfigError" and " was started with " in (result.reason or "")


def _doubt(result: Result[Any]) -> str:
    unknown = [each for each in result.effects if each.status == "unknown" and not each.discarded]
    calls = ", ".join(f"{each.tool}({as_text(each.arguments)[:200]})" for each in unknown)
    return calls and f"The outcome of {calls} is unknown: it may or may not have taken effect."


@contextmanager
def open_batch(
    tasks: Path,
    out: Path,
    state: Path,
    settings: Mapping[str, Any] | None = None,
    *,
    keep: bool | None = None,
    note: Callable[[str], None] = lambda note: None,
    template: str | None = None,
    spread: bool = True,
) -> Iterator[Batch]:
    """A pass over `tasks`, which has `out` to itself for as long as the block lasts.

    The batch's name is kept in the state folder for as long as its results exist. Deleting them starts afresh.
    `keep` says what becomes of results that were made with other `settings`. None refuses to choose.
    """
    if not tasks.is_file():
        raise ConfigError(f"{tasks} is not a file, and a batch reads its tasks more than once. Save them to one.")
    if out.exists() and (not out.is_file() or out.samefile(tasks)):
        raise ConfigError(f"--out {out} is the task file, or is not a file. Give a file for the results.")
    name_file = state / "batches" / hashlib.sha256(bytes(out.resolve())).hexdigest()[:24]
    lock = FileLock(name_file.with_suffix(".lock"), blocking=False)
    results, made_with = ResultFile(out), BatchSettings(name_file.with_suffix(".settings"), settings or {})
    with ExitStack() as held:
        try:
            name_file.parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(lock)
            changed = made_with.changed() if out.exists() else []
            if out.exists() and keep is False:
                results.tidy()  # which refuses a file that holds anything else
                note(f"The earlier results are now in {set_aside(out)}.")
            elif changed and keep is None and any(row["status"] == "ok" for row in results.tidy().values()):
                raise ConfigError(
                    f"The results in {out} were made with other settings: {' and '.join(changed)} changed. Add --keep "
                    "to keep them and do the rest with the new settings, or --afresh to set them aside and start again."
                )
            if not (out.exists() and name_file.exists()):
                name_file.write_text(f"batch-{urandom(6).hex()}")
            made_with.save()
            name = name_file.read_text()
        except Timeout:
            raise ConfigError(f"Another batch is writing {out}. Wait for it, or give another --out.") from None
        except OSError as error:
            raise StorageError(f"Cannot start the batch: {error.filename}: {error.strerror}.") from error
        yield Batch(lambda: read_tasks(tasks, template=template), results, name, spread=spread)
        results.tidy()
