import anyio
import pytest
from tests.core.strategies.jobs import reader, slow_read
from tests.support import about, agent_of, notices, only, tool_results, watch

from gearshift import ConfigError, Context, Limits, ModelError, Orchestrator, Single, tool
from gearshift.events import ToolStarted
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime

AHEAD = Single("standard", lookahead="fast")


@pytest.mark.parametrize(("guesses", "hits"), [(range(6), 6), ([0, 9, 2, 9, 4, 9], 3), ([9] * 6, 0)])
async def test_right_guesses_save_time_and_wrong_ones_cost_none(guesses, hits):
    agent = agent_of(reader(1), fast=reader(0.2, guesses), tools=[slow_read()])
    result, events = await watch(agent, "Read.", route=AHEAD)

    assert (result.timing.wall, result.trace.saved_seconds) == (about(13 - 0.8 * hits), about(0.8 * hits))
    assert [event.arguments["page"] for event in only(ToolStarted, events)] == list(range(6))
    assert notices(events) == ["lookahead"] * hits
    assert (result.timing.wasted["guess"].calls if hits < 6 else 0, result.cost.calls) == (6 - hits, 14)
    assert result.messages == (await agent.run("Read.", route="standard")).messages
    assert sum(each.seconds for each in result.trace.critical_path) == about(result.timing.wall)


@pytest.mark.parametrize(
    "guesser",
    [ModelError("Down."), RuntimeError("Bug."), Call("read", page="x"), Call("nope"), Turn("a", first_token=99)],
)
async def test_nothing_that_a_guesser_does_matters(guesser):
    agent = agent_of(reader(1), fast=ScriptedBackend(then=guesser), tools=[slow_read()])
    result, events = await watch(agent, "Read.", route=AHEAD)

    assert (result.status, result.timing.wall, notices(events)) == ("ok", about(13), [])


class Cell:
    def __init__(self):
        self.value, self.used = "old", []

        @tool(read_only=True, guessable=True)
        async def get(context: Context, key: str = "") -> str:
            """Get it."""
            value = self.value
            context.once_used(lambda: self.used.append(key))
            await anyio.sleep(0.5)
            return value

        @tool
        async def put() -> str:
            """Change it."""
            self.value = "new"
            return "changed"

        self.tools = [get, put]


async def test_a_guess_is_dropped_when_an_effect_comes_before_the_real_call():
    cell = Cell()
    standard = ScriptedBackend(Turn(calls=[Call("put"), Call("get")], first_token=1), "Done.")
    result = await agent_of(standard, fast=ScriptedBackend(then=Call("get")), tools=cell.tools).run("Go.", route=AHEAD)

    assert tool_results(result.messages)[1].text.startswith("new")


async def test_a_guess_is_dropped_when_another_run_has_an_effect():
    def standard(request):
        if request.messages[1:]:
            return "Done."
        return Turn(calls=[Call(name := request.messages[0].text)], first_token=1 if name == "put" else 2)

    agent = agent_of(ScriptedBackend(then=standard), fast=ScriptedBackend(then=Call("get")), tools=Cell().tools)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: agent.run("put", route="standard"))
        result = await agent.run("get", route=AHEAD)

    assert tool_results(result.messages)[0].text.startswith("new")


async def test_only_reads_are_guessed_and_only_a_used_one_leaves_a_mark():
    cell = Cell()
    fast = ScriptedBackend(then=[Call("put"), Call("get", key="a"), Call("get", key="b")])
    standard = ScriptedBackend(Turn(calls=[Call("get", key="b")], first_token=1), "Done.")
    result = await agent_of(standard, fast=fast, tools=cell.tools).run("Go.", route=AHEAD)

    assert (cell.value, cell.used, result.timing.wall) == ("old", ["b"], about(1))


async def test_a_guess_takes_no_slot_and_no_lock():
    read = tool(slow_read(50), reads="page")

    @tool(writes="page")
    async def write(page: int) -> str:
        """Write."""
        return "written"

    standard = ScriptedBackend(Turn(calls=[Call("write", page=1)], first_token=1), "Done.")
    fast = ScriptedBackend(then=Call("read", page=1))
    agent = agent_of(standard, fast=fast, tools=[read, write], limits=Limits(concurrent_tools=1))

    assert (await agent.run("Go.", route=AHEAD)).timing.wall == about(1)


async def test_a_guess_that_failed_is_made_again_for_real():
    outcomes = iter([OSError("Not yet."), "fine"])

    @tool(read_only=True, guessable=True)
    async def flaky() -> str:
        """Try."""
        if isinstance(outcome := next(outcomes), Exception):
            raise outcome
        return outcome

    standard = ScriptedBackend(Turn(calls=[Call("flaky")], first_token=1), "Done.")
    result = await agent_of(standard, fast=ScriptedBackend(Call("flaky"), "x"), tools=[flaky]).run("Go.", route=AHEAD)

    assert tool_results(result.messages)[0].text == "fine"


@pytest.mark.parametrize("options", [{}, {"read_only": True, "approval": True}, {"read_only": True, "exclusive": True}])
async def test_only_a_plain_read_may_be_guessable(options):
    with pytest.raises(ConfigError, match="guessable"):
        tool(lambda: 1, name="f", guessable=True, **options)


async def test_an_unknown_lookahead_tier_is_named():
    with pytest.raises(ConfigError, match="'fsat'"):
        await agent_of(reader(1), tools=[slow_read()]).run("Read.", route=Single("standard", lookahead="fsat"))


@pytest.mark.parametrize(
    ("guesses", "seconds", "hedged", "on"),
    [(range(6), 1, True, True), ([9] * 6, 1, True, False), (range(6), 0.001, True, False), (range(6), 1, False, False)],
)
async def test_adaptive_guesses_where_that_pays(guesses, seconds, hedged, on):
    models = {"standard": reader(1, hedged=hedged), "fast": reader(0.2, guesses, hedged=hedged)}
    agent = Orchestrator(**{tier: each.model(tier) for tier, each in models.items()}, tools=[slow_read(seconds)])
    routes = [(await agent.run("Read.", plan=False)).steps[0].decision.route for _ in range(10)]

    assert set(routes[4:]) == {AHEAD if on else Single("standard")}


async def test_each_guess_has_a_key_of_its_own():
    served = {}

    @tool(read_only=True, guessable=True)
    async def read(page: int, context: Context) -> str:
        """Read a page, from a service that deduplicates requests."""
        return served.setdefault(context.idempotency_key, f"page {page}")

    result = await agent_of(reader(1), fast=reader(0.2), tools=[read]).run("Read.", route=AHEAD)

    assert [each.text for each in tool_results(result.messages)] == [f"page {page}" for page in range(6)]
