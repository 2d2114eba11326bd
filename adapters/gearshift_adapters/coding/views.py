"""What each step has seen of a folder's files, so that no write undoes a change that its step never saw."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from gearshift import Context, ToolError
from gearshift_adapters.coding.entries import Entries, Entry
from gearshift_adapters.coding.folder import Folder, entry_at
from gearshift_adapters.coding.patch import Changes, Conflict, rebase, shared_ends

_MOST_STEPS = 1_024  # the real folder outlives its runs
_STALE = "{path} has changed since you last saw it, and your change to it was not kept. Read it, and change it again."
_MERGED = "{path} had changed since you last saw it. Your change was merged with that one."


@dataclass(slots=True)
class _View:
    """What one step knows: the folder as it was when the step began, and what it has read and written since."""

    start: Changes
    seen: dict[str, Entry | None] = field(default_factory=dict)
    read: dict[str, Entry] = field(default_factory=dict)
    """What any step of its run last read, and so may have passed on. The run's views share it."""
    warned: set[str] = field(default_factory=set)
    """The paths at which a text with line numbers has been refused."""


@dataclass(frozen=True, slots=True)
class Watch:
    """The folder before something ran that may write any file."""

    changes: Changes
    known: dict[str, tuple[Entry | None, Entry | None]]
    """By path: the file as the step knows it, and as it was."""


class Views:
    """The views of the steps that share a folder. A write from a stale one is merged, or else refused."""

    def __init__(self, folder: Folder, parent: Views | None = None) -> None:
        self._folder = folder
        self._parent = parent
        self._views: dict[tuple[str, str], _View] = {}
        self._written: dict[str, Entry | None] = {}

    def of(self, context: Context[Any]) -> _View:
        """The step's view, which begins at the first call."""
        if (view := self._views.get((context.run_id, context.step_id))) is None:
            view = _View(self._folder.changes, read=self._read_in(context.run_id))
            view = self._views.setdefault((context.run_id, context.step_id), view)
            if len(self._views) > _MOST_STEPS:
                self._views.pop(next(iter(self._views)), None)
        return view

    def saw(self, context: Context[Any], path: str, entry: Entry, first: int, last: int) -> None:
        """The step has read these lines. That renews a stale view only if they hold all that changed."""
        view = self.of(context)
        if (old := view.seen.get(path)) and old != entry:
            lines = entry.data.splitlines()
            head, tail = shared_ends(old.data.splitlines(), lines)
            if first > head + 1 or last < len(lines) - tail:
                return
        view.seen[path] = view.read[path] = entry

    def edit(self, context: Context[Any], entries: Entries) -> None:
        """Write files that were made from their present content, and so undo nothing."""
        view = self.of(context)
        known = {path: (self._base(view, path), entry_at(self._folder, path)) for path in entries}
        self._write(entries)
        view.seen |= {path: entries[path] if base == now else base for path, (base, now) in known.items()}

    def replace(self, context: Context[Any], entries: Entries) -> list[str]:
        """Write or delete files whole. Returns notes for the model, or raises `ToolError` and changes nothing."""
        view, merged = self.of(context), {}
        for path, entry in entries.items():
            base = view.read[path] if path in view.read.keys() - view.seen.keys() else self._base(view, path)
            try:
                merged[path] = rebase(base, entry_at(self._folder, path), entry)
            except Conflict:
                raise ToolError(_STALE.format(path=path)) from None
        self._write(merged)
        view.seen |= entries
        return [_MERGED.format(path=path) for path in entries if merged[path] != entries[path]]

    def watch(self, context: Context[Any]) -> Watch:
        """Note how the folder is before a command or the like, for `review` to compare afterwards."""
        self._folder.refresh()
        with self._folder.lock:
            view, changes = self.of(context), self._folder.changes
            paths = {*view.seen, *(path for path in changes if changes[path] is not view.start.get(path))}
            return Watch(changes, {path: (self._base(view, path), entry_at(self._folder, path)) for path in paths})

    def review(self, context: Context[Any], watch: Watch) -> list[str]:
        """Merge or undo what was written over changes that the step had not seen. Returns notes for the model."""
        self._folder.refresh()
        with self._folder.lock:
            view, changes, notes = self.of(context), self._folder.changes, []
            for path in {*watch.known, *(path for path in changes if changes[path] is not watch.changes.get(path))}:
                now, (base, before) = entry_at(self._folder, path), watch.known.get(path, (None, None))
                if now is self._written.get(path, ...) or (path in watch.known and now == before):
                    continue  # a file tool wrote it meanwhile, or nothing did
                try:
                    both = rebase(base, before, now)
                except Conflict:
                    self._write({path: before})
                    notes.append(_STALE.format(path=path))
                    continue
                if both != now:
                    self._write({path: both})
                    notes.append(_MERGED.format(path=path))
                view.seen[path] = now if base == before or both != now else base
            return sorted(notes)

    def _base(self, view: _View, path: str) -> Entry | None:
        return view.seen[path] if path in view.seen else self._folder.earlier(path, view.start)

    def _read_in(self, run_id: str) -> dict[str, Entry]:
        shared = next((view.read for (run, _), view in list(self._views.items()) if run == run_id), None)
        return shared if shared is not None else dict(self._parent._read_in(run_id)) if self._parent else {}

    def _write(self, entries: Entries) -> None:
        self._folder.write(entries)
        self._written |= {path: entry for path, entry in entries.items() if path in self._folder.changes}
