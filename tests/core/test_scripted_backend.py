"""The scripted backend fails a test whose script does not fit."""

import pytest
from tests.support import agent_of

from gearshift.testing import ScriptedBackend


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
