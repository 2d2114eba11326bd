"""Sends letters in a process that is there to be killed: `child.py FOLDER RUNS [MOST_FILE_BYTES]`."""

import asyncio
import resource
import signal
import sys
from pathlib import Path

from gearshift import Orchestrator, StorageError
from gearshift.testing import Call, ScriptedBackend, Turn

LETTERS = 5


async def main(folder, runs):
    async def send(to: str) -> str:
        with (folder / "sent").open("a") as file:
            print(to, file=file)
        print(to, flush=True)
        await asyncio.sleep(1_000 if to == "stuck/0" else 0.01)
        return "Sent."

    def reply(request):
        task, turn = request.messages[0].text, sum(message.role == "assistant" for message in request.messages)
        return Turn(calls=[Call("send", to=f"{task}/{turn}")], first_token=0.005) if turn < LETTERS else task

    agent = Orchestrator(standard=ScriptedBackend(then=reply).model(), tools=[send], state=folder)
    ended = await asyncio.gather(*(agent.run(name, run_id=name) for name in runs), return_exceptions=True)
    for name, result in zip(runs, ended, strict=True):
        assert isinstance(result, StorageError) or result.output == name, result
        print(result if isinstance(result, StorageError) else "ok")


if __name__ == "__main__":
    if len(sys.argv) > 3:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[3]),) * 2)
    asyncio.run(main(Path(sys.argv[1]), sys.argv[2].split(",")))
