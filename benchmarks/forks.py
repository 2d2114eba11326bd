"""What forks of a large tree cost, against one full copy made in the same run. It fails if a target is missed."""

import argparse
import asyncio
import inspect
import shutil
import sys
import tempfile
import time
from collections.abc import Awaitable
from pathlib import Path
from typing import Any

from gearshift_adapters.coding import Workspace

TARGET = 0.25
"""The share of a full copy that a second fork or a diff may cost."""


def make_tree(root: Path, files: int) -> None:
    for number in range(files):
        file = root / f"pkg{number // 2_500}" / f"mod{number // 50}" / f"f{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"N = {number}\n" + "# filler\n" * 200)
    (root / ".gitignore").write_text("".join(f"*.ext{number}\nbuild{number}/\n" for number in range(50)))


async def use(fork: Any, name: str, *arguments: str) -> None:
    result = next(tool for tool in fork.tools if tool.name == name)(*arguments)
    if inspect.isawaitable(result):
        await result


async def measure(root: Path) -> dict[str, float]:
    seconds, forks = {}, []

    async def timed(name: str, work: Awaitable[object]) -> None:
        began = time.perf_counter()
        await work
        seconds[name] = time.perf_counter() - began

    async def edit_and_test(parent: Any, *, test: bool = True) -> None:
        forks.append(fork := await parent.fork())
        await use(fork, "edit_file", f"pkg0/mod0/f{len(forks)}.py", "N =", "M =")
        assert not test or await fork.check(f"grep -q M pkg0/mod0/f{len(forks)}.py")("")

    async def diff_after(tool: str, *arguments: str) -> None:
        await use(forks[1], tool, *arguments)
        assert "+K" in await forks[1].diff()

    try:
        await timed("first fork, edit and test", edit_and_test(Workspace(root)))
        await timed("second fork, edit and test", edit_and_test(forks[0]))
        await timed("diff after an edit", diff_after("edit_file", "pkg0/mod0/f10.py", "N =", "K ="))
        await timed("diff after a command", diff_after("shell", "echo K >> pkg0/mod0/f11.py"))
        await timed("another fork and an edit", edit_and_test(forks[0], test=False))
    finally:
        for fork in forks:
            await fork.discard()
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    with tempfile.TemporaryDirectory() as scratch:
        make_tree(root := Path(scratch, "project"), parser.parse_args().files)
        began = time.perf_counter()
        shutil.copytree(root, Path(scratch, "copy"))
        print(f"{'a full copy':28}{(full := time.perf_counter() - began):7.3f} s")
        seconds = asyncio.run(measure(root))
    for name, took in seconds.items():
        print(f"{name:28}{took:7.3f} s {took / full:6.2f}x")
    return int(max(list(seconds.values())[1:]) > TARGET * full)


if __name__ == "__main__":
    sys.exit(main())
