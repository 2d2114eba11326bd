# ruff: noqa: PTH110, PTH120
"""Makes Python import a fork's code wherever it would have imported the real folder's, as an editable install does.

Commands in a fork have this folder on PYTHONPATH. The project's own Python runs it, so it needs nothing installed.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location

TYPE_CHECKING = False  # importing `typing` would slow every start
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType


class ForkFinder:
    """An import finder that moves what the others find in the real folder to the fork."""

    def __init__(self, real: str, fork: str, *left_out: str) -> None:
        self._real, self._fork = real + os.sep, fork + os.sep
        self._unmoved = (self._fork, *(self._real + path + os.sep for path in left_out))
        self._finding: set[str] = set()

    def moved(self, path: str) -> str:
        resolved = os.path.realpath(path) + os.sep
        if resolved.startswith(self._real) and not resolved.startswith(self._unmoved):
            return (self._fork + resolved[len(self._real) :]).rstrip(os.sep)
        return path

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in self._finding:  # another finder that asks the others is asking us
            return None
        self._finding.add(name)
        try:
            for finder in list(sys.meta_path):
                if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                    return self._redirect(spec)
            return None
        finally:
            self._finding.discard(name)

    def _redirect(self, spec: ModuleSpec) -> ModuleSpec | None:
        folders = list(spec.submodule_search_locations or ())
        if (moved := [self.moved(folder) for folder in folders]) != folders:
            spec.submodule_search_locations = moved
        if not (spec.has_location and spec.origin) or (origin := self.moved(spec.origin)) == spec.origin:
            return spec
        if not os.path.exists(origin):
            raise ModuleNotFoundError(f"No module named {spec.name!r}", name=spec.name)
        return spec_from_file_location(spec.name, origin, submodule_search_locations=spec.submodule_search_locations)


def _start() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [path for path in sys.path if path != here]
    if paths := os.environ.get("GEARSHIFT_FORK"):
        finder = ForkFinder(*paths.split("\n"))
        sys.path[:] = map(finder.moved, sys.path)
        sys.meta_path.insert(0, finder)
    if (shadowed := PathFinder.find_spec("sitecustomize")) and shadowed.loader:
        shadowed.loader.exec_module(module_from_spec(shadowed))


if __name__ == "sitecustomize":
    _start()
