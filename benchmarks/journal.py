"""What the SQLite journal costs a busy orchestrator: `python benchmarks/journal.py [RUNS]`.

Each run makes two model calls of 0.2 s with an effect between them, and 64 run at once.
"""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

from gearshift import Orchestrator
from gearshift.testing import Call, ScriptedBackend, Turn

AT_ONCE = 64
CALL_SECONDS = 0.2


async def send(to: str) -> str:
    """Send a letter."""
    return "Sent."


def reply(request):
    if request.messages[-1].role == "tool":
        return Turn("Done.", first_token=CALL_SECONDS)
    return Turn(calls=[Call("send", to="Ann")], first_token=CALL_SECONDS)


async def seconds(agent, runs, **options):
    numbers = iter(range(runs))

    async def work():
        for number in numbers:
            (await agent.run("Write to Ann.", run_id=str(number), **options)).raise_for_status()

    started = time.perf_counter()
    await asyncio.gather(*(work() for _ in range(AT_ONCE)))
    return time.perf_counter() - started


async def main(runs):
    with tempfile.TemporaryDirectory() as folder:
        async with Orchestrator(standard=ScriptedBackend(then=reply).model(), tools=[send], state=folder) as agent:
            plain = await seconds(agent, runs, journal=None)
            journalled, stored = await seconds(agent, runs), await seconds(agent, runs)
        size = (Path(folder) / "journal.sqlite").stat().st_size
    print(f"without a journal  {plain:6.2f} s")
    print(f"journalled         {journalled:6.2f} s  {journalled / plain:.2f} times as long")
    print(f"already finished   {stored:6.2f} s  {stored / plain:.2f} times as long")
    print(f"{size / runs:,.0f} bytes a run")


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_280))
