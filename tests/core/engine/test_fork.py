"""A process that has made runs may fork. Each case is a program of its own, with a provider in a third process."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
PRELUDE = """
import json, multiprocessing, os, sqlite3, sys, time
from gearshift import Model, Orchestrator, tool
from gearshift.testing import Call, ScriptedBackend

URL, FOLDER = sys.argv[1:]

def in_child(work):
    sys.stdout.flush()
    if (pid := os.fork()) == 0:
        work()
        sys.exit()  # with the interpreter's whole clean-up
    assert os.waitpid(pid, 0)[1] == 0

def calling(name, **arguments):
    def reply(request):
        last = request.messages[-1]
        return last.text.split("\\n")[0] if last.role == "tool" else Call(name, **arguments)
    return ScriptedBackend(then=reply).model()
"""


@pytest.fixture(scope="module")
def url():
    command = [sys.executable, "-m", "tests.provider", "--chunks", "1"]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as provider:
        yield provider.stdout.readline().strip() + "/v1"


@pytest.fixture
def printed(url, tmp_path):
    def run(program):
        command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + program, url, tmp_path]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.split()

    return run


@pytest.mark.parametrize("backend", ["direct", "litellm"])
def test_parent_and_child_each_keep_their_own_connections(printed, backend):
    program = f"""
agent = Orchestrator(standard=Model("openai/m", base_url=URL, api_key="k", backend={backend!r}))
def ask():
    result = agent.run_sync("Hi.")
    print(result.output, result.cost.calls, result.timing.wall < 0.9)
ask()
in_child(ask)
ask()
"""
    assert printed(program) == ["w0", "1", "True"] * 3


def test_a_pool_of_workers_runs_sync_tools_and_shares_the_state_folder(printed):
    program = """
def double(number: int) -> int:
    return 2 * number

agent = Orchestrator(standard=calling("double", number=21), tools=[double], state=FOLDER)
def work(name):
    return agent.run_sync("Double it.", run_id=name).output

print(work("parent"))
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(*pool.map(work, "abcd"))
print(agent.run_sync("Double it.", run_id="c").final, work("again"))
"""
    assert printed(program) == ["42"] * 5 + ["True", "42"]


def test_what_was_learned_before_the_fork_is_stored_once_and_traces_are_still_exported(printed):
    program = """
agent = Orchestrator(standard=ScriptedBackend(then="Hi.").model(), state=FOLDER, exporters=[lambda t: print(t.run_id)])
agent.run_sync("Hi.", run_id="parent")
time.sleep(0.2)
in_child(lambda: agent.run_sync("Hi.", run_id="child"))
time.sleep(1.5)
print(*sqlite3.connect(f"{FOLDER}/learning.sqlite").execute("SELECT count(*) FROM observations").fetchone())
"""
    assert printed(program) == ["parent", "child", "2"]


def test_a_tool_may_fork_and_make_a_run_there(printed):
    program = """
inner = Orchestrator(standard=ScriptedBackend(then="inner").model())
def spawn() -> str:
    child = multiprocessing.get_context("fork").Process(target=lambda: print(inner.run_sync("Hi.").output, flush=True))
    child.start()
    child.join()
    return "outer"

print(Orchestrator(standard=calling("spawn"), tools=[spawn]).run_sync("Go.").output)
"""
    assert printed(program) == ["inner", "outer"]


def test_a_child_starts_an_mcp_server_of_its_own(printed):
    program = """
from gearshift_adapters.mcp import McpServer
with McpServer(command=sys.executable, args=["tests/adapters/mcp/server.py"], approval=False) as server:
    agent = Orchestrator(standard=calling("about"), tools=server.tools)
    ask = lambda: print(json.loads(agent.run_sync("Which process?").output)["pid"])
    ask()
    in_child(ask)
    ask()
"""
    before, child, after = map(int, printed(program))
    assert before == after != child


def test_a_living_child_does_not_stop_its_parent_from_hanging_up(printed):
    program = """
import socket, threading
from gearshift import Budget, Limits
server, (alive, release) = socket.create_server(("127.0.0.1", 0)), os.pipe()
model = Model("openai/m", base_url=f"http://127.0.0.1:{server.getsockname()[1]}/v1", api_key="k")
agent = Orchestrator(standard=model, limits=Limits(hedges=0))
run = threading.Thread(target=lambda: agent.run_sync("Hi.", budget=Budget(seconds=2)))
run.start()
connection, _ = server.accept()
if (pid := os.fork()) == 0:
    os.close(release)
    os.read(alive, 1)
    os._exit(0)
run.join()
connection.settimeout(10)
while connection.recv(65536):
    pass
print("hung-up")
"""
    assert printed(program) == ["hung-up"]
