"""Helpers for tests that drive an orchestrator with scripted models."""

import asyncio

import anyio
import pytest

from gearshift import Orchestrator
from gearshift.events import Notice, TextDelta


def agent_of(standard, *, fast=None, planner=None, **options):
    """An orchestrator over scripted backends. Each model is named after its tier."""
    backends = {"fast": fast, "standard": standard, "planner": planner}
    return Orchestrator(**{tier: each.model(tier) for tier, each in backends.items() if each}, **options)


def live_tasks():
    """The loop's tasks, less those that litellm starts whenever an earlier test's clients are collected."""
    return {task for task in asyncio.all_tasks() if "/litellm/" not in repr(task)}


async def watch(agent, task, **options):
    """Stream a run to its end, and return its result and events."""
    async with agent.stream(task, **options) as run:
        events = [event async for event in run]
    return run.result, events


def only(kind, events):
    return [event for event in events if isinstance(event, kind)]


def spoken(events):
    return "".join(event.text for event in only(TextDelta, events))


def notices(events):
    return [event.kind for event in only(Notice, events)]


def seen(request):
    """All the text that a request shows its model."""
    return "\n".join([request.system, *(message.text for message in request.messages)])


def tool_results(messages):
    return [message for message in messages if message.role == "tool"]


def by_step(**replies):
    """A scripted reply that depends on which step is asking."""
    return lambda request: replies[request.step_id]


def statuses(result):
    return {step.id: step.status for step in result.steps}


def about(seconds):
    """Virtual time, with room for the real time that passes while a thread runs."""
    return pytest.approx(seconds, abs=0.05)


def assert_valid_history(messages):
    """Every call has an id of its own and is followed at once by its result."""
    waiting, ids = [], []
    for message in messages:
        if message.role == "tool":
            assert message.call_id == waiting.pop(0)
        else:
            assert not waiting
            waiting = [call.id for call in message.calls]
            ids += waiting
    assert not waiting
    assert len(ids) == len(set(ids))


async def nap(seconds: float) -> str:
    """Sleep, then say for how long."""
    await anyio.sleep(seconds)
    return f"slept {seconds:g}"
