import asyncio
import base64
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import anyio
import pytest
from tests.documents import pdf

from gearshift import Budget, ConfigError, Orchestrator, Plan, Step, ToolError
from gearshift.testing import Call, ScriptedBackend
from gearshift_adapters.mcp import McpServer

SCRIPT = Path(__file__).with_name("server.py")
STDIO = {"command": sys.executable, "args": [SCRIPT]}
KEY = {"Authorization": "Bearer sesame"}


@contextmanager
def http_process():
    with subprocess.Popen([sys.executable, SCRIPT, "http"], stdout=subprocess.PIPE) as process:
        try:
            yield {"url": f"http://127.0.0.1:{int(process.stdout.readline())}/mcp", "headers": KEY}
        finally:
            process.kill()


@pytest.fixture(scope="module")
def http():
    with http_process() as address:
        yield address


@pytest.fixture(scope="module", params=["stdio", "http"])
def server(request, http):
    with McpServer(**(STDIO if request.param == "stdio" else http)) as server:
        yield server


def named(server):
    return {each.name: each for each in server.tools}


def agent_for(server, *replies, **options):
    return Orchestrator(standard=ScriptedBackend(*replies, "Done.").model(), tools=server.tools, **options)


def told(result):
    return [message for message in result.messages if message.role == "tool"]


def text(words):
    return {"type": "text", "text": words}


def assert_gone(pid):
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def silent(pid_file):
    """A program that never answers, and does not stop when its input closes."""
    return {"command": "sh", "args": ["-c", 'echo $$ > "$0"; exec sleep 60', pid_file]}


def test_a_model_calls_a_tool_from_synchronous_code(server):
    result = agent_for(server, Call("echo", **{"self": 1, "a-b": [2]})).run_sync("Echo.", plan=False)
    assert '"arguments": {"self": 1, "a-b": [2]}' in told(result)[0].text
    assert [(effect.tool, effect.status) for effect in result.effects] == [("echo", "done")]


async def test_a_plan_refers_to_structured_content(server):
    steps = [Step(id="a", tool="echo", args={"n": 7}), Step(id="b", tool="echo", args={"m": "${a.arguments.n}"})]
    result = await agent_for(server).run("Echo.", plan=Plan(steps))
    assert result.steps[-1].output["arguments"] == {"m": 7}


async def test_every_page_is_listed_under_names_that_providers_take(server):
    tools = named(server)
    assert len(tools) == 15
    assert all(re.fullmatch(r"[a-zA-Z_][\w-]{0,63}", name, re.ASCII) for name in tools)
    assert tools["echo"].spec.parameters == {"type": "object", "properties": {}}
    reached = {name: (await tools[name]())["tool"] for name in list(tools)[8:]}
    assert len(set(reached.values())) == 7
    assert reached.items() >= {"files_read": "files_read", "git_log": "git.log", "_3d": "3d"}.items()


IMAGE = {"type": "image", "data": "AAAA", "mimeType": "image/png"}


@pytest.mark.parametrize(
    ("content", "structured", "expected"),
    [
        ([], None, None),
        ([text("a"), IMAGE], None, "a\n[image/png content, not shown]"),
        ([{"type": "resource", "resource": {"uri": "x:a", "text": "inside"}}], None, "inside"),
        ([{"type": "resource", "resource": {"uri": "x:a", "blob": "AAAA"}}], None, "[binary resource x:a, not shown]"),
        ([{"type": "resource_link", "uri": "x:a", "name": "a"}], None, "[link to a: x:a]"),
        ([text('{"b": 2, "a": 1}')], {"a": 1, "b": 2}, {"a": 1, "b": 2}),
        ([text("1"), text("2")], {"result": [1, 2]}, [1, 2]),
        ([text("12")], {"result": "12"}, "12"),
        ([text('{"result": 1}')], {"result": 1}, {"result": 1}),
        ([text("Stale data.")], {"a": 1}, {"a": 1, "_text": "Stale data."}),
    ],
)
async def test_results(server, content, structured, expected):
    assert await named(server)["reply"](content=content, structuredContent=structured) == expected


async def test_errors_reach_the_model(server):
    calls = [Call("reply", content=[text("disk full")], isError=True), Call("refuse")]
    result = await agent_for(server, calls).run("Try.", plan=False)
    failed, refused = told(result)
    assert failed.is_error and "disk full" in failed.text
    assert refused.is_error and "no such row" in refused.text


async def test_a_deadline_cancels_the_call_on_the_server(server):
    result = await agent_for(server, Call("hang", n=1)).run("Wait.", plan=False, budget=Budget(seconds=1))
    assert result.effects[0].status == "unknown"
    with anyio.fail_after(10):
        assert await named(server)["await_cancel"]() == {"n": 1}


async def test_a_timeout_cancels_the_call_on_the_server(http):
    async with McpServer(**http, timeout=1) as server:
        result = await agent_for(server, Call("hang", n=2)).run("Wait.", plan=False)
        assert "Timed out after 1 s" in told(result)[0].text
        with anyio.fail_after(10):
            assert await named(server)["await_cancel"]() == {"n": 2}


@pytest.mark.parametrize(("trusted", "refused"), [(False, [True, True]), (True, [False, True])])
async def test_read_only_hints_count_only_when_trusted(http, trusted, refused):
    async with McpServer(**http, trusted=trusted, approval=True, prefix="db_") as server:
        assert [each.name for each in server.tools if each.read_only] == ["db_peek"] * trusted
        result = await agent_for(server, [Call("db_peek"), Call("db_echo")]).run("Look.", plan=False)
    assert ["Refused" in message.text for message in told(result)] == refused


async def test_the_child_gets_no_keys_and_ends_with_the_block(monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    with pytest.raises(KeyError):  # the application's own error, in no group
        async with McpServer(**STDIO, env={"GIVEN": "1"}, cwd=tmp_path) as server:
            about = await named(server)["about"]()
            raise KeyError
    assert "OPENAI_API_KEY" not in about["env"]
    assert (about["env"]["GIVEN"], about["cwd"]) == ("1", str(tmp_path.resolve()))
    assert_gone(about["pid"])
    with pytest.raises(ToolError, match="closed"):
        await named(server)["echo"]()


async def test_a_server_that_dies_fails_its_calls_and_can_be_opened_again():
    async with McpServer(**STDIO) as server:
        agent = agent_for(server, [Call("hang"), Call("die")], Call("echo"), "Done.", Call("echo"))
        result = await agent.run("Try.", plan=False)
        assert ["has stopped" in message.text for message in told(result)] == [True] * 3
    async with server:
        assert not told(await agent.run("Again.", plan=False))[0].is_error


async def test_an_http_server_that_dies():
    with http_process() as address:
        async with McpServer(**address) as server:
            for name in ("die", "echo"):
                with pytest.raises(ToolError, match="cannot be reached"):
                    await named(server)[name]()
    with pytest.raises(ConfigError, match=r"did not start.*url"), McpServer(**address):
        pass


async def test_closing_fails_a_call_in_flight():
    async with McpServer(**STDIO) as server:
        waiting = asyncio.create_task(named(server)["hang"]())
        await named(server)["echo"]()
    with pytest.raises(ToolError):
        await waiting


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"command": "no-such-program"}, "'no-such-program' did not start.*No such file"),
        ({"command": "sh", "args": ["-c", "echo TOKEN is not set >&2"]}, "It wrote:\nTOKEN is not set"),
        ({"command": sys.executable, "args": [SCRIPT, "endless"]}, "past 1000 pages"),
    ],
)
def test_a_failed_start_says_why(settings, message):
    with pytest.raises(ConfigError, match=message), McpServer(**settings):
        pass


def test_a_refused_key_is_explained_and_not_shown(http):
    with pytest.raises(ConfigError, match="HTTP 401") as caught, McpServer(url=http["url"] + "?key=secret"):
        pass
    assert "secret" not in str(caught.value)


def test_a_silent_server_is_stopped(tmp_path):
    with pytest.raises(ConfigError, match="start_timeout"), McpServer(**silent(tmp_path / "pid"), start_timeout=0.5):
        pass
    assert_gone(int((tmp_path / "pid").read_text()))


async def test_cancelling_the_start_leaves_no_process(tmp_path, server):
    with anyio.move_on_after(0.5) as scope:
        async with McpServer(**silent(tmp_path / "pid")):
            pass
    assert scope.cancelled_caught
    assert_gone(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "either a command"),
        ({"command": "a", "url": "http://127.0.0.1"}, "not both"),
        ({"command": "a", "args": "b c"}, "args"),
        ({"command": "a", "headers": KEY}, "use env"),
        ({"command": "a", "trusted": "false"}, "trusted"),
        ({"command": "a", "timeout": -1}, "timeout"),
        ({"url": "127.0.0.1/mcp"}, "must be like"),
        ({"url": "http://127.0.0.1", "env": {"A": "b"}}, "use headers"),
        ({"url": "http://127.0.0.1", "headers": {"Authorization": "secret\n"}}, "headers.Authorization"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ConfigError, match=message) as caught:
        McpServer(**settings)
    assert "secret" not in str(caught.value)


def test_misuse(server):
    with pytest.raises(ConfigError, match="not open"):
        _ = McpServer(**STDIO).tools
    with pytest.raises(ConfigError, match="already open"), server:
        pass


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(ConfigError, match=r"pip install '/path/to/gearshift\[mcp\]'"):
        McpServer(**STDIO)


async def test_a_server_of_an_older_protocol():
    async with McpServer(command=sys.executable, args=[SCRIPT.with_name("older_server.py")]) as server:
        assert await named(server)["greet"]() == "Hello."


async def test_odd_schemas_load_and_text_against_an_output_schema_is_the_result():
    async with McpServer(command=sys.executable, args=[SCRIPT.with_name("older_server.py"), "odd"]) as server:
        result = await agent_for(server, [Call(name) for name in named(server)]).run("Try.", plan=False)
    assert [(each.output, each.is_error) for each in result.effects] == [("Hello.", False)] * 7


async def test_a_picture_reaches_the_model_and_its_base64_does_not(server):
    data = base64.b64encode(b"\x89PNG" + bytes(99)).decode()
    blocks = [IMAGE | {"data": data}, {"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"}]
    calls = [Call("reply", content=blocks), Call("reply", content=blocks, structuredContent={"content": blocks})]
    for message in told(await agent_for(server, calls).run("Look.", plan=False)):
        assert [image.url for image in message.images] == [f"data:image/png;base64,{data}"]
        assert data not in message.text and "UklGRg" not in message.text


async def test_a_pdf_reaches_the_model_under_its_name_and_its_base64_does_not(server):
    data = base64.b64encode(pdf()).decode()
    blocks = [{"type": "resource", "resource": {"uri": "file:///bills/May%20bill.pdf", "blob": data}}]
    calls = [Call("reply", content=blocks), Call("reply", content=blocks, structuredContent={"content": blocks})]
    messages = told(await agent_for(server, calls).run("Read.", plan=False))
    assert [[(each.name, each.url) for each in message.documents] for message in messages] == 2 * [
        [("May bill.pdf", f"data:application/pdf;base64,{data}")]
    ]
    assert not any(data in message.text for message in messages)


async def test_read_only_tools_are_guessable_if_the_user_says_so(http):
    async with McpServer(**http, trusted=True, guessable=True) as server:
        assert [each.name for each in server.tools if each.guessable] == ["peek"]
    with pytest.raises(ConfigError, match="trusted=True"):
        McpServer(**http, guessable=True)
