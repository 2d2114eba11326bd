"""Short ways to script a planner."""

import json

from tests.support import agent_of

from gearshift.testing import ScriptedBackend, Turn


def plan(*steps):
    return {"steps": list(steps)}


def step(id, *needs, **more):
    return {"id": id, "task": f"Do {id}.", "needs": needs, **more}


def use(id, name, *needs, each=None, **args):
    return {"id": id, "tool": name, "args": args, "needs": needs, "each": each}


def replan(id, *needs):
    return {"id": id, "replan": True, "needs": needs}


def slowly(*steps, **options):
    """The steps in the first half of a ten-second reply."""
    return Turn(json.dumps(plan(*steps))[:-2] + " , " * 100 + "]}", seconds=10, **options)


def starts(result, kind):
    return {span.step_id: span.start for span in reversed(result.trace.spans) if span.kind == kind}


def planned(planner, standard=None, **options):
    standard = standard or ScriptedBackend(then=lambda request: f"{request.step_id} done")
    return agent_of(standard, planner=planner, **options)


def asked(backend, step_id):
    """The last message of a step's last request."""
    return [request for request in backend.requests if request.step_id == step_id][-1].messages[-1].text
