"""Simulated models, and ways to teach and question a router through the public API."""

import random

from gearshift import Orchestrator
from gearshift.testing import ScriptedBackend, Turn

TASK = "What does this function return?"


async def is_right(answer):
    return answer == "right"


def model(name, answer="right", *, seconds=1.0, **options):
    """`answer` and `seconds` may be functions of the task's text."""

    def reply(request):
        text, wait = (each(request.messages[0].text) if callable(each) else each for each in (answer, seconds))
        return Turn(text, first_token=wait)

    return ScriptedBackend(then=reply).model(name, **options)


def agent_with(fast=None, standard=None, **options):
    return Orchestrator(fast=fast or model("f", seconds=0.5), standard=standard or model("s", seconds=4), **options)


def sometimes_wrong(share, seed=0):
    draw = random.Random(seed)
    return lambda task: "wrong" if draw.random() < share else "right"


async def teach(agent, route, tasks, **options):
    for task in [TASK] * tasks if isinstance(tasks, int) else tasks:
        result = await agent.run(task, route=route, plan=False, **options)
        result.feedback(correct=result.output == "right")


async def forecast(agent, route, task=TASK, **options):
    return (await agent.explain(task, route=route, **options)).forecast
