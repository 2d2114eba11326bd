"""Runs that wait for approval. `python -m tests.compatibility.paused_runs FILE` saves their journals and results."""

import asyncio
import json
import sys
from pathlib import Path

from tests.core.journal.test_pausing import Shop

from gearshift import Budget, Ensemble, Message, Plan, Race, Step

RUNS = {
    "single": {"history": [Message("user", "Hello."), Message("assistant", "Hi.")], "instructions": "Be brief."},
    "race": {"route": Race("fast", "standard"), "budget": Budget(seconds=60, usd=1)},
    "ensemble": {"route": Ensemble(drafts=3)},
    "tool step": {"plan": Plan([Step(id="pay", tool="refund", args={"order": 7})])},
}


async def pause(name):
    shop = Shop()
    result = await shop.run(**RUNS[name])
    return {"entries": shop.journal.entries, "result": result.model_dump_json()}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps({name: asyncio.run(pause(name)) for name in RUNS}, indent=1) + "\n")
