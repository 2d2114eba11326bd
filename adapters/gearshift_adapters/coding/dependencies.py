"""The project's Python packages, which are not copied, as commands in a copy reach them."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

_STARTUP = str(Path(__file__).with_name("startup"))
_LARGEST_SCRIPT = 65_536
_PATH_LISTS = ("PATH", "PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV")


def redirect(env: Mapping[str, str], root: Path, copy: Path, left_out: Sequence[str]) -> dict[str, str]:
    """`env` for a command in `copy`: what pointed into `root` points into the copy, and so do Python's imports."""

    def moved(path: str) -> str:
        resolved = Path(os.path.realpath(path))
        if Path(path).is_absolute() and resolved.is_relative_to(root):
            twin = copy / resolved.relative_to(root)
            return str(twin) if twin.exists() or "node_modules" in twin.parts else path
        return path

    lists = {name: env[name].split(os.pathsep) for name in _PATH_LISTS if env.get(name)}
    changed = {name: os.pathsep.join(map(moved, paths)) for name, paths in lists.items()}
    packages = [path for path in left_out if not path.endswith("__pycache__")]
    return {
        **env,
        **changed,
        "PYTHONPATH": os.pathsep.join(filter(None, [_STARTUP, changed.get("PYTHONPATH")])),
        "GEARSHIFT_FORK": "\n".join([str(root), str(copy), *packages]),
    }


def layer_virtualenv(real: Path, layer: Path) -> None:
    """An empty virtualenv with the same programs, which also sees the packages of `real`. Installs land in it."""
    (layer / "bin").mkdir(parents=True)
    (layer / "pyvenv.cfg").write_bytes((real / "pyvenv.cfg").read_bytes())
    for packages in real.glob("lib/*/site-packages"):
        (layer / packages.relative_to(real)).mkdir(parents=True)
        line = f"import site; site.addsitedir({str(packages)!a})\n"
        (layer / packages.relative_to(real) / "gearshift.pth").write_text(line)
    for program in filter(Path.is_file, real.glob("bin/*")):
        twin = layer / "bin" / program.name
        if program.is_symlink():
            twin.symlink_to(program.resolve())
        elif program.stat().st_size > _LARGEST_SCRIPT or b"\0" in (script := program.read_bytes()):
            _forward(program, twin)
        else:
            twin.write_bytes(script.replace(os.fsencode(real), os.fsencode(layer)))
            twin.chmod(program.stat().st_mode)


def _forward(program: Path, twin: Path) -> None:
    twin.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.quote(str(program))} "$@"\n'))
    twin.chmod(0o755)
