"""Fix the failing tests of a small project: plan the work, route each step, and escalate the fixes that fail.

The models edit a scratch copy of `sample/`. Testing their code runs it, with your permissions.
"""

import argparse
import asyncio
import difflib
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Literal, get_args

from gearshift import Budget, Context, GearshiftError, Limits, Orchestrator, Verdict, tool
from gearshift_adapters.terminal import print_summary, printable, watch

SAMPLE = Path(__file__).with_name("sample")
Module = Literal["parity.py", "stats.py"]  # a call with any other path, such as a test's, is refused
MODULES = get_args(Module)


@tool(read_only=True)
def read_file(path: Module, context: Context[Path]) -> str:
    """Read a module."""
    return (context.deps / path).read_text("utf-8")


def write_file(path: Module, text: str, context: Context[Path]) -> str:
    """Replace a module with corrected code."""
    file, before = context.deps / path, read_file(path, context)
    file.write_text(text.rstrip() + "\n", "utf-8")
    if verdict := pytest(context.deps, f"test_{path}"):
        return "Saved. Its tests pass, so the module is fixed."
    file.write_text(before, "utf-8")  # the next attempt starts from the original, not from a failed fix
    return f"Not saved. {verdict.feedback}"


def tests_pass(answer: str, path: Module, context: Context[Path]) -> Verdict:
    """The module passes its tests."""
    verdict = pytest(context.deps, f"test_{path}")
    return verdict or Verdict(False, f"{path} has a bug:\n```python\n{read_file(path, context)}```\n{verdict.feedback}")


def all_tests_pass(answer: str, context: Context[Path]) -> Verdict:
    return pytest(context.deps)


async def fix(project: Path, preset: str, trace: Path | None) -> None:
    agent = Orchestrator(
        preset=preset,
        instructions="You fix Python code with a tool.",
        tools=[read_file, write_file],
        checks={"tests_pass": tests_pass},
        limits=Limits(turns=4, routes=("single", "cascade")),  # local models share a CPU, so races gain nothing
    )
    task, budget = f"Fix the bugs in {' and '.join(MODULES)}.", Budget(seconds=480)
    async with agent, agent.stream(task, plan=True, check=all_tests_pass, deps=project, budget=budget) as run:
        result = await watch(run)
    for path in MODULES:
        print(printable(diff(project, path)), end="", flush=True)
    print_summary(result)
    if trace:
        result.trace.save(trace)


def pytest(project: Path, *tests: str) -> Verdict:
    """Run tests in a process that inherits no API keys. A module that exits early has not passed."""
    command = [sys.executable, "-B", "-m", "pytest", "-q", "--tb=no", *tests]
    environment = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "200"}
    try:
        run = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True, timeout=30)
    except subprocess.TimeoutExpired:
        return Verdict(False, "The tests never finished.")
    if run.returncode == 0 and re.search(r"^\d+ passed in ", run.stdout, re.MULTILINE):
        return Verdict(True)
    failed = re.findall(r"^FAILED \S+::(\w+)", run.stdout, re.MULTILINE)
    return Verdict(False, f"It fails {' and '.join(failed)}." if failed else "It cannot be imported.")


def diff(project: Path, path: str) -> str:
    before, after = ((folder / path).read_text("utf-8").splitlines(keepends=True) for folder in (SAMPLE, project))
    return "".join(difflib.unified_diff(before, after, f"a/{path}", f"b/{path}"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="auto", help="a provider's name, local or local-tiny (default: auto)")
    parser.add_argument("--trace", type=Path, metavar="FILE", help="save the trace, for `gearshift report FILE`")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        project = shutil.copytree(SAMPLE, Path(scratch, "sample"))
        try:
            asyncio.run(fix(project, options.preset, options.trace))
        except GearshiftError as error:
            print(printable(str(error)), file=sys.stderr)
        except KeyboardInterrupt:
            return 130
        return 0 if pytest(project) else 1


if __name__ == "__main__":
    sys.exit(main())
