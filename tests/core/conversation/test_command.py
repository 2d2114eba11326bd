"""`gearshift chat` and the example."""

import asyncio
import os
import pty
import re
import runpy
from pathlib import Path

from tests.adapters.cli.conftest import _own_surroundings, gearshift, models, provider, start
from tests.provider import Answer, Call, Failure

from gearshift.testing import ScriptedBackend

__all__ = ["_own_surroundings", "gearshift", "models", "provider", "start"]


async def test_each_line_is_a_timed_turn_and_a_file_carries_it_on(gearshift, provider, models):
    provider.play("Hello.", "Noon.", "You asked the time.")
    first = await gearshift("chat", *models, "--file", "talk.json", stdin=b"Hi\n\nTime?")
    assert (first.status, first.out) == (0, "Hello.\nNoon.\n")
    assert len(re.findall(r"first text in [\d,]+ ms", first.err)) == 2
    await gearshift("chat", *models, "--file", "talk.json", stdin=b"What did I ask?\n")
    assert [each["content"] for each in provider.last.body["messages"][1:3]] == ["Hi", "Hello."]


async def test_background_work_is_waited_for_and_brought_in(gearshift, provider, models):
    def respond(exchange):
        if "tools" not in exchange.body:
            return Answer("Rail.", first_token=0.3)
        return "Take the train." if "Rail." in str(exchange.body) else "On it."

    provider.play(Answer(calls=[Call("work_in_background", {"task": "Compare."})]))
    provider._respond = respond
    ended = await gearshift("chat", *models, stdin=b"Rail or air?\n")
    assert (ended.status, ended.out.splitlines()[-1]) == (0, "Take the train.")
    assert not any(each.refusal for each in provider.exchanges)


async def test_a_failed_turn_is_shown_and_the_rest_go_on(gearshift, provider, models):
    provider.play(Failure(400, "not \x1b[2J today"), "Back.")
    ended = await gearshift("chat", *models[:4], stdin=b"One\nTwo\n")
    assert (ended.status, ended.out, "today" in ended.err, "\x1b" in ended.err) == (1, "Back.\n", True, False)


async def test_a_file_of_another_kind_is_left_alone(gearshift, models):
    Path("notes.txt").write_text("mine")
    ended = await gearshift("chat", *models, "--file", "notes.txt")
    assert (ended.status, "not a saved conversation" in ended.err, Path("notes.txt").read_text()) == (1, True, "mine")


async def test_on_a_terminal_a_new_line_interrupts(start, provider, models):
    provider.play(Answer("Once upon a time", fault="stall"), "Yes?")
    keyboard, terminal = pty.openpty()
    try:
        process = await start("chat", *models, stdin=terminal)
        os.write(keyboard, b"A tale\n")
        await process.stdout.readuntil(b"Once")
        os.write(keyboard, b"Wait\n")
        await process.stdout.readuntil(b"Yes?")
        os.write(keyboard, b"\x04")
        _, err = await process.communicate()
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert (process.returncode, b"interrupted" in err) == (0, True)
    await asyncio.wait_for(provider.exchanges[0].disconnected.wait(), 5)


async def test_the_example_asks_only_the_specialist_concerned(monkeypatch, capsys):
    backend = ScriptedBackend(then=lambda request: re.search(r"Facts: (.*)", request.system)[1])
    monkeypatch.setattr("gearshift_adapters.models.presets.load", lambda name: {"fast": backend.model()})
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples/voice_assistant.py"))
    await example["take_call"](example["SAMPLE"], "auto", 0.5)
    out = capsys.readouterr().out
    assert re.findall(r"first text in \d+ ms, (.*)]", out) == ["prepared", "dining", "travel", "prepared"]
    assert "Desk: The airport is 12.5 km away.\n" in out
