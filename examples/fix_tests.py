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

from gearshift import Budget, Context, GearshiftError, Limits, Orchestrator, Result, Verdict
from gearshift_adapters.coding import Workspace, changed_tests
from gearshift_adapters.terminal import print_summary, printable, watch

SAMPLE = Path(__file__).with_name("sample")
TASK = "Fix the bugs in parity.py and stats.py."
ENV = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",  # this Python's pytest
    "PYTEST_ADDOPTS": "-qq --tb=no --disable-plugin-autoload",
}


async def fix(project: Path, preset: str) -> Result[str]:
    # A model small enough for a laptop needs few tools, few words, and the code in front of it.
    workspace = Workspace(project, tools=["read_file", "write_file"], env=ENV)
    module_tests = workspace.check("pytest test_{path}")

    async def tests_pass(answer: str, path: Literal["parity.py", "stats.py"], context: Context[None]) -> Verdict:
        """The module passes its tests."""
        if verdict := await module_tests(answer, path, context):
            return verdict
        failed = " and ".join(re.findall(r"FAILED \S+::(\w+)", verdict.feedback)) or "its tests"
        return Verdict(False, f"{path} has a bug:\n```python\n{(project / path).read_text()}```\nIt fails {failed}.")

    agent = Orchestrator(
        preset=preset,
        workspace=workspace,
        instructions="You fix Python code with a tool.",
        checks={"tests_pass": tests_pass},
        limits=Limits(turns=8),
    )
    budget = Budget(seconds=480, mistake_seconds=480)  # a fix is worth the whole wait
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
    if tests := changed_tests(result.patch or "", "pytest"):
        print(printable(f"Changing the tests is no fix: {', '.join(tests)}"), file=sys.stderr)
    return 0 if result.status == "ok" and not tests else 1


if __name__ == "__main__":
    sys.exit(main())
