import asyncio
import os
import pty
import signal
import subprocess
import sys

import pytest
from tests.adapters.coding.helpers import fill, until
from tests.provider import Answer, Call, Provider

from gearshift_adapters.coding.tampering import changed_tests

FIX = Answer(calls=[Call("write_file", {"path": "f", "text": "fixed\r\n"})])


@pytest.fixture
async def provider():
    async with Provider() as provider:
        yield provider


@pytest.fixture
async def start(provider, root, tmp_path):
    fill(root, {"f": "bug\n"})
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TMPDIR": os.environ["TMPDIR"], "TERM": "xterm"}
    command = [sys.executable, "-P", "-m", "gearshift_adapters.cli", "code", "Fix it.", "--route", "standard"]
    command += ["--base-url", f"{provider.url}/v1", "--standard", "model"]
    started = []

    async def start(*arguments, **streams):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        started.append(await asyncio.create_subprocess_exec(*command, *arguments, cwd=root, env=env, **streams))
        return started[-1]

    yield start
    for process in started:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def converse(start, answers, *arguments):
    """Run the command on a terminal, answer its questions, and return all that it showed."""
    screen, terminal = pty.openpty()
    os.write(screen, b"y\n")
    process, shown = await start(*arguments, stdin=terminal, stderr=terminal), bytearray()
    loop = asyncio.get_running_loop()
    loop.add_reader(screen, lambda: shown.extend(os.read(screen, 4096)))
    try:
        for count, answer in enumerate(answers, 1):
            await until(lambda count=count: shown.count(b"why not: ") == count)
            os.write(screen, answer)
        await process.communicate()
    finally:
        loop.remove_reader(screen)
        os.close(screen)
        os.close(terminal)
    return shown


async def test_with_no_terminal_commands_are_refused_and_the_diff_is_exact(start, provider, root):
    provider.play(Answer(calls=[Call("shell", {"command": "touch made"})]), FIX, "Fixed it.")
    process = await start("--test", "grep fixed f")
    out, err = await process.communicate()
    assert process.returncode == 0 and (root / "f").read_bytes() == b"fixed\r\n" and not (root / "made").exists()
    assert out == b"diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1,1 +1,1 @@\n-bug\n+fixed\r\n"
    assert b"no terminal" in err and b"--yes" in err and b"Fixed it." in err


async def test_passing_by_changing_the_tests_is_called_out(start, provider, root):
    fill(root, {"tests/run.sh": "exit 1"})
    provider.play(Answer(calls=[Call("shell", {"command": "echo true > tests/run.sh"})]), "Fixed it.")
    _, err = await (await start("--test", "sh tests/*.sh", "--yes")).communicate()
    assert err.endswith(b"were changed: tests/run.sh\n")


async def test_an_interrupted_run_keeps_a_patch_that_applies_as_told(start, provider, root, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    provider.play(FIX, "Fixed it.")
    process = await start("--test", f"grep fixed f && touch {tmp_path}/testing && sleep 600")
    await until((tmp_path / "testing").exists)
    process.send_signal(signal.SIGINT)
    _, err = await process.communicate()
    assert process.returncode == 130 and (root / "f").read_text() == "bug\n"
    subprocess.run(err.decode().split("To apply it: ")[1].splitlines()[0], shell=True, cwd=root, check=True)
    assert (root / "f").read_bytes() == b"fixed\r\n"


async def test_a_prompt_shows_the_whole_command_and_waits_for_its_own_answer(start, provider, root):
    commands = ["touch refused #\r\x1b[2Kls\u200b\necho [red]", "touch allowed", "touch allowed"]
    provider.play(*(Answer(calls=[Call("shell", {"command": each})]) for each in commands), "Done.")
    shown = await converse(start, [b"too risky\n", b"a\n"])
    assert all(part in shown for part in (b"touch refused #", b"\\r", b"\\x1b", b"\\u200b", b"[red]", b"these 2 lines"))
    assert sorted(path.name for path in root.iterdir()) == ["allowed", "f"]
    assert "Refused: too risky" in str(provider.last.body)


@pytest.mark.parametrize(
    ("path", "body", "counts"),
    [
        ("pkg/test_a.py", "-assert x", True),
        ("src/a.test.ts", "deleted file mode 100644", True),
        ("conftest.py", "new file mode 100644", True),
        ("pyproject.toml", '+addopts = "-k nothing"', True),
        ("verify.py", "+pass", True),
        ("tests/test_new.py", "new file mode 100644", False),
        ("pyproject.toml", '+version = "2"', False),
        ("src/latest.py", "+diff --git a/tests/a b/tests/a", False),
    ],
)
def test_which_changes_could_fake_a_pass(path, body, counts):
    assert changed_tests(f"diff --git a/{path} b/{path}\n{body}\n", "python ./verify.py") == [path] * counts


async def test_a_call_of_any_tool_is_shown_and_can_be_approved(start, provider, root, tmp_path):
    tools = f"""
from pathlib import Path
from gearshift import tool

@tool(approval=True)
def deploy(target: str, regions: list[str]) -> None:
    Path({str(tmp_path)!r}, target).touch()
"""
    fill(root, {"mine.py": tools})
    provider.play(Answer(calls=[Call("deploy", {"target": "prod", "regions": ["eu\x1b[2K"]})]), "Done.")
    shown = await converse(start, [b"y\n"], "--tools", "mine:deploy")
    assert all(part in shown for part in (b"deploy(", b'target="prod"', b'regions=["eu\\u001b[2K"]'))
    assert (tmp_path / "prod").exists()
