"""Runs that are cut off after an effect. `python -m tests.compatibility.interrupted_runs FILE` saves their journals."""

import asyncio
import json
import sys
from pathlib import Path

from tests.core.journal.crashing import Memory, World
from tests.core.journal.test_workspaces import Notes

from gearshift import Cascade, Council, Ensemble, Orchestrator, Plan, Race, Single, Specialist, Step, tool
from gearshift.testing import Call, ScriptedBackend, Turn

STEPS = [
    {"id": "a", "task": "Write to a."},
    {"id": "b", "tool": "send", "args": {"to": "b"}, "needs": ["a"]},
    {"id": "c", "task": "Write to c, after ${b}."},
]
RUNS = {
    "single": {"route": "standard"},
    "single on a lane": {"route": Single("standard", lane="priority")},
    "cascade": {"route": Cascade("fast", "standard"), "check": lambda answer: "standard" in answer},
    "race": {"route": Race("fast", "standard", "standard")},
    "race with a vote": {"route": Race("fast", "standard", agree=2)},
    "nested": {"route": Race(Cascade("fast", "standard"), Race("standard", "planner"))},
    "ensemble": {"route": "ensemble"},
    "ensemble with options": {"route": Ensemble(drafts=3, rounds=2, drafter="fast", quorum=2, summary_tokens=500)},
    "council": {"route": Council("law", "tax")},
    "chosen by the policy": {},
    "given plan": {"plan": Plan([Step(**step) for step in STEPS]), "route": "standard"},
    "written plan": {"plan": True, "route": "standard"},
    "loosely written plan": {"plan": True, "route": "standard"},
    "revised plan": {"plan": True, "route": "standard", "check": lambda answer: answer.startswith("again")},
    "workspace": {"route": Race("fast", "standard"), "check": lambda answer: "done" in answer},
}
LAST_ATTEMPT = {"cascade": "main/standard", "given plan": "c/", "written plan": "c/", "revised plan": "again/"}
LAST_ATTEMPT["loosely written plan"] = "c/"
FIRST_TOKEN = {"fast": 0.01, "standard": 0.05, "planner": 0.09}


class Scene:
    """Every attempt sends two letters and answers. With `stalls`, the last one's model hangs after its first letter."""

    def __init__(self, name, *, stalls=False):
        self.name = name
        self.world = World(lambda: 0)
        self.notes = Notes() if name == "workspace" else None
        self.backend = ScriptedBackend(then=self.reply)
        self.stalled = asyncio.Event() if stalls else None

    async def reply(self, request):
        if request.purpose == "plan":
            revising = request.messages[-1].role == "notice"
            steps = [step | {"retries": 2} for step in STEPS] if "loosely" in self.name else STEPS
            return json.dumps({"steps": [{"id": "again", "task": "${b}? Again."}] if revising else steps})
        if request.purpose in ("distill", "select"):
            return '{"specialists": ["law", "tax"]}'
        attempt, first_token = f"{request.step_id}/{request.model.id}", FIRST_TOKEN[request.model.id]
        turn = sum(message.role == "assistant" for message in request.messages)
        if self.stalled and turn == 1 and attempt.startswith(LAST_ATTEMPT.get(self.name, "")):
            self.stalled.set()
            await asyncio.Event().wait()
        if request.purpose == "draft" and self.name != "ensemble":  # those of the plain ensemble agree on a letter
            return Turn(f"Idea {len(self.backend.requests)}.", first_token=first_token)
        calls = [Call("brew"), Call("send", to=f"{attempt}/{turn}")]
        calls += [Call("add", line=str(turn))] if self.notes else []
        return Turn(calls=calls, first_token=first_token) if turn < 2 else f"{attempt} is done"

    async def run(self, journal, route="fast"):
        @tool(read_only=True, background=True)
        async def brew() -> str:
            """Make tea."""
            return "brewed"

        agent = Orchestrator(
            **{tier: self.backend.model(tier, price=(1, 2)) for tier in FIRST_TOKEN},
            tools=[brew, self.world.send],
            specialists={"law": Specialist("Law"), "tax": Specialist("Tax")},
            workspace=self.notes,
            policy=lambda context: route,
        )
        return await agent.run("Do it.", run_id="r", journal=journal, **RUNS[self.name])


async def interrupt(name):
    scene, journal = Scene(name, stalls=True), Memory()
    running = asyncio.ensure_future(scene.run(journal, Cascade("standard", "planner")))
    await scene.stalled.wait()
    await asyncio.sleep(0.3)
    kept = {"entries": dict(journal.entries), "sent": list(scene.world.sent)}
    running.cancel()
    await asyncio.wait([running])
    return kept


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps({name: asyncio.run(interrupt(name)) for name in RUNS}, indent=1) + "\n")
