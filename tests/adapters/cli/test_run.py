import asyncio
import json
import os
import pty
import signal
from contextlib import suppress

import pytest
from tests.provider import Answer, Failure

from gearshift import Result

HOSTILE = "a\x1b]0;title\x07 [bold]b[/] \x9b2J\r\nend"


async def test_a_piped_answer_is_exact_and_the_rest_goes_to_stderr(gearshift, provider, models, monkeypatch):
    monkeypatch.setenv("GEARSHIFT_API_KEY", "key-for-this-server")
    provider.play(HOSTILE)
    ended = await gearshift("run", "-", *models, "--route", "standard", stdin="\ufeffGrüß me".encode())
    assert (ended.status, ended.out) == (0, HOSTILE)
    assert "main: standard (pinned)" in ended.err
    assert "inference" in ended.err and "1 model call" in ended.err and "\x1b" not in ended.err
    assert provider.last.body["model"] == "org/large"
    assert provider.last.body["messages"][-1]["content"] == "Grüß me"
    assert provider.last.key == "key-for-this-server"


async def test_a_terminal_gets_the_answer_made_safe(gearshift, provider, models):
    provider.play(HOSTILE)
    screen, terminal = pty.openpty()
    ended = await gearshift("run", "Hi", *models, stdout=terminal, stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    assert ended.status == 0
    assert b"a\\x1b]0;title\\x07 [bold]b[/] \\x9b2J\r\nend\r\n" in shown
    assert shown.rfind(b"\x1b[?25h") > shown.rfind(b"\x1b[?25l") >= 0, "the spinner must give the cursor back"


async def test_one_log_of_a_planned_run_keeps_the_answer_on_its_own_line(gearshift, provider, models):
    steps = [{"id": "look", "task": f"Look {HOSTILE}"}, {"id": "tell", "task": "Tell", "needs": ["look"]}]
    provider.play(json.dumps({"steps": steps}), "Seen.", "It is dry.")
    ended = await gearshift("run", "Hi", *models, "--plan", stderr=asyncio.subprocess.STDOUT)
    assert ended.status == 0
    assert "It is dry." in ended.out.splitlines()
    assert "look: Look a\\x1b]0;title\\x07 [bold]b[/]" in ended.out
    assert "tell: (after look) Tell" in ended.out
    assert "Seen." not in ended.out and "\x1b" not in ended.out


async def test_json_is_the_result_and_a_policy_is_found_in_this_folder(gearshift, provider, models, tmp_path):
    (tmp_path / "mine.py").write_text("def hasty(context):\n    return 'fast'\n")
    provider.play(HOSTILE)
    ended = await gearshift("run", "Hi", *models, "--json", "--policy", "mine:hasty")
    result = Result[str].model_validate_json(ended.out)
    assert (ended.status, result.output, provider.last.body["model"]) == (0, HOSTILE, "small")
    assert ended.out.isascii()


async def test_a_missed_deadline_fails_and_prints_the_best_answer_once(gearshift, provider, models):
    provider.play("A draft.", *[Answer("never", first_token=60)] * 10)
    ended = await gearshift("run", "Hi", *models, "--route", "ensemble", "--seconds", "1")
    assert (ended.status, ended.out) == (1, "A draft.")
    assert "deadline" in ended.err


async def test_a_provider_failure_ends_with_one_safe_line(gearshift, provider, models):
    provider.play(*[Failure(400, "no such\nmodel \x1b[2J")] * 2)
    ended = await gearshift("run", "Hi", *models)
    assert (ended.status, ended.out) == (1, "")
    last = ended.err.splitlines()[-1]
    assert last.startswith("gearshift: ") and "no such model" in last
    assert "Traceback" not in ended.err and "\x1b" not in ended.err


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
async def test_a_signal_stops_a_streaming_run_cleanly(start, provider, models, number, status):
    provider.play(Answer("Once upon a time", fault="stall", after=2))
    process = await start("run", "Hi", *models)
    await process.stdout.readuntil(b"Once")
    process.send_signal(number)
    _, err = await process.communicate()
    assert process.returncode == status
    assert b"1 model call" in err and b"Traceback" not in err and b"Unclosed" not in err
    assert err.endswith((b"gearshift: interrupted\n", b"gearshift: terminated\n"))
    await asyncio.wait_for(provider.last.disconnected.wait(), 5)


async def test_a_second_signal_ends_a_run_that_is_stuck(start, models, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import time\nasync def stuck(context):\n    print('stuck', flush=True)\n    while True: time.sleep(0.05)\n"
    )
    process = await start("run", "Hi", *models, "--policy", "mine:stuck")
    await process.stdout.readuntil(b"stuck")
    process.send_signal(signal.SIGINT)
    process.send_signal(signal.SIGTERM)
    assert await asyncio.wait_for(process.wait(), 10) in (130, 143)


async def test_a_closed_pipe_is_quiet(gearshift, provider, models):
    provider.play(Answer("Once upon a time", fault="stall", after=2))
    reader, writer = os.pipe()
    os.close(reader)
    ended = await gearshift("run", "Hi", *models, stdout=writer)
    os.close(writer)
    assert ended.status == 141
    assert all(" route " in line or "Starting" in line for line in ended.err.splitlines())
