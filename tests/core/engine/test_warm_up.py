"""A first run imports nothing on its own time, and waits for nothing that it has no use for.

Each case needs a new process.
"""

import os
import subprocess
import sys

import pytest

PREAMBLE = """
import asyncio, os, sys, threading
from gearshift import Budget, Orchestrator, Plan, Race, Step
from gearshift.testing import ScriptedBackend

reached, released = threading.Event(), threading.Event()
release_soon = threading.Timer(0.1, released.set).start

def hold_up_numpy(event, arguments):
    if event == "import" and arguments[0] == "numpy":
        reached.set()
        released.wait(20)

def agent(**options):
    return Orchestrator(standard=ScriptedBackend(then="Yes.").model(), **options)

async def first_run(agent, **options):
    known = set()

    def note(model):  # `allow` is asked as the clock starts
        known.update(known or sys.modules)
        return True

    result = await agent.run("Ready?", allow=note, **options)
    print(result.status, *sys.modules.keys() - known)
"""
HELD_UP = "sys.addaudithook(hold_up_numpy)\n"
RACE = "Race('fast', 'standard')"


def printed(program):
    command = [sys.executable, "-W", "ignore", "-c", PREAMBLE + program + "\nasyncio.run(main())"]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=50).stdout.split()


def test_a_first_race_imports_nothing_on_its_clock_without_async_with():
    assert printed(f"async def main(): await first_run(agent(), route={RACE})") == ["ok"]


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ("", f"route={RACE}"),
        ("", "check=bool, budget=Budget(seconds=60)"),
        ("", f"plan=Plan([Step(id='a', task='Ready?', route={RACE})])"),
        (f"policy=lambda context: {RACE}", ""),
    ],
)
def test_a_first_run_that_simulates_imports_nothing_on_its_clock(settings, options):
    program = f"""
async def main():
    release_soon()
    async with agent({settings}) as entered:
        await first_run(entered, {options})
"""
    assert printed(HELD_UP + program) == ["ok"]


def test_a_plain_run_does_not_wait_for_numpy_which_loads_meanwhile():
    program = """
async def main():
    async with agent() as entered:
        print((await entered.run("Ready?")).status, reached.wait(20), "numpy" in sys.modules)
    released.set()
"""
    assert printed(HELD_UP + program) == ["ok", "True", "False"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_is_forked_while_numpy_loads_can_simulate():
    program = f"""
async def main():
    async with agent():
        reached.wait(20)

asyncio.run(main())
release_soon()
if os.fork():
    sys.exit(os.wait()[1])

async def main():
    print((await agent().run("Ready?", route={RACE})).status)
"""
    assert printed(HELD_UP + program) == ["ok"]
