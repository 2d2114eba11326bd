"""Implement a feature by racing candidates. Each edits and tests its own fork, and the first to pass is applied.

The project is made in a scratch folder. Testing the candidates runs their code, with your permissions.
"""

import argparse
import asyncio
import shlex
import sys
import tempfile
from pathlib import Path

from gearshift import Budget, GearshiftError, Limits, Orchestrator, Race, Result
from gearshift_adapters.coding import Workspace
from gearshift_adapters.terminal import print_summary, printable, watch

TASK = "Write the file words.py. It has a Python function count_words(text) that returns the number of words in text."
TESTS = """\
import unittest

from words import count_words


class CountWords(unittest.TestCase):
    def test_sentence(self):
        self.assertEqual(count_words("shift up a gear"), 4)

    def test_extra_spaces(self):
        self.assertEqual(count_words("  shift   up "), 2)

    def test_empty(self):
        self.assertEqual(count_words(""), 0)
"""


async def implement(project: Path, preset: str) -> Result[str]:
    (project / "test_words.py").write_text(TESTS, encoding="utf-8")
    workspace = Workspace(project, tools=["write_file"])
    agent = Orchestrator(
        preset=preset, workspace=workspace, instructions="You write code with write_file.", limits=Limits(turns=4)
    )
    tests = workspace.check(f"{shlex.quote(sys.executable)} -m unittest --failfast test_words")
    race = Race("fast", "fast", "standard")
    async with agent, agent.stream(TASK, route=race, check=tests, plan=False, budget=Budget(seconds=240)) as run:
        return await watch(run)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="auto", help="a provider's name, local or local-tiny (default: auto)")
    preset = parser.parse_args().preset
    with tempfile.TemporaryDirectory() as project:
        try:
            result = asyncio.run(implement(Path(project), preset))
        except GearshiftError as error:
            sys.exit(printable(str(error)))
    print(printable(result.patch or ""), end="", flush=True)
    print_summary(result)
    return 0 if result.status == "ok" else 1


if __name__ == "__main__":
    sys.exit(main())
