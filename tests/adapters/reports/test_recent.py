"""The command line keeps each run's trace for `gearshift report`."""

import asyncio
import signal
import sys
from pathlib import Path

import pytest
from tests.core.telemetry import workloads
from tests.provider import Answer, Failure, Provider

from gearshift import Trace
from gearshift_adapters.reports.files import KEPT, RecentTraces


@pytest.fixture
def run():
    """`gearshift run` in a process of its own. It is interrupted if the answer stalls."""

    async def run(reply, *arguments):
        async with Provider() as provider:
            provider.play(reply)
            command = "-m", "gearshift_adapters.cli", "run", "A secret", "--base-url", f"{provider.url}/v1"
            pipes = dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.PIPE)
            process = await asyncio.create_subprocess_exec(sys.executable, *command, "--fast", "m", *arguments, **pipes)
            if getattr(reply, "fault", None) == "stall":
                await process.stdout.readuntil(b"Once")
                process.send_signal(signal.SIGINT)
            out, err = await process.communicate()
            assert b"Traceback" not in err
            return process.returncode, out.decode()

    return run


@pytest.mark.parametrize(
    ("reply", "exit_status", "status"),
    [
        ("Done.", 0, "ok"),
        (Failure(400, "no"), 1, "partial"),
        (Answer("Once upon", fault="stall", after=2), 130, "cancelled"),
    ],
)
async def test_a_bare_report_shows_the_last_run_however_it_ended(run, report, user_state, reply, exit_status, status):
    assert (await run(reply))[0] == exit_status
    assert report().stdout.splitlines()[1].split()[:2] == ["status", f"{status},"]
    (kept,) = user_state.glob("traces/*")
    assert "secret" not in kept.read_text()


async def test_state_names_another_folder(run, report, user_state):
    await run("Done.", "--state", "mine")
    assert "1 model call" in report("--state", "mine").stdout
    assert Path("mine/learning.sqlite").exists() and not user_state.exists()


@pytest.mark.parametrize("blocked", ["traces", ""])
async def test_a_failure_to_save_does_not_fail_the_run(run, user_state, blocked):
    (user_state / blocked).parent.mkdir(exist_ok=True)
    (user_state / blocked).write_text("a file, where a folder should be")
    assert await run("Done.") == (0, "Done.")


def test_only_the_newest_are_kept_and_other_files_are_left_alone(record, report, user_state):
    spans, keep = Trace.load(record(workloads.retry)).spans, RecentTraces(user_state)
    keep(Trace("first", spans))
    mine = user_state / "traces" / "a.json"
    mine.touch()
    for number in range(KEPT):
        keep(Trace(f"../{number}", spans))
    assert mine.exists() and len(list(mine.parent.iterdir())) == KEPT + 1
    assert report().stdout.startswith(f"Run ../{KEPT - 1}\n")
    assert report("--last", 3).stdout.startswith("3 runs\n")
    assert report("--last", 1_000).stdout.startswith(f"{KEPT} runs\n")


def test_traces_in_subfolders_are_reported_too(record, report, tmp_path):
    spans = Trace.load(record(workloads.retry)).spans
    for name in "a.json", "day/b.json", "day/late/c.JSON":
        (tmp_path / "all" / name).parent.mkdir(exist_ok=True)
        Trace(name, spans).save(tmp_path / "all" / name)
    assert report(tmp_path / "all").stdout.startswith("3 runs\n")
