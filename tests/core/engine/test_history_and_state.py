"""Histories, state folders and journals that are not as a run would like them."""

import asyncio
import contextlib
import dataclasses
import json
import os
import sqlite3
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import anyio
import numpy as np
import pytest
from tests.core.conversation.helpers import Desk, say, say_and_interrupt, talker
from tests.core.journal.crashing import Memory
from tests.provider import Provider
from tests.support import about, agent_of, nap, notices, seen, watch

from gearshift import Budget, ConfigError, Limits, Message, Model, Orchestrator, Result, StorageError, Task, tool
from gearshift._util import threads
from gearshift.testing import Call, ScriptedBackend, Turn

RULE = Message("system", "Answer in French.")


async def test_a_system_message_is_sent_as_one_and_its_run_opens_again(tmp_path):
    async with Provider(respond=lambda exchange: "Oui.") as provider:
        model = Model("openai/m", base_url=f"{provider.url}/v1")
        async with Orchestrator(standard=model, instructions="Be brief.", state=tmp_path) as agent:
            first, again = [await agent.run("Yes?", history=[RULE], run_id="r") for _ in range(2)]
    (exchange,) = provider.exchanges
    assert exchange.body["messages"] == [
        {"role": "system", "content": "Be brief.\n\nAnswer in French."},
        {"role": "user", "content": "Yes?"},
    ]
    assert again.messages[0] == Result[str].model_validate_json(first.model_dump_json()).messages[0] == RULE


async def test_a_system_message_outlasts_compaction():
    talk = [Message(role, "word " * 400) for role in ("user", "assistant") * 20]
    model = ScriptedBackend("ok")
    await Orchestrator(standard=model.model(window=4_000)).run("go", history=[*talk[:6], RULE, *talk[6:]], plan=False)
    assert RULE in model.requests[0].messages and len(model.requests[0].messages) < 12


async def test_an_unknown_role_is_refused_but_opens_where_it_was_stored():
    agent = agent_of(ScriptedBackend("ok"))
    with pytest.raises(ConfigError, match="Unknown role 'ai'"):
        await agent.run("go", history=[Message("ai", "Hello.")])
    stored = json.loads((await agent.run("go", history=[RULE])).model_dump_json())
    stored["messages"][0]["role"] = "ai"
    assert Result[str].model_validate_json(json.dumps(stored)).messages[0] == Message("user", RULE.text)


@pytest.mark.parametrize("text", [None, [{"type": "text", "text": "Hi"}]])
async def test_a_message_whose_text_is_no_string_is_refused(text):
    with pytest.raises(ConfigError, match="Give a string"):
        await agent_of(ScriptedBackend()).run("go", history=[Message("user", text)])


@dataclasses.dataclass
class Ticket:
    number: int
    tags: set
    client: object = dataclasses.field(default_factory=threading.Lock)


@pytest.mark.parametrize("own", [True, False], ids=["the task's deps", "the map's deps"])
async def test_a_task_with_other_deps_never_gets_an_earlier_answer(tmp_path, own):
    agent = agent_of(ScriptedBackend("First."), state=tmp_path)

    async def summary(deps):
        async with agent.map([Task(1, "Summarise.", deps if own else None)], deps=None if own else deps) as results:
            return await anext(results)

    assert (await summary(Ticket(1, {"a", "b"}))).output == "First."
    assert (await summary(Ticket(1, {"b", "a"}))).output == "First."
    other = await summary(Ticket(2, {"a", "b"}))
    assert (other.output, other.error, "different deps" in other.reason) == (None, "ConfigError", True)


class Plain:
    def __init__(self, number):
        self.number = number


def row_of(number):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        return database.execute("select ?", [number]).fetchone()


@pytest.mark.parametrize("make", [Plain, row_of, np.arange, np.int64, lambda number: SimpleNamespace(number=number)])
async def test_deps_are_told_apart_whatever_holds_their_data(tmp_path, make):
    agent, outputs = agent_of(ScriptedBackend("First."), state=tmp_path), []
    for number in 1, 1, 2:
        async with agent.map([Task(1, "Summarise.", make(number))]) as results:
            outputs.append((await anext(results)).output)
    assert outputs == ["First.", "First.", None]


async def test_a_journal_with_no_digest_of_deps_still_matches(tmp_path):
    agent = agent_of(ScriptedBackend("First."), state=tmp_path)
    await agent.run("Summarise.", run_id="1")
    async with agent.map([Task(1, "Summarise.", {"ticket": 2})]) as results:
        assert (await anext(results)).output == "First."


async def test_a_read_only_state_folder_is_refused_before_any_call():
    with tempfile.TemporaryDirectory() as name:
        async with agent_of(ScriptedBackend("ok"), state=name) as agent:
            await agent.run("go")
        for file in Path(name).iterdir():
            file.chmod(0o666)
        Path(name).chmod(0o555)
        agent, user = agent_of(ScriptedBackend(), state=name), os.geteuid()
        os.seteuid(user or 65_534)  # no folder is read-only to root
        try:
            with pytest.raises(StorageError, match="Cannot write to the state folder"):
                await agent.run("go")
        finally:
            os.seteuid(user)
            Path(name).chmod(0o700)


class Busy(Memory):
    def __init__(self, opening=0, writing=0):
        super().__init__(writing)
        self.opening = opening

    async def open(self, run_id):
        await anyio.sleep(self.opening)
        return await super().open(run_id)


@pytest.mark.looptime
@pytest.mark.parametrize(
    ("journal", "status", "final", "wall"),
    [
        ({"opening": 2}, "ok", True, 3),
        ({"opening": 3.5}, "deadline", False, 4),
        ({"opening": 20}, "deadline", False, 4),
        ({"writing": 0.75}, "ok", True, 3),
        ({"writing": 20}, "ok", False, 4),
    ],
    ids=str,
)
async def test_waits_for_the_journal_are_bounded_and_counted(journal, status, final, wall):
    model, journal = ScriptedBackend(Turn("Hi.", first_token=1)), Busy(**journal)
    async with agent_of(model) as agent:
        started = anyio.current_time()
        result = await agent.run("go", route="standard", run_id="r", journal=journal, budget=Budget(seconds=4))
        assert (result.status, result.final) == (status, final)
        assert anyio.current_time() - started == about(result.timing.wall) and result.timing.wall <= wall + 0.05
        assert result.timing.waiting == about(result.timing.wall - result.timing.inference) and result.timing.waiting
        assert sum(each.seconds for each in result.trace.critical_path if each.span) == about(result.timing.wall)
        if status == "ok":  # the same call waits for what was left to the background
            assert (await agent.run("go", route="standard", run_id="r", journal=journal)).output == "Hi."


async def test_a_journal_held_by_another_connection_does_not_hold_a_run_past_its_deadline(tmp_path):
    async with agent_of(ScriptedBackend(then="Hi."), state=tmp_path) as agent:
        await agent.run("go", run_id="first")
        with closing(sqlite3.connect(tmp_path / "journal.sqlite", isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            result = await agent.run("go", run_id="r", budget=Budget(seconds=1))
        assert (result.status, result.cost.calls, "journal" in result.reason) == ("deadline", 0, True)
        assert result.timing.waiting >= 1
        assert (await agent.run("go", run_id="r")).status == "ok"


@pytest.mark.looptime
@pytest.mark.parametrize("seconds", [4.5, 30], ids=["hurried", "waited in vain"])
async def test_an_answer_that_stood_beside_a_background_job_stands_on_resuming(seconds):
    journal, tools = Memory(), [tool(nap, background=True)]
    model = ScriptedBackend(Turn(calls=[Call("nap", seconds=99)], first_token=1), Turn("Early.", first_token=1))
    options = {"route": "standard", "run_id": "r", "journal": journal}
    first, events = await watch(agent_of(model, tools=tools), "go", budget=Budget(seconds=seconds), **options)
    assert (first.output, "hurry" in notices(events)) == ("Early.", seconds < 5)
    del journal.entries["result"]
    assert (await agent_of(ScriptedBackend(), tools=tools).run("go", **options)).output == "Early."


@pytest.mark.looptime
@pytest.mark.parametrize("saved_after", [0, 60])
async def test_a_restored_conversation_does_not_wait_for_an_effect_that_was_running(saved_after):
    model = ScriptedBackend(Call("book", table="4"), "Hello.")
    agent = talker(model, tools=[Desk(seconds=30).book])
    async with agent.conversation() as chat:
        await say_and_interrupt(chat, "Book 4.", after=1)
        await anyio.sleep(saved_after)
        saved = chat.save()
    async with agent.conversation(history=saved) as chat:
        await say(chat, "Well?")
    told = seen(model.requests[-1])
    assert ("outcome is unknown" in told, "still running" in told) == (not saved_after, bool(saved_after))


async def test_threads_left_from_a_burst_end_under_light_use(monkeypatch):
    monkeypatch.setattr(threads, "_IDLE_SECONDS", 0.3)
    together, used = threading.Barrier(60), set()

    def work(wait: bool):
        used.add(threading.current_thread())
        return together.wait(10) if wait else 0

    agent = agent_of(
        ScriptedBackend([Call("work", wait=True)] * 60, "ok"), tools=[work], limits=Limits(concurrent_tools=60)
    )
    await agent.run("go", route="standard")
    give_up = time.monotonic() + 10
    while sum(each.is_alive() for each in used) > 3 and time.monotonic() < give_up:
        await threads.in_thread(lambda: work(False))
        await asyncio.sleep(0.001)
    assert len(used) >= 60 and sum(each.is_alive() for each in used) <= 3
