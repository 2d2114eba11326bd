"""How many of a small local model's plans can be used. Workers and tools are scripted, so only the planner is judged.

python benchmarks/local_planner.py [--show]
"""

import argparse
import asyncio
from typing import Any

from pydantic import BaseModel

from gearshift import Limits, Model, Orchestrator, tool
from gearshift.events import Notice
from gearshift.testing import ScriptedBackend

MODEL = "local/smollm2-1.7b"


class Hit(BaseModel):
    url: str
    title: str


@tool(read_only=True)
def search(query: str) -> list[Hit]:
    """Search the web."""
    return [Hit(url=f"page-{number}", title=f"{query} {number}") for number in range(3)]


@tool(read_only=True)
def read_page(url: str) -> str:
    """The text of a page."""
    return f"The text of {url}."


@tool(read_only=True)
def list_files(folder: str) -> list[str]:
    """The paths of the files in a folder."""
    return [f"{folder}/a", f"{folder}/b"]


@tool(read_only=True)
def read_file(path: str) -> str:
    """The text of a file."""
    return f"The text of {path}."


@tool(read_only=True)
def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Rain in {city}."


def send_email(to: str, body: str) -> None:
    """Send an email."""


TASKS = [
    ("Write a haiku about rain and a limerick about snow, then say which is funnier.", []),
    ("Explain TCP and UDP, and recommend one for a video call.", []),
    ("Name three Baltic capitals, then write a sentence about each.", []),
    ("Draft a job advert for a baker, review it, and write the final version.", []),
    ("Get the weather in Oslo and in Lima, and say where a picnic is wiser.", [weather]),
    ("Get the weather in Rome and email it to team@example.com.", [weather, send_email]),
    ("Search for articles on heat pumps, summarise each result, and merge the summaries.", [search, read_page]),
    ("Read every file in the folder notes, and list the open questions in them.", [list_files, read_file]),
    ("Read error.log, work out what went wrong, and decide what to look at next.", [list_files, read_file]),
    ("Find reviews of e-bikes, pick the best model, and email it to team@example.com.", [search, send_email]),
]


def sample(schema: dict[str, Any]) -> Any:
    """Some value that fits a step's schema."""
    if "properties" in schema:
        return {name: sample(each) for name, each in schema["properties"].items()}
    if schema.get("type") == "array":
        return [sample(schema.get("items", {}))]
    return {"object": {}, "integer": 1, "number": 1, "boolean": True}.get(schema.get("type"), "something")


async def main(show: bool) -> None:
    worker = ScriptedBackend(then=lambda request: sample(request.schema) if request.schema else "Done.").model()
    planner = Model(MODEL, params={"temperature": 0, "max_tokens": 600})
    at_once = repaired = 0
    for task, tools in TASKS:
        agent = Orchestrator(standard=worker, planner=planner, tools=tools, limits=Limits(replans=0))
        async with agent, agent.stream(task, plan=True, route="standard") as run:
            notices = [event async for event in run if isinstance(event, Notice)]
        kinds = [notice.kind for notice in notices]
        usable = run.result.status == "ok" and "plan_abandoned" not in kinds
        at_once += usable and "plan_repair" not in kinds
        repaired += usable and "plan_repair" in kinds
        print(f"{'usable' if usable else 'UNUSABLE':8} {', '.join(kinds) or '-':28} {task}", flush=True)
        if show:
            plans = [span.content["messages"][-1].text for span in run.result.trace.spans if span.kind == "plan"]
            print(*plans, *(notice.text for notice in notices), run.result.reason or "", sep="\n", flush=True)
    print(f"{at_once + repaired} of {len(TASKS)} plans ran to an answer, {repaired} of them after a repair.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--show", action="store_true", help="print each plan")
    asyncio.run(main(parser.parse_args().show))
