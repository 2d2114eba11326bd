import json

import pytest
from tests.core.journal.crashing import Memory
from tests.support import agent_of

from gearshift import Context, Race
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime


class Notes:
    """A workspace of lines, where an edit that is made twice shows."""

    def __init__(self, parent=None):
        self.parent, self.lines = parent, list(parent.lines) if parent else []
        self.tools = [self.add]

    async def add(self, line: str) -> None:
        """Add a line."""
        self.lines.append(line)

    def fork(self):
        return Notes(self)

    def diff(self):
        return "\n".join(self.lines[len(self.parent.lines) :])

    def commit(self):
        self.parent.lines[:] = self.lines

    def discard(self):
        pass


def write(request):
    turn = sum(message.role == "assistant" for message in request.messages)
    return Turn(calls=[Call("add", line=str(turn))], first_token=1) if turn < 2 else Turn("Done.", first_token=1)


def has_both(answer, context: Context):
    return context.workspace.lines == ["0", "1"]


@pytest.mark.parametrize("route", ["standard", Race("standard", "standard")], ids=str)
async def test_edits_are_made_again_in_a_new_fork_and_applied_once(route):
    endings = set()
    for writes in range(1, 100):
        notes, journal = Notes(), Memory(latency=0.01)
        agent = agent_of(ScriptedBackend(then=write), workspace=notes)
        options = {"route": route, "check": has_both, "run_id": "r", "journal": journal}
        if not await journal.crash(agent.run("Add two.", **options), writes=writes):
            break
        result = await agent.run("Add two.", **options)
        endings.add(result.status)
        assert result.patch == "0\n1"
        if result.status == "ok":
            assert notes.lines == ["0", "1"]
            assert [each.arguments["line"] for each in result.effects if not each.discarded] == ["0", "1"]
        else:
            assert "interrupted while applying" in result.reason
    assert endings == {"ok", "partial"}


async def test_a_rebuilt_fork_must_pass_its_check_again():
    notes, journal = Notes(), Memory(latency=0.01)
    agent = agent_of(ScriptedBackend(then=write), workspace=notes)
    options = {"route": "standard", "check": has_both, "run_id": "r", "journal": journal}
    await agent.run("Add two.", **options)
    for key in list(journal.entries)[::-1]:
        facts = journal.entries.pop(key)
        if '["commit",' in facts:
            journal.entries[key] = json.dumps([fact for fact in json.loads(facts) if fact[0] != "commit"])
            break
    notes.lines[:] = ["someone else's"]
    assert ((await agent.run("Add two.", **options)).status, notes.lines) == ("check_failed", ["someone else's"])
