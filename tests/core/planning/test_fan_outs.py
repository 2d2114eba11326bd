"""Steps that run once for each item of a list."""

import anyio
import pytest
from tests.core.planning.plans import asked, plan, planned, slowly, starts, step, use
from tests.support import about, agent_of, notices, only, seen, statuses, watch

from gearshift import Budget, Cascade, Limits, Orchestrator, Plan, PlanError, Result, Step, ToolError, tool
from gearshift.events import StepProgress
from gearshift.testing import ScriptedBackend, Turn

pytestmark = pytest.mark.looptime


@tool(read_only=True)
async def search(count: int) -> list[dict[str, str]]:
    """Find pages."""
    await anyio.sleep(1)
    return [{"url": f"u{number}", "title": f"Title {number}"} for number in range(count)]


@tool(read_only=True)
async def wait(seconds: int) -> int:
    """Wait."""
    await anyio.sleep(seconds)
    return seconds


def echo(request):
    return Turn(request.messages[-1].text.splitlines()[-1], first_token=2)


def found(count):
    return Step(id="found", tool=search, args={"count": count})


async def test_items_run_side_by_side_and_keep_their_order():
    steps = [Step(id="w", tool=wait, args={"seconds": "${item}"}, each=[3, 1, 2])]
    result, events = await watch(agent_of(ScriptedBackend()), "go", plan=Plan(steps), output=list[int])
    assert (result.status, result.output, result.timing.wall) == ("ok", [3, 1, 2], about(3))
    assert list(statuses(result)) == ["w", "w[0]", "w[1]", "w[2]"]
    assert [(each.done, each.total) for each in only(StepProgress, events)] == [(0, 3), (1, 3), (2, 3), (3, 3)]
    assert list(result.timing.by_step) == ["w"] and result.timing.by_step["w"].wall == about(3)
    assert Result.model_validate_json(result.model_dump_json()).steps == result.steps


async def test_fifty_results_are_summarised_within_the_critical_path_on_one_planner_call():
    summarise = step("sum", "found", task="${item.title}", each="${found}")
    steps = plan(use("found", "search", count=50), summarise, step("merge", "sum"))
    model, planner = ScriptedBackend(then=echo), ScriptedBackend(Turn(steps, first_token=3))
    result = await planned(planner, model, tools=[search]).run("go", plan=True)
    assert (result.status, len(planner.requests), len(model.requests)) == ("ok", 1, 51)
    assert result.timing.wall <= 1.03 * (3 + 1 + 2 + 2)
    assert result.steps[1].output == [f"Title {number}" for number in range(50)]
    assert sum(each.seconds for each in result.trace.critical_path if each.span) == about(8)
    assert "Title 8" not in asked(model, "sum[7]")


async def test_an_item_that_the_task_does_not_mention_is_added_to_it():
    model = ScriptedBackend(then=echo)
    steps = [Step(id="tone", task="Choose."), Step(id="t", task="Translate.", each=["oui", "non"], needs=["tone"])]
    result = await agent_of(model).run("go", plan=Plan(steps), output=list[str])
    assert result.output == ["oui", "non"]
    assert "Result of step tone" in asked(model, "t[1]")


async def test_each_item_is_routed_and_checked_on_its_own():
    def names(answer: str, url: str) -> bool:
        return url in answer

    fast = ScriptedBackend(then=lambda request: "u0 u2")
    each = Step(id="r", task="Read.", each="${found}", check=names, check_args={"url": "${item.url}"})
    agent = agent_of(ScriptedBackend("u1"), fast=fast)
    result = await agent.run("go", plan=Plan([found(3), each]), route=Cascade("fast", "standard"))
    assert [each.model for each in result.steps[2:]] == ["fast", "standard", "fast"]


async def test_items_share_the_money_the_risk_and_the_time():
    contexts = []
    model = ScriptedBackend(then=echo).model(price=(1, 1))
    agent = Orchestrator(standard=model, policy=lambda context: contexts.append(context) or "standard")
    steps = [Step(id="r", task="Read.", each=list("abcd")), Step(id="m", task="Merge ${r}.")]
    await agent.run("go", plan=Plan(steps), budget=Budget(usd=1, risk=0.5, seconds=60))
    assert [each.usd_left for each in contexts] == pytest.approx([0.2] * 4 + [1], abs=0.01)
    assert contexts[0].risk == pytest.approx(1 - 0.5 ** (1 / 5)) and contexts[0].seconds_left < 59


@pytest.mark.parametrize(("usd", "seconds"), [(0.2, 2), (0.1, 4), (0.03, 8)])
async def test_under_a_usd_cap_items_still_run_side_by_side(usd, seconds):
    model = ScriptedBackend(then=Turn("word " * 100, first_token=2)).model(price=(1, 4))
    steps = [Step(id="r", task="Read.", each=list(range(20)))]
    result = await Orchestrator(standard=model).run("go", plan=Plan(steps), budget=Budget(usd=usd))
    assert (result.status, result.cost.calls) == ("ok", 20)
    assert result.timing.wall <= seconds + 0.05


async def test_an_item_whose_reply_is_over_its_share_is_given_more():
    model = ScriptedBackend(then=lambda request: "word " * (4_000 if request.step_id == "r[0]" else 10))
    steps = [Step(id="r", task="Read.", each=list(range(20)))]
    agent = Orchestrator(standard=model.model(price=(1, 4)))
    result = await agent.run("go", plan=Plan(steps), budget=Budget(usd=0.1), output=list[str])
    assert (result.status, len(result.output[0].split())) == ("ok", 4_000)


async def test_an_empty_list_gives_an_empty_list():
    steps = [found(0), Step(id="r", task="Read.", each="${found}")]
    result = await agent_of(ScriptedBackend()).run("go", plan=Plan(steps), output=list[str])
    assert (result.status, result.output) == ("ok", [])


@pytest.mark.parametrize(
    ("listed", "fault"),
    [
        ({"a": 1}, "must be a list, and ${l} is a dict"),
        ("tea, coffee", "is a str: tea, coffee"),
        ('Pick from ["a", "b"] as you like', "is a str"),
        (list(range(6)), "6 items, and the most is 5 (Limits.items)"),
    ],
)
async def test_a_value_that_is_no_list_or_too_long_is_put_to_the_planner(listed, fault):
    def lister() -> object:
        """List."""
        return listed

    planner = ScriptedBackend(plan(use("l", "lister"), step("r", each="${l}")), plan(step("r", "l")))
    result = await planned(planner, tools=[lister], limits=Limits(items=5)).run("go", plan=True)
    assert fault in planner.requests[1].messages[-1].text
    assert (result.status, result.output) == ("ok", "r done")


async def test_a_list_that_a_text_step_wrote_as_json_is_a_list():
    model = ScriptedBackend('```json\n["a", "b"]\n```', then=echo)
    steps = [Step(id="l", task="List."), Step(id="r", task="${item}", each="${l}")]
    assert (await agent_of(model).run("go", plan=Plan(steps), output=list[str])).output == ["a", "b"]


class Post:
    def __init__(self, **failures):
        self.sent = []

        async def send(to: str) -> None:
            """Send a letter."""
            if failures.get(to):
                failures[to] -= 1
                raise ToolError("No such street.")
            self.sent.append(to)

        self.send = send


async def test_a_failed_item_is_named_and_the_others_finish():
    post = Post(bo=1)
    steps = [Step(id="s", tool=post.send, args={"to": "${item}"}, each=["al", "bo", "cy"]), Step(id="z", task="${s}")]
    result = await agent_of(ScriptedBackend()).run("go", plan=Plan(steps))
    assert (result.status, post.sent) == ("partial", ["al", "cy"])
    assert "1 of 3 items" in result.reason and "s[1] (bo): " in result.reason and "No such street" in result.reason
    assert statuses(result) == {"s": "failed", "s[0]": "ok", "s[1]": "failed", "s[2]": "ok", "z": "skipped"}


@pytest.mark.parametrize("id", ["s", "again"])
async def test_revisions_do_not_run_finished_items_again(id):
    post = Post(bo=2)
    first, again = (plan(use(name, "send", each=["al", "bo", "al"], to="${item}")) for name in ("s", id))
    broken = plan(use(id, "send", each="${s.names}", to="${item}"))
    planner = ScriptedBackend(first, broken, again, plan(use(id, "send", each=["bo", "al", "al", "di"], to="${item}")))
    result = await planned(planner, tools=[post.send]).run("go", plan=True)
    assert (result.status, result.output, post.sent) == ("ok", "answer done", ["al", "al", "bo", "di"])


@pytest.mark.parametrize(
    ("left", "whole"), [(["bo"], ["al", "bo", "cy"]), (["bob"], ["al", "bob", "cy"]), ([], ["al", "cy"])]
)
async def test_a_revision_that_lists_only_what_is_left_keeps_the_finished_results(left, whole):
    post = Post(bo=1)

    async def send(to: str) -> str:
        """Send a letter."""
        await post.send(to)
        return to

    planner = ScriptedBackend(*(plan(use("s", "send", each=each, to="${item}")) for each in (["al", "bo", "cy"], left)))
    result = await planned(planner, tools=[send]).run("go", plan=True, output=list[str])
    assert (result.output, post.sent) == (whole, ["al", "cy", *left])


async def test_a_revision_does_not_repeat_an_item_that_may_have_taken_effect():
    sent = []

    @tool(timeout=1)
    async def send(to: str) -> None:
        """Send a letter."""
        sent.append(to)
        await anyio.sleep(5 * (to == "bo"))

    planner = ScriptedBackend(then=plan(use("s", "send", each=["al", "bo", "cy"], to="${item}")))
    result = await planned(planner, tools=[send]).run("go", plan=True)
    assert (result.status, sent) == ("partial", ["al", "bo", "cy"])
    assert "s[1] (bo): Its call may have taken effect" in result.reason


async def test_a_fan_out_whose_answer_was_refused_is_done_afresh():
    model = ScriptedBackend(then=lambda request: "second" if "Better" in seen(request) else "first")
    planner = ScriptedBackend(*(plan(step("r", each=["a"], task=task)) for task in ("Say.", "Better.")))
    result = await planned(planner, model).run("go", plan=True, output=list[str], check=lambda said: said != ["first"])
    assert (result.status, result.output) == ("ok", ["second"])


async def test_items_with_effects_wait_for_the_whole_plan():
    post = Post()
    bad = slowly(use("s", "send", each=["al"], to="${item}"), step("z", "nothing"))
    planner = ScriptedBackend(bad, slowly(use("s", "send", each=["bo"], to="${item}")))
    result, events = await watch(planned(planner, tools=[post.send]), "go", plan=True)
    assert (post.sent, notices(events), starts(result, "tool")["s[0]"]) == (["bo"], ["plan_repair"], about(20))


async def test_a_deadline_keeps_the_items_that_finished():
    steps = [Step(id="w", tool=wait, args={"seconds": "${item}"}, each=[1, 9])]
    result = await agent_of(ScriptedBackend()).run("go", plan=Plan(steps), budget=Budget(seconds=5))
    assert (result.status, result.output) == ("deadline", None)
    assert [(each.status, each.output) for each in result.steps] == [
        ("cancelled", None),
        ("ok", 1),
        ("cancelled", None),
    ]


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"task": "Do.", "each": "found"}, "must be a list, or one reference"),
        ({"task": "Do.", "each": "${lost}"}, "needs a step that does not exist"),
        ({"tool": "wait", "args": {"seconds": 1}, "each": [1]}, "the same call for each item"),
        ({"replan": True, "each": [1]}, "can have no each"),
    ],
)
def test_a_fan_out_that_cannot_work_is_refused_at_once(fields, fault):
    with pytest.raises(PlanError, match=fault):
        Plan([found(1), Step(id="r", **fields)])
