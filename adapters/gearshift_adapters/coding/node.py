"""What a copy of node_modules needs so as to lead to the fork, and the cases in which nothing can make it."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from gearshift_adapters.coding.entries import LINK, Entry, read_entry
from gearshift_adapters.coding.layout import Layout, read_link, walk

_LOCAL = ("file:", "link:", "workspace:", "portal:")
_LARGEST_SHIM = 65_536


def redirected_entries(layout: Layout, modules: str) -> dict[str, Entry]:
    """The links below `modules` that would leave a copy, pointed into it, and the shims that name the real folder."""
    found = {}
    for path, entry in walk(layout.root, modules):
        if entry and entry.is_symlink():
            if (link := read_link(Path(entry.path))) and (moved := layout.link_in_copy(path, link)) != link:
                found[path] = Entry(os.fsencode(moved), LINK)
        elif entry and path.endswith(f"/.bin/{entry.name}") and entry.stat().st_size <= _LARGEST_SHIM:
            shim = read_entry(Path(entry.path))
            if shim and shim.data.startswith(b"#!") and os.fsencode(layout.root) in shim.data:
                found[path] = shim
    return found


def isolation_warnings(root: Path, files: Iterable[str], shared: Iterable[Path]) -> Iterator[str]:
    """A warning for each package of the project that tests would load from outside the fork.

    `shared` are the node_modules folders that are outside the project, and so are linked and not copied.
    """
    for modules in shared:
        for package in (*modules.glob("*"), *modules.glob("@*/*")):
            if package.is_symlink() and package.resolve().is_relative_to(root):
                yield (
                    f"{package} is outside this folder and links into it. Code that imports {package.name} by name "
                    f"gets the real files, not the model's changes. Run from the folder that holds {modules}."
                )
    for manifest in (root / path for path in files if path.rpartition("/")[2] == "package.json"):
        for name in _local_dependencies(manifest):
            places = (folder / "node_modules" / name for folder in manifest.parents if folder.is_relative_to(root))
            installed = next(filter(Path.exists, places), None)
            if installed and "node_modules" in installed.resolve().parts[len(root.parts) :]:
                yield (
                    f"{installed.relative_to(root)} is an installed copy of a local package, not a link to it. Tests "
                    "will not see changes to its source unless the test command installs it again."
                )


def _local_dependencies(manifest: Path) -> list[str]:
    try:
        package = json.loads(manifest.read_bytes())
        wanted = {**package.get("dependencies", {}), **package.get("devDependencies", {})}
        return [name for name, at in wanted.items() if at.startswith(_LOCAL) and not at.endswith((".tgz", ".gz"))]
    except (OSError, ValueError, TypeError, AttributeError):  # the package manager will say what is wrong with it
        return []
