import asyncio
import sys

import pytest
from tests.adapters.coding.helpers import PYTHON, fill, forked, is_dead, until, use
from tests.support import agent_of, tool_results

from gearshift import ToolError
from gearshift.testing import Call, ScriptedBackend
from gearshift_adapters.coding import Workspace
from gearshift_adapters.models.providers import PROVIDERS

linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process adopt its descendants")
DAEMON = "setsid env -i sh -c 'echo $$ > pid; exec sleep 600' & while [ ! -s pid ]; do sleep 0.01; done"


@linux
@pytest.mark.parametrize("start", ["sleep 600 & echo $! > pid", DAEMON])
async def test_a_child_that_holds_the_pipe_neither_delays_nor_outlives_the_command(workspace, root, start):
    assert await use(workspace, "shell", f"{start}; echo hi") == "hi\n"
    assert is_dead((root / "pid").read_text())


async def test_a_timeout_kills_the_command_and_gives_its_output_so_far(workspace, root):
    with pytest.raises(ToolError, match=r"^Timed out after 1 s.\nstarted$"):
        await use(workspace, "shell", "echo $$ > pid; echo started; sleep 600; echo x", timeout=1)
    assert is_dead((root / "pid").read_text())


@linux
async def test_cancelling_kills_all_that_was_started(workspace, root):
    task = asyncio.create_task(use(workspace, "shell", f"{DAEMON}; touch ready; sleep 600"))
    await until((root / "ready").exists)
    task.cancel()
    await until(lambda: task.done() and is_dead((root / "pid").read_text()))


@linux
async def test_a_killed_program_leaves_no_process_and_its_fork_is_swept(workspace, root, scratch, tmp_path):
    program = f"""
import asyncio
from gearshift_adapters.coding import Workspace
async def main():
    fork = await Workspace({str(root)!r}).fork()
    await fork.check("echo $$ > {tmp_path}/pid; touch {tmp_path}/ready; sleep 600")("")
asyncio.run(main())
"""
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", program)
    try:
        await until((tmp_path / "ready").exists)
        [theirs] = scratch.iterdir()
        async with forked(workspace):
            pass
        await until(lambda: list(scratch.iterdir()) == [theirs])
    finally:
        process.kill()
        await process.wait()
    await until(lambda: is_dead((tmp_path / "pid").read_text()))
    async with forked(workspace):
        assert theirs.exists()
    await until(lambda: not theirs.exists())


async def test_nothing_waits_for_input_or_a_pager(workspace, monkeypatch):
    monkeypatch.setenv("GIT_PAGER", "less")
    git = "git -c user.name=a -c user.email=a@example.com"
    command = f"cat; git init -q && {git} commit -q --allow-empty -m first && git --paginate log --format=%s"
    assert await use(workspace, "shell", command) == "first\n"


async def test_a_flood_without_newlines_keeps_its_start_and_end(workspace):
    flood = f"""{PYTHON} -c 'import os, sys; sys.stderr.write("start" + "x" * 10**6); os.write(1, b"\\xffend")'"""
    output = await use(workspace, "shell", flood)
    assert output.startswith("startx") and output.endswith("x\ufffdend") and "800,009 bytes left out" in output


async def test_a_failure_gives_its_status_and_pipes_close_quietly(workspace):
    with pytest.raises(ToolError, match=r"^Exit status 3.\ny$"):
        await use(workspace, "shell", "yes | head -1; exit 3")


async def test_commands_get_no_keys_unless_given_them(root, monkeypatch):
    names = [name for provider in PROVIDERS.values() for name in provider.key_variables]
    names += ["GEARSHIFT_API_KEY", "AWS_SECRET_ACCESS_KEY", "AWS_BEARER_TOKEN_BEDROCK", "HF_TOKEN"]
    for name in [*names, "TOKENIZERS_PARALLELISM"]:
        monkeypatch.setenv(name, name)
    workspace = Workspace(root, env={"TEST_TOKEN": "given"})
    command = f"echo ${' $'.join(names)} $TOKENIZERS_PARALLELISM $TEST_TOKEN"
    assert await use(workspace, "shell", command) == "TOKENIZERS_PARALLELISM given\n"
    assert (await workspace.check(f"{command}; false")("")).feedback.endswith(".\nTOKENIZERS_PARALLELISM given")


async def test_the_shell_needs_approval_and_runs_alone(workspace, root):
    fill(root, {"f": "old"})
    calls = [Call("shell", command="sleep 0.1; echo new > f"), Call("read_file", path="f")]
    for approve, expected in [(None, "old"), (lambda _: True, "new")]:
        agent = agent_of(ScriptedBackend(calls, "Done."), workspace=workspace, approve=approve)
        assert tool_results((await agent.run("Go.", route="standard")).messages)[1].text.startswith(f"1\t{expected}")
        assert (root / "f").read_text().strip() == expected


async def test_a_check_gives_the_end_of_the_output_with_relative_paths(workspace):
    async with forked(workspace) as fork:
        for place in (workspace, fork):
            verdict = await place.check('seq 5000; echo "$PWD/src/a.py:3 in $PWD"; exit 1')("")
            assert not verdict and verdict.feedback.endswith("5000\nsrc/a.py:3 in .") and len(verdict.feedback) < 3_200
    assert "Timed out" in (await workspace.check("sleep 600", timeout=0.1)("")).feedback


async def test_the_path_given_to_a_check_stays_one_argument(workspace, root):
    fill(root, {"a b; touch $(x)": "", "-v": ""})
    check = workspace.check("rm {path}")
    assert await check("", "a b; touch $(x)") and await check("", "-v")
    assert not list(root.iterdir())
    assert "outside the project" in (await check("", "../absent")).feedback


@pytest.mark.parametrize("written", ["{path}", '"{path}"', "'{path}'"])
async def test_a_check_takes_its_path_as_one_argument_however_it_is_quoted(workspace, root, written):
    (root / "a b").touch()
    assert await workspace.check(f"test -f {written}")("answer", "a b")
