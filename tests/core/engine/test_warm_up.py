"""A first run imports nothing on its own time. Each case needs a new process."""

import subprocess
import sys

import pytest

PROGRAM = """
import asyncio, sys
from gearshift import Budget, Orchestrator, Race
from gearshift.testing import ScriptedBackend

def note(model):
    known.update(sys.modules)
    return True

async def main():
    agent = Orchestrator(standard=ScriptedBackend(then="Yes.").model())
    if sys.argv[1] == "entered":
        async with agent:
            known.update(sys.modules)
            result = await agent.run("Ready?", route=Race("fast", "standard"))
    else:  # `allow` is asked as the clock starts
        result = await agent.run("Ready?", route=Race("fast", "standard"), budget=Budget(seconds=60), allow=note)
    print(result.status, *sys.modules.keys() - known)

known = set()
asyncio.run(main())
"""


@pytest.mark.parametrize("how", ["entered", "with a deadline"])
def test_a_first_race_imports_nothing_after_warm_up(how):
    printed = subprocess.run([sys.executable, "-c", PROGRAM, how], capture_output=True, text=True, check=True)
    assert printed.stdout.split() == ["ok"]
