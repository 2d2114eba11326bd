"""A plan is run as its planner meant it, or is sent back."""

import json
import random

import pytest
from tests.core.planning.plans import asked, plan, planned, step, use
from tests.support import notices, watch

from gearshift import Plan, Step, tool
from gearshift.testing import ScriptedBackend

pytestmark = pytest.mark.looptime
REPAIRED = plan(step("mended"))


class Office:
    """An invoice to fetch, and letters to send."""

    def __init__(self):
        self.sent = []

        @tool(read_only=True)
        async def fetch() -> dict[str, int]:
            """Fetch the invoice."""
            return {"total": 40}

        async def send(body: object, copy: object = None) -> str:
            """Send a letter."""
            self.sent.append(body if copy is None else (body, copy))
            return "sent"

        self.tools = [fetch, send]

    async def follow(self, reply):
        """What the planner was told to repair, if anything."""
        planner = ScriptedBackend(reply, REPAIRED)
        self.model = ScriptedBackend(then=lambda request: f"{request.step_id} done")
        self.result = await planned(planner, self.model, tools=self.tools).run("go", plan=True, route="standard")
        assert self.result.status == "ok"
        return planner.requests[1].messages[-1].text if len(planner.requests) > 1 else None


def letter(body, **more):
    return plan(use("inv", "fetch"), use("out", "send", body=body) | more)


@pytest.mark.parametrize(
    "written", ["${inv}", "{inv}", "{{inv}}", "{{ inv }}", "$inv", "${ inv }", "${{inv}}", "$(inv)"]
)
async def test_a_whole_reference_in_another_spelling_is_filled_in(written):
    office = Office()
    assert await office.follow(letter([written, written.replace("inv", "inv.total")])) is None
    assert office.sent == [[{"total": 40}, 40]]


@pytest.mark.parametrize(
    "written",
    [
        "${steps.inv.result}",
        "{{steps.inv.output}}",
        "${steps['inv']}",
        "{steps[0].total}",
        "{inv.result}",
        "inv.output",
        "${inv_result}",
        "${Inv}",
        "${invoice}",
        "${item}",
        "<result of step inv>",
        "{{ inv | tojson }}",
        "Pay {inv.total} now.",
        "Pay $inv.",
        "Pay ${invs.total} now.",
        "{{INV}}",
        "${INV.total}",
        "The result of step inv",
        {"${inv.total}": "due"},
    ],
)
async def test_a_doubtful_reference_reaches_no_tool(written):
    office = Office()
    assert "Step 'out'" in await office.follow(letter(written))
    assert office.sent == []


@pytest.mark.parametrize(
    "text", ["$5", "It is $5.", "${HOME}", "$HOME/x", "${user.name} is", "{name}", '{"inv": 1}', "<inv>x</inv>", "inv"]
)
async def test_plain_text_stays_text(text):
    office = Office()
    steps = [use(name, "fetch") for name in ("inv", "home", 5)]
    assert await office.follow(plan(*steps, use("out", "send", body=text))) is None
    assert office.sent == [text]


@pytest.mark.parametrize(
    ("written", "repaired"),
    [("{{previous_result}}", True), ("Pay ${invoice.total}.", True), ("Dear {{name}},", False), ("${HOME}", False)],
)
async def test_a_placeholder_for_a_step_that_is_needed_and_not_used_reaches_no_tool(written, repaired):
    office = Office()
    await office.follow(plan(use("get_invoice", "fetch"), use("out", "send", "get_invoice", body=written)))
    assert office.sent == ([] if repaired else [written])


async def test_a_blank_each_does_not_drop_its_step():
    office = Office()
    assert await office.follow(plan(step("a", each=[]))) is None
    assert office.result.output == "a done"


async def test_a_users_own_plan_is_taken_as_it_is_written():
    office = Office()
    steps = [Step(id="inv", tool="fetch"), Step(id="out", tool="send", args={"body": "{inv} ${item}"}, needs=["inv"])]
    await planned(ScriptedBackend(), tools=office.tools).run("go", plan=Plan(steps))
    assert office.sent == ["{inv} ${item}"]


@pytest.mark.parametrize("written", ["It is ${sum}.", "{{sum}}", "$sum"])
async def test_a_revision_cannot_use_a_step_that_failed(written):
    office = Office()
    first = plan(use("inv", "fetch"), use("sum", "send", body="${inv.lost}"))
    planner = ScriptedBackend(first, plan(use("out", "send", body=written)), REPAIRED)
    _, events = await watch(planned(planner, tools=office.tools), "go", plan=True)
    assert (office.sent, notices(events)) == ([], ["replan", "plan_repair"])


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        (letter("x", condition="inv.total > 100"), "'condition'"),
        (letter("x", copy="boss"), "'copy'"),
        (letter("x", arguments={"body": "y"}), "twice"),
        (letter("x", description={"copy": "boss"}), "'description'"),
        (letter("x", output={"type": "string"}), '"output"'),
        (letter("x", task="Only if ${inv.total} is over 100."), '"task"'),
        (letter("${item}", each=["inv"]), '"each": "${inv}"'),
        (plan(step("a", output={"anyOf": [{"$ref": "#/x"}]})), "$ref"),
        (plan(step("a", args={"to": "boss"})), '"args"'),
        (plan(step("a", check_args={"word": "tea"})), '"check_args"'),
        (plan(step("a"), {"id": "next", "replan": True}), "needs"),
        (letter("x") | {"answer": "${inv}"}, '"answer"'),
        ({"if": "it is due"} | letter("x"), '"if"'),
        (f"{json.dumps(letter('x'))}\nNo, rather:\n{json.dumps(letter('y'))}", '"steps"'),
    ],
)
async def test_what_is_not_understood_is_sent_back(reply, fault):
    office = Office()
    assert fault in await office.follow(reply)
    assert office.sent == []


SPELLINGS = ["${%s}"] * 8 + ["{%s}", "{{%s}}", "{{ %s }}", "$%s", "${steps.%s}", "{{steps.%s}}", "<result of %s>"]
REMARKS = [{}, {}, {"description": "A step."}, {"reason": "It is needed."}, {"check": None, "when": ""}]
DEMANDS = [{"if": "it rains"}, {"retries": 2}, {"copy": "boss"}, {"parallel": False}, {"inputs": ["x"]}]


def scribble(chance):
    """A plan as some model might write it, the letters that it means, and whether it holds what cannot be honoured."""

    def refer(path):
        return chance.choice(SPELLINGS) % path

    def key(*names):
        return chance.choice([names[0], *names])

    source, text = chance.choice(["inv", "step1", "get-invoice", "fetch_1"]), chance.choice(["$5", "${HOME}", "{x}"])
    body, meant = chance.choice(
        [(refer(source), {"total": 40}), (f"{text} and {refer(source + '.total')} due", f"{text} and 40 due")]
    )
    steps = [
        {"id": source, "tool": "fetch", key("args", "arguments"): {}},
        {"id": "out", "tool": "send", key("args", "arguments", "parameters"): {"body": body}},
        {"id": "all", "tool": "send", key("each", "for_each"): ["al", "bo"], "args": {"body": refer("item")}},
        {"id": "end", "task": f"Tell of {refer(source + '.total')}!", key("needs", "depends_on"): ["out", "all"]},
    ]
    if chance.random() < 0.5:
        steps[1][key("needs", "depends_on", "after")] = chance.choice([source, [source]])
    steps = [each | chance.choice(REMARKS) for each in steps]
    if demanding := chance.random() < 0.15:
        chance.choice(steps).update(chance.choice(DEMANDS))
    if chance.random() < 0.3:
        chance.shuffle(steps)
    whole = chance.choice([plan(*steps), {"thought": "Easy."} | plan(*steps), {"plan": plan(*steps)}])
    written = json.dumps(whole, indent=chance.choice([None, 2]))
    return chance.choice(["%s", "Here it is:\n```json\n%s\n```"]) % written, [meant, "al", "bo"], demanding


async def test_plans_as_models_write_them_run_as_meant_or_are_sent_back():
    ran = 0
    for seed in range(200):
        (reply, meant, demanding), office = scribble(random.Random(seed)), Office()
        if await office.follow(reply):
            assert office.sent == [], reply
            continue
        ran += 1
        assert not demanding and sorted(office.sent, key=str) == sorted(meant, key=str), reply
        assert all(text in asked(office.model, "end") for text in ("Tell of 40!", "step out", "step all")), reply
    assert 50 < ran < 150
