"""The tools that every contender is given. The coding tools work on a project in memory, and take set times."""

import asyncio

SECONDS = {"search": 0.15, "read_file": 0.05, "edit_file": 0.05, "run_tests": 0.8, "lint": 0.4}
PATHS = [f"shop/{name}.py" for name in ("cart", "invoice", "refund", "report")]
project: dict[str, str] = {}


def reset_project() -> None:
    project.update(dict.fromkeys(PATHS, "def total(items):\n    return round(sum(items))\n"))


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def sync_add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


sync_add.__name__ = "add"


async def search(text: str) -> str:
    """List the files that hold some text."""
    await asyncio.sleep(SECONDS["search"])
    return "\n".join(path for path, source in project.items() if text in source)


async def read_file(path: str) -> str:
    """Read a file."""
    await asyncio.sleep(SECONDS["read_file"])
    return project[path]


async def edit_file(path: str, old: str, new: str) -> str:
    """Replace some text in a file."""
    await asyncio.sleep(SECONDS["edit_file"])
    project[path] = project[path].replace(old, new)
    return f"Edited {path}."


async def run_tests(folder: str) -> str:
    """Run a folder's tests."""
    await asyncio.sleep(SECONDS["run_tests"])
    return f"{sum(', 2)' in source for source in project.values())} passed"


async def lint(folder: str) -> str:
    """Lint a folder."""
    await asyncio.sleep(SECONDS["lint"])
    return "clean"


CODING = [search, read_file, edit_file, run_tests, lint]
