"""Fix the failing tests of a project: fast models try first, and a fix that fails the tests is escalated.

With no folder, it works on a scratch copy of a small sample. A folder that you give is changed if the tests then pass.
Testing the models' code runs it, with your permissions.
"""

import argparse
import asyncio
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from gearshift import Budget, GearshiftError, Orchestrator, Result
from gearshift_adapters.coding import Workspace, changed_tests
from gearshift_adapters.terminal import print_summary, printable, watch

SAMPLE = Path(__file__).with_name("sample")
TASK = "Fix the bugs that make the tests fail."


async def fix(project: Path, test: str, preset: str, seconds: float) -> Result[str]:
    workspace = Workspace(project, test=test)
    for warning in workspace.warnings():
        print(printable(warning), file=sys.stderr)
    agent = Orchestrator(preset=preset, workspace=workspace)
    async with agent, agent.stream(TASK, check=workspace.check(test), budget=Budget(seconds=seconds)) as run:
        return await watch(run)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="the project (default: a copy of the sample)")
    parser.add_argument("--test", default=f"{shlex.quote(sys.executable)} -m pytest -q", help="the test command")
    parser.add_argument("--preset", default="auto", help="a provider's name, local or local-tiny (default: auto)")
    parser.add_argument("--seconds", type=float, default=480, help="the deadline (default: 480)")
    parser.add_argument("--trace", type=Path, metavar="FILE", help="save the trace, for `gearshift report FILE`")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        project = options.folder or shutil.copytree(SAMPLE, Path(scratch, SAMPLE.name))
        try:
            result = asyncio.run(fix(project, options.test, options.preset, options.seconds))
        except GearshiftError as error:
            print(printable(str(error)), file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            return 130
    print(printable(result.patch or ""), end="", flush=True)
    print_summary(result)
    if options.trace:
        result.trace.save(options.trace)
    if tests := changed_tests(result.patch or "", command=""):
        print(printable(f"The tests themselves were changed, so this is no fix: {', '.join(tests)}"), file=sys.stderr)
    return 0 if result.status == "ok" and not tests else 1


if __name__ == "__main__":
    sys.exit(main())
