"""The scripted backend fails a test whose script does not fit."""

import pytest
from tests.support import agent_of

from gearshift import Budget
from gearshift.testing import ScriptedBackend, Turn


async def test_a_call_with_no_reply_fails_the_test():
    with pytest.raises(AssertionError, match="No scripted reply for call 1"):
        await agent_of(ScriptedBackend()).run("hi", route="standard")


async def test_replies_left_over_fail_the_test():
    with pytest.raises(AssertionError, match="not used"), ScriptedBackend("a", "b") as model:
        await agent_of(model).run("hi", route="standard")


async def test_a_reply_may_be_an_async_function_of_the_request():
    async def shout(request):
        return request.messages[-1].text.upper()

    assert (await agent_of(ScriptedBackend(shout)).run("hi", route="standard")).output == "HI"


@pytest.mark.looptime
async def test_a_late_reply_is_waited_for_and_no_other_is_taken():
    model = ScriptedBackend(Turn("first", first_token=20), "second")
    result = await agent_of(model).run("hi", route="standard", budget=Budget(seconds=30, first_token=1))
    assert (result.output, len(model.requests)) == ("first", 1)
