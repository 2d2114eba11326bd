from dataclasses import replace

import anyio
import pytest
from tests.core.journal.crashing import Memory
from tests.support import about, agent_of, only, seen, spoken, tool_results, watch

from gearshift import Budget, Cascade, Completion, ConfigError, Model, ModelError, Plan, Race, Step, ToolError, tool
from gearshift.events import DraftDelta, DraftDropped, TextDelta
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime


def hook(**methods):
    return type("Hook", (), {name: staticmethod(method) for name, method in methods.items()})()


class Cache:
    def __init__(self):
        self.replies = {}

    async def model_call(self, call, next):
        if repr(call) not in self.replies:
            self.replies[repr(call)] = await next(call)
        return self.replies[repr(call)]


def shouting(**changes):
    async def shout(call, next):
        reply = await next(replace(call, **changes))
        return replace(reply, text=reply.text.upper())

    return hook(model_call=shout)


async def add(a: int, b: int = 1) -> int:
    """Add."""
    return a + b


async def test_hooks_nest_in_order_and_see_the_context():
    log = []

    def noting(name):
        async def note(call, next):
            log.append((name, getattr(call, "name", "model"), call.context.deps, call.context.step_id))
            return await next(call)

        return hook(model_call=note, tool_call=note)

    agent = agent_of(ScriptedBackend(Call("add", a=1), "2"), tools=[add], hooks=[noting("outer"), noting("inner")])
    await agent.run("Add.", deps="ada")

    assert log == [(name, kind, "ada", "main") for kind in ("model", "add", "model") for name in ("outer", "inner")]


async def test_a_cached_run_streams_uses_its_tools_and_pays_nothing():
    agent = agent_of(ScriptedBackend(Call("add", a=1), "It is 2."), tools=[add], hooks=[Cache()])
    first = await agent.run("Add.")
    again, events = await watch(agent, "Add.")

    assert (again.output, spoken(events), again.cost.calls) == ("It is 2.", "It is 2.", 0)
    assert again.messages == first.messages
    assert [effect.status for effect in again.effects] == ["done"]


async def test_a_cached_plan_runs():
    planner = ScriptedBackend({"steps": [{"id": "a", "tool": "add", "args": {"a": 2}}]})
    agent = agent_of(ScriptedBackend(), planner=planner, tools=[add], hooks=[Cache()])

    assert [(await agent.run("Add.", plan=True, output=int)).output for _ in range(2)] == [3, 3]


async def test_a_cached_reply_does_not_lead_a_run_to_a_model_that_it_may_not_use():
    standard, fast = ScriptedBackend(Call("add", a=1), "standard"), ScriptedBackend("fast")

    async def first_turn_only(call, next):
        return await (cache.model_call(call, next) if len(call.messages) == 1 else next(call))

    cache = Cache()
    agent = agent_of(standard, fast=fast, tools=[add], hooks=[hook(model_call=first_turn_only)])
    await agent.run("Add.", route="standard")

    assert (await agent.run("Add.", route="standard", allow=lambda model: model.id == "fast")).output == "fast"


async def test_a_changed_prompt_is_sent_but_not_kept():
    async def rewrite(call, next):
        return await next(replace(call, system="Be brief.", messages=[replace(call.messages[0], text="masked")]))

    backend = ScriptedBackend("Yes.")
    result = await agent_of(backend, hooks=[hook(model_call=rewrite)]).run("secret")

    assert (seen(backend.requests[0]), result.messages[0].text) == ("Be brief.\nmasked", "secret")


async def test_a_reply_that_is_not_streamed_reaches_the_user_only_as_the_hook_left_it():
    agent = agent_of(ScriptedBackend(Turn("one two", seconds=1)), hooks=[shouting(stream=False)])
    result, events = await watch(agent, "Count.")

    assert (result.output, only(TextDelta, events)) == ("ONE TWO", [TextDelta("ONE TWO")])


async def test_changing_a_streamed_reply_withdraws_a_draft_but_never_the_users_text():
    agent = agent_of(ScriptedBackend(then="one"), hooks=[shouting()])
    result, events = await watch(agent, "Count.")
    assert (result.output, spoken(events)) == ("ONE", "one")

    _, events = await watch(agent, "Count.", route="standard", check=lambda answer: answer == "ONE")
    texts = [getattr(each, "text", "dropped") for each in only(DraftDelta | DraftDropped | TextDelta, events)]
    assert texts == ["one", "dropped", "ONE", "ONE"]


async def test_a_hook_may_choose_the_tier_or_answer_for_a_model_that_is_down():
    async def steer(call, next):
        try:
            return await next(replace(call, tier=call.context.deps))
        except ModelError:
            return Completion("Try later.")

    fast = ScriptedBackend("fast", then=ModelError("No.", fault="bad_request"))
    agent = agent_of(ScriptedBackend(ModelError("No.", fault="bad_request")), fast=fast, hooks=[hook(model_call=steer)])

    assert [(await agent.run("Hi.", route="standard", deps="fast")).output for _ in range(2)] == ["fast", "Try later."]
    with pytest.raises(ConfigError, match="Unknown tier 'quick'"):
        await agent.run("Hi.", deps="quick")


async def test_a_tool_hook_changes_arguments_and_results_in_turns_and_tool_steps():
    async def double(call, next):
        return 2 * await next(replace(call, arguments={**call.arguments, "a": 10 * call.arguments["a"]}))

    agent = agent_of(ScriptedBackend(Call("add", a="1"), "Done."), tools=[add], hooks=[hook(tool_call=double)])

    assert tool_results((await agent.run("Add.")).messages)[0].text == "22"
    assert (await agent.run("Add.", plan=Plan([Step(id="a", tool="add", args={"a": 2})]))).output == "42"


async def test_a_tool_hook_may_refuse_and_is_under_the_tools_timeout():
    ran = []

    async def guard(call, next):
        if call.arguments["a"] == 1:
            raise ToolError("Not today.")
        await anyio.sleep(60)
        ran.append(await next(call))

    backend = ScriptedBackend([Call("add", a=1), Call("add", a=2)], "Done.")
    result = await agent_of(backend, tools=[tool(add, timeout=2)], hooks=[hook(tool_call=guard)]).run("Add.")

    assert [each.text[:9] for each in tool_results(result.messages)] == ["Not today", "Timed out"]
    assert (ran, result.timing.wall) == ([], about(2))


async def test_the_journal_keeps_what_hooks_return_and_does_not_ask_them_again():
    calls, journal = [], Memory()

    async def mask(call, next):
        calls.append(call.name)
        return f"{await next(call)}".replace("2", "#")

    backend = ScriptedBackend(Call("add", a=1), Turn("late", first_token=9), "done")
    agent = agent_of(backend, tools=[add], hooks=[shouting(stream=False), hook(tool_call=mask)])
    options = {"route": Race("standard"), "run_id": "r", "journal": journal}
    assert (await agent.run("Add.", budget=Budget(seconds=1), **options)).status == "deadline"
    result = await agent.run("Add.", **options)

    assert (result.output, calls, tool_results(result.messages)[0].text[0]) == ("DONE", ["add"], "#")


async def test_a_conversation_runs_the_users_hooks():
    agent = agent_of(ScriptedBackend("Hello."), hooks=[shouting(stream=False)])
    async with agent.conversation() as chat, chat.say("Hi.") as turn:
        assert spoken([event async for event in turn]) == "HELLO."


async def test_a_hooks_own_fault_is_raised_by_the_run():
    async def forgetful(call, next):
        await next(call)

    async def broken(call, next):
        raise KeyError("oops")

    with pytest.raises(ConfigError, match=r"Hook\.model_call returned NoneType"):
        await agent_of(ScriptedBackend("Hi."), hooks=[hook(model_call=forgetful)]).run("Hi.")
    with pytest.raises(KeyError, match="oops"):
        await agent_of(ScriptedBackend(), hooks=[hook(model_call=broken)]).run("Hi.")


@pytest.mark.parametrize(
    "hooks", [Cache(), [Cache], [add], [hook(model_call=lambda call, next: next(call))], [Model("m")]]
)
def test_what_is_not_a_list_of_hooks_is_refused(hooks):
    with pytest.raises(ConfigError, match="hook"):
        agent_of(ScriptedBackend(), hooks=hooks)


async def test_a_cache_does_not_make_drafts_agree():
    agent = agent_of(ScriptedBackend("4"), fast=ScriptedBackend("5", "6"), hooks=[Cache()])
    result = await agent.run("2 + 2?", route=Cascade(Race("fast", "fast", agree=2), "standard"))

    assert result.output == "4"


async def test_a_cached_reply_teaches_the_router_nothing():
    async def p_wrong(runs):
        agent = agent_of(ScriptedBackend("5"), hooks=[Cache()])
        for _ in range(runs):
            (await agent.run("2 + 2?", route="standard", check=lambda answer: False)).feedback(correct=False)
        return (await agent.explain("2 + 2?", route="standard")).forecast.p_wrong

    assert await p_wrong(20) == await p_wrong(1) > await p_wrong(0)


async def test_a_turn_that_a_hook_sends_elsewhere_does_not_take_the_next_with_it():
    async def first_turn_fast(call, next):
        return await next(replace(call, tier="fast") if len(call.messages) == 1 else call)

    standard, fast = ScriptedBackend("Three."), ScriptedBackend(Call("add", a=2))
    agent = agent_of(standard, fast=fast, tools=[add], hooks=[hook(model_call=first_turn_fast)])

    assert (await agent.run("Add.", route="standard")).output == "Three."


async def test_a_hook_may_give_up_on_a_call_and_make_another():
    async def impatient(call, next):
        with anyio.move_on_after(1):
            return await next(call)
        return await next(call)

    backend = ScriptedBackend(Turn("a slow one", seconds=9), "quick")
    result, events = await watch(agent_of(backend, hooks=[hook(model_call=impatient)]), "Go.", check=lambda _: True)

    assert (result.output, spoken(events)) == ("quick", "quick")


async def test_a_call_that_a_hook_refuses_is_no_effect():
    async def refuse(call, next):
        raise ToolError("Not today.")

    agent = agent_of(ScriptedBackend(Call("add", a=1), "Sorry."), tools=[add], hooks=[hook(tool_call=refuse)])

    assert [effect.status for effect in (await agent.run("Add.")).effects] == ["not_started"]
