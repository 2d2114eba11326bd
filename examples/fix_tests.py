"""Fix the failing tests of a small project: plan the work, route each step, and escalate the fixes that fail.

The models edit forks of a scratch copy of `sample/`. Testing their code runs it, with your permissions.
"""

import argparse
import asyncio
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Literal

from gearshift import Budget, Context, GearshiftError, Limits, Orchestrator, Result, Verdict, tool
from gearshift_adapters.coding import Workspace
from gearshift_adapters.terminal import print_summary, printable, watch

SAMPLE = Path(__file__).with_name("sample")
TASK = "Fix the bugs in parity.py and stats.py."
ENV = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",  # this Python's pytest
    "PYTEST_ADDOPTS": "-qq --tb=no --disable-plugin-autoload",
}
Module = Literal["parity.py", "stats.py"]  # a call with any other path, such as a test's, is refused


async def fix(project: Path, preset: str) -> Result[str]:
    # A model small enough for a laptop needs few words and few choices, so two narrow tools replace the usual ones.
    workspace = Workspace(project, tools=[], env=ENV)
    module_tests = workspace.check("pytest test_{path}")

    async def failures(path: Module, context: Context[None]) -> str | None:
        if verdict := await module_tests(None, path, context):
            return None
        names = re.findall(r"FAILED \S+::(\w+)", verdict.feedback)
        return f"It fails {' and '.join(names)}." if names else "It cannot be imported."

    @tool(read_only=True)
    async def read_file(path: Module, context: Context[None]) -> str:
        """Read a module."""
        return (context.workspace.root / path).read_text("utf-8")

    async def write_file(path: Module, text: str, context: Context[None]) -> str:
        """Replace a module with corrected code."""
        file, before = context.workspace.root / path, await read_file(path, context)
        file.write_text(text.rstrip() + "\n", "utf-8")
        if failed := await failures(path, context):
            file.write_text(before, "utf-8")
            return f"Not saved. {failed}"
        return "Saved. Its tests pass, so the module is fixed."

    async def tests_pass(answer: str, path: Module, context: Context[None]) -> Verdict:
        """The module passes its tests."""
        failed = await failures(path, context)
        return Verdict(not failed, f"{path} has a bug:\n```python\n{await read_file(path, context)}```\n{failed}")

    agent = Orchestrator(
        preset=preset,
        workspace=workspace,
        instructions="You fix Python code with a tool.",
        tools=[read_file, write_file],
        checks={"tests_pass": tests_pass},
        limits=Limits(turns=4),
    )
    budget = Budget(seconds=480)
    async with agent, agent.stream(TASK, plan=True, check=workspace.check("pytest"), budget=budget) as run:
        return await watch(run)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="auto", help="a provider's name, local or local-tiny (default: auto)")
    parser.add_argument("--trace", type=Path, metavar="FILE", help="save the trace, for `gearshift report FILE`")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            result = asyncio.run(fix(shutil.copytree(SAMPLE, Path(scratch, "sample")), options.preset))
        except GearshiftError as error:
            print(printable(str(error)), file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            return 130
    print(printable(result.patch or ""), end="", flush=True)
    print_summary(result)
    if options.trace:
        result.trace.save(options.trace)
    return 0 if result.status == "ok" else 1


if __name__ == "__main__":
    sys.exit(main())
