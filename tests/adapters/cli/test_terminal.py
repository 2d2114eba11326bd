import re
import sys
import unicodedata

import pytest

from gearshift import Orchestrator, Plan, Step, ToolError
from gearshift.testing import ScriptedBackend
from gearshift_adapters.terminal import print_summary, printable, watch
from gearshift_adapters.terminal.answer import AnswerWriter


def test_no_control_character_survives_and_ordinary_text_does():
    shown = printable("".join(map(chr, range(sys.maxunicode + 1))))
    assert {each for each in shown if unicodedata.category(each) in ("Cc", "Cs")} == {"\t", "\n"}
    assert printable("\u202egnp.exe") == "\\u202egnp.exe"
    assert printable("naïve\t日本語 👩‍🔬\n") == "naïve\t日本語 👩‍🔬\n"


@pytest.mark.parametrize(
    ("streamed", "whole"),
    [("", "Dry."), ("Dr", "Dry."), ("Dry.", "Dry."), ("So: Dry.", "So: Dry."), ("We", "We\nDry.")],
)
def test_the_best_answer_is_written_once(capsys, streamed, whole):
    answer = AnswerWriter()
    answer.write(streamed)
    answer.complete("Dry.")
    assert capsys.readouterr().out == whole


@pytest.mark.looptime
async def test_watch_and_the_summary_write_plain_text_to_stderr(capsys):
    async def weather(city: str) -> str:
        """The weather."""
        raise ToolError("[/red] \x1b[2J down")

    plan = Plan(steps=[Step(id="ask", tool=weather, args={"city": "Oslo"}), Step(id="greet", task="Greet")])
    agent = Orchestrator(standard=ScriptedBackend(then="Hello.").model(), tools=[weather])
    async with agent.stream("Hi", plan=plan, route="standard") as run:
        result = await watch(run)
    print_summary(result)
    out, err = capsys.readouterr()
    assert (out, result.status) == ("", "partial")
    assert "ask: weather(city='Oslo')" in err and "[/red] \\x1b[2J down" in err
    assert ["greet", "standard", "scripted", "ok"] in [line.split() for line in err.splitlines()]


@pytest.mark.looptime
async def test_a_fan_out_is_one_step_with_its_progress_and_only_a_failed_item_has_a_line(capsys):
    async def fetch(page: int) -> str:
        """Fetch a page."""
        if page == 7:
            raise ToolError("It is gone.")
        return "text"

    plan = Plan([Step(id="get", tool=fetch, args={"page": "${item}"}, each=list(range(40)))])
    async with Orchestrator(standard=ScriptedBackend().model()).stream("Fetch.", plan=plan) as run:
        print_summary(await watch(run))
    err = capsys.readouterr().err
    assert re.findall(r"get: (\d+) of 40", err) == ["0", "10", "20", "30"]
    assert set(re.findall(r"get\[\d+\]", err)) == {"get[7]"}
    assert "39 of 40" in err and "It is gone." in err
