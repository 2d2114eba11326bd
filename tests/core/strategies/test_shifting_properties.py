"""Seeded jobs that are relayed and guessed at, under faults, cancellation and crashes."""

import asyncio
import random
import re
import sys
from collections import Counter
from dataclasses import replace

import anyio
import pytest
from tests.core.journal.crashing import Memory
from tests.core.strategies.jobs import Files
from tests.support import assert_valid_history, live_tasks, tool_results

from gearshift import Budget, Context, Limits, ModelError, Orchestrator, Relay, Single, Verdict, tool
from gearshift.testing import Call, ScriptedBackend, Turn

TURNS = 8


class Job:
    """Each turn's calls follow from the seed and the transcript. Guesses are right about half the time."""

    def __init__(self, seed, *, faults=False, pace=1.0, on_send=lambda to: None):
        self.seed, self.files, self.sent = seed, Files(), []
        self._faults, self._pace, self._chance = faults, pace, random.Random(seed)

        async def send(to: str) -> str:
            """Send a letter."""
            self.sent.append(to)
            on_send(to)
            await anyio.sleep(0.3 * pace)
            return "sent"

        @tool(read_only=True, guessable=True)
        async def letters() -> str:
            """Count the letters sent."""
            count = len(self.sent)
            await anyio.sleep(0.7 * pace)
            return f"{count} letters"

        self.tools = [tool(send, writes=lambda: "post"), tool(letters, reads=lambda: "post")]

    def calls(self, turn):
        chance, name = random.Random(f"{self.seed} {turn}"), f"f{turn % 2}"
        effects = [Call("edit", name=name, text=f"v{turn}"), Call("send", to=f"t{turn}")]
        return chance.sample([*effects, Call("read", name=name), Call("letters")], chance.randint(1, 4))

    def reply(self, request):
        turn, chance = sum(bool(message.calls) for message in request.messages), self._chance
        if request.purpose == "lookahead":
            return Turn(calls=self.calls(turn + chance.randint(0, 1)), first_token=chance.random() * self._pace)
        fault = {"error": ModelError("reset")} if self._faults and chance.random() < 0.15 else {}
        answered = any(message.text == "Early." for message in request.messages)
        if turn >= TURNS or (turn == 3 and not answered):
            return Turn("Done." if turn >= TURNS else "Early.", first_token=self._pace, **fault)
        return Turn(calls=self.calls(turn), first_token=0.5 * self._pace, seconds=self._pace, **fault)

    def run(self, lookahead="fast", state=None, **options):
        async def finished(answer, context: Context):
            return Verdict(answer == "Done.", "Go on.")

        backend = ScriptedBackend(then=self.reply)
        tiers = {tier: backend.model(tier) for tier in ("fast", "standard", "planner")}
        agent = Orchestrator(**tiers, tools=self.tools, workspace=self.files, limits=Limits(turns=5), state=state)
        legs = (Single(tier, lookahead=lookahead) for tier in ("standard", "standard", "planner"))
        return agent.run("Work.", route=Relay(*legs), check=finished, **options)

    def assert_sound(self, result, *, lost=()):
        """No effect came twice, every edit was kept, and every read saw all that came before it."""
        assert_valid_history(result.messages)
        assert set(Counter(self.sent).values()) <= {1}
        texts, letters = {}, 0
        calls = [call for turn in range(TURNS) for call in self.calls(turn)]
        for call, answer in zip(calls, tool_results(result.messages), strict=result.status == "ok"):
            if call.name == "edit":
                texts[call.arguments["name"]] = call.arguments["text"]
            elif call.name == "send":
                letters += call.arguments["to"] not in lost
            elif not answer.is_error:
                expected = (
                    f"{letters} letters" if call.name == "letters" else texts.get(call.arguments["name"], "nothing")
                )
                assert answer.text.partition("\n")[0] == expected
        assert self.files.texts == (texts if result.status == "ok" else {})


def untimed(messages):
    return [replace(each, text=re.sub(r"\n\[took .*\]$", "", each.text)) for each in messages]


@pytest.mark.looptime
async def test_the_history_is_the_same_with_and_without_lookahead():
    saved = 0
    for seed in range(30):
        plain, guessed = await Job(seed).run(lookahead=None), await (job := Job(seed)).run()
        job.assert_sound(guessed)
        assert (guessed.status, untimed(guessed.messages)) == ("ok", untimed(plain.messages))
        assert guessed.timing.wall <= plain.timing.wall + 1e-3
        saved += guessed.trace.saved_seconds
    assert saved > 1


@pytest.mark.looptime
async def test_faults_and_deadlines_repeat_no_effect_and_lose_no_edit():
    statuses, before = set(), live_tasks()
    for seed in range(60):
        job = Job(seed, faults=True)
        result = await job.run(budget=Budget(seconds=random.Random(seed).uniform(1, 40)))
        job.assert_sound(result)
        statuses.add(result.status)
        assert live_tasks() == before
    assert {"ok", "deadline"} <= statuses


@pytest.mark.looptime
async def test_a_crash_at_any_write_repeats_no_effect_and_loses_no_edit():
    for seed in range(60):
        job, journal = Job(seed, faults=seed % 2), Memory(latency=0.01)
        assert await journal.crash(job.run(run_id="r", journal=journal), writes=1 + seed % 40)
        result = await job.run(run_id="r", journal=journal)
        meant = {effect.arguments["to"] for effect in result.effects if effect.tool == "send"}
        job.assert_sound(result, lost=meant - set(job.sent))
        assert result.status == "ok"


@pytest.mark.parametrize("seed", range(3))
async def test_a_killed_process_repeats_no_effect_and_loses_no_edit(tmp_path, seed):
    program = f"""
import asyncio, sys
from tests.core.strategies.test_shifting_properties import Job
asyncio.run(Job({seed}, pace=0.1, on_send=lambda to: print(to, flush=True)).run(state=sys.argv[1], run_id="r"))
"""
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-c", program, tmp_path, stdout=asyncio.subprocess.PIPE
    )
    heard = await child.stdout.readline() + await child.stdout.readline()
    await asyncio.sleep(random.Random(seed).uniform(0, 0.1))
    child.kill()
    job = Job(seed, pace=0.001)
    job.sent += (heard + (await child.communicate())[0]).decode().split()
    result = await job.run(state=tmp_path, run_id="r")

    meant = {effect.arguments["to"] for effect in result.effects if effect.tool == "send"}
    job.assert_sound(result, lost=meant - set(job.sent))
    assert (child.returncode, result.status) == (-9, "ok")
