import asyncio

import pytest
from tests.adapters.coding.helpers import fill
from tests.support import agent_of, tool_results

from gearshift import Plan, Single, Step
from gearshift.testing import Call, ScriptedBackend

READ = Call("read_file", path="f")


@pytest.mark.parametrize("used", [False, True])
async def test_only_a_guess_that_is_used_counts_as_having_seen_the_file(workspace, root, used):
    fill(root, {"f": "old\n"})
    seen, changed, guessed = asyncio.Event(), asyncio.Event(), asyncio.Event()

    class Guessed:
        async def tool_call(self, call, next):
            result = await next(call)
            if changed.is_set() and call.name == "read_file":
                guessed.set()
            return result

    async def reply(request):
        turn = len(tool_results(request.messages))
        if request.step_id == "a":
            await seen.wait()
            if turn:
                changed.set()
            return "Done." if turn else Call("write_file", path="f", text="theirs\n")
        if request.purpose == "lookahead":
            await changed.wait()
            return READ
        if turn == 1:
            seen.set()
            await guessed.wait()
        script = [READ, READ if used else Call("list_files"), Call("write_file", path="f", text="mine\n"), "Done."]
        return script[turn]

    steps = [
        Step(id="a", task="A.", route="standard"),
        Step(id="b", task="B.", route=Single("standard", lookahead="fast")),
    ]
    agent = agent_of(ScriptedBackend(then=reply), workspace=workspace, hooks=[Guessed()])
    await agent.run("Go.", plan=Plan([*steps, Step(id="c", tool="list_files", needs=["a", "b"])]))

    assert (root / "f").read_text() == ("mine\n" if used else "theirs\n")
