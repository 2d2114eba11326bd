"""A first run imports nothing on its own time. Each case needs a new process."""

import subprocess
import sys

import pytest

PROGRAM = """
import asyncio, sys
from gearshift import Budget, Orchestrator, Plan, Race, Step
from gearshift.testing import ScriptedBackend

def note(model):
    known.update(known or sys.modules)
    return True

async def main():
    agent, race = Orchestrator(standard=ScriptedBackend(then="Yes.").model()), Race("fast", "standard")
    if sys.argv[1] == "entered":
        async with agent:
            known.update(sys.modules)
            result = await agent.run("Ready?", route=race)
    else:  # `allow` is asked as the clock starts
        options = {
            "alone": {"route": race},
            "with a deadline": {"route": race, "budget": Budget(seconds=60)},
            "in a plan": {"plan": Plan([Step(id="a", task="Ready?", route=race)])},
        }
        result = await agent.run("Ready?", allow=note, **options[sys.argv[1]])
    print(result.status, *sys.modules.keys() - known)

known = set()
asyncio.run(main())
"""

SLOW_TO_CONNECT = """
import asyncio, sys
from gearshift import Orchestrator
from gearshift.testing import ScriptedBackend

class Distant(ScriptedBackend):
    async def warm(self, model):
        async with asyncio.timeout(20):
            while "numpy" not in sys.modules:
                await asyncio.sleep(0.01)
        print("overlapped")

async def main():
    async with Orchestrator(standard=Distant().model()):
        pass

asyncio.run(main())
"""


def printed(*program):
    return subprocess.check_output([sys.executable, "-c", *program], text=True).split()


@pytest.mark.parametrize("how", ["entered", "alone", "with a deadline", "in a plan"])
def test_a_first_race_imports_nothing_after_warm_up(how):
    assert printed(PROGRAM, how) == ["ok"]


def test_numpy_is_imported_while_connections_open():
    assert printed(SLOW_TO_CONNECT) == ["overlapped"]
