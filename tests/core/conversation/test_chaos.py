"""Everything that an application can do, in a seeded random order."""

import asyncio
import itertools
import random

import pytest
from tests.core.conversation.helpers import HAND_OFF, Desk, listen, say, talker
from tests.support import assert_valid_history, live_tasks, nap

from gearshift import ModelError, Plan, Race, Step, tool
from gearshift.testing import Call, ScriptedBackend, Turn


def improvising(chance):
    tables = itertools.count()

    def reply(request):
        roll, delay = chance.random(), chance.choice([0, 0.1, 0.2, 2])
        if request.messages[-1].role == "user" and roll < 0.6:
            book = Call("book", table=f"t{next(tables)}.")
            call = chance.choice([book, book, HAND_OFF, Call("cancel_background_work"), Call("nap", seconds=0.5)])
            return Turn(chance.choice(["", "Let me see."]), calls=[call], first_token=delay)
        if roll > 0.95:
            return Turn("Part of it ", error=ModelError("cut"), first_token=delay)
        return Turn("One two. Three four.", first_token=delay, seconds=delay + chance.choice([0, 1]))

    return ScriptedBackend(then=reply)


@pytest.mark.looptime
@pytest.mark.parametrize("seed", range(12))
async def test_history_stays_valid_no_effect_is_hidden_and_nothing_is_left_behind(seed):
    chance, before, turns = random.Random(seed), live_tasks(), []
    desk = Desk(chance.choice([0, 0.3, 3]))
    agent = talker(improvising(chance), tools=[tool(desk.book, exclusive=True), tool(nap, read_only=True)])
    route = chance.choice([None, None, Race("fast", "fast")])
    async with agent.conversation(replies={"hi": "Hello."}, route=route) as chat:
        actions = [
            lambda: turns.append(asyncio.create_task(say(chat, chance.choice(["a", "b", "hi"])))),
            lambda: turns.append(asyncio.create_task(listen(chat.report()))),
            lambda: chat.partial(chance.choice(["a", "b", "hi", ""])),
            lambda: chat.interrupt(chance.choice([None, 0, 5, 15])),
            lambda: agent.conversation(history=chat.save()),
            chat.cancel,
        ]
        for action in chance.choices(actions, [4, 1, 2, 1, 1, 1], k=25):
            action()
            await asyncio.sleep(chance.choice([0, 0.1, 0.2, 0.3, 1, 4]))
            assert_valid_history(chat.history)
    for outcome in await asyncio.gather(*turns, return_exceptions=True):
        assert not isinstance(outcome, BaseException) or isinstance(outcome, ModelError) or "not open" in str(outcome)
    assert live_tasks() == before
    assert len(set(desk.bookings)) == len(desk.bookings)
    assert all(f"booked {table}" in chat.save() for table in desk.bookings)
    exclusive = Plan(steps=[Step(id="last", tool="book", args={"table": "last"})])
    assert (await asyncio.wait_for(agent.run("No lock is still held", plan=exclusive), 60)).status == "ok"
