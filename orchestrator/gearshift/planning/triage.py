"""Triage: whether a task is worth planning, decided without a model."""

from __future__ import annotations

import math
import re
from typing import Literal

from gearshift.inference.client import ModelClient
from gearshift.models.call import measure
from gearshift.runtime.run import Run

_PASTED = re.compile(r"```.*?```|\"[^\"\n]*\"|“[^”\n]*”|`[^`\n]*`", re.DOTALL)
_ITEM = re.compile(r"^\s*(?:[-*•]|\d+[.)、])\s*", re.MULTILINE)
_CLAUSE = re.compile(r"[.;:,!?](?=\s|$)|[\n。；，、]|\b(?:and|then|also|plus)\b|并且|并|然后|以及", re.IGNORECASE)  # noqa: RUF001
_ORDER = re.compile(
    r"\W*(?:(?:please|first|next|finally|now|after that)\s+)*"
    r"(?:add|analy[sz]e|audit|benchmark|book|build|calculate|check|collect|compare|compute|convert|create|debug|delete"
    r"|deploy|design|document|draft|evaluate|extract|fetch|find|fix|gather|generate|identify|implement|investigate"
    r"|list|look|measure|merge|migrate|move|plan|port|prepare|produce|publish|rank|read|recommend|refactor|remove"
    r"|rename|replace|report|research|review|rewrite|run|search|send|split|summari[sz]e|test|translate|update|upgrade"
    r"|verify|write)\b"
    r"|.*?(?:迁移|重构|更新|实现|修复|编写|比较|调查|研究|总结|测试|部署|分析|翻译|添加|设计)",
    re.IGNORECASE,
)
_BREADTH = re.compile(r"\b(?:all|each|every|both|across|throughout)\b|所有|每个|全部", re.IGNORECASE)
_SEQUENCE = re.compile(r"\b(?:then|finally|after that|afterwards)\b|然后|最后", re.IGNORECASE)
_EDGE = 600


def triage(run: Run, models: ModelClient, *, has_tools: bool) -> bool | Literal["offer"]:
    """Whether to plan. With "offer" the wording says no, and the working model may still call `make_plan`."""
    request = run.request
    if request.plan != "auto":
        return request.plan is True
    if request.budget.first_token is not None:
        return False
    # One step that a final check can race and escalate usually beats a plan whose steps nothing can judge.
    threshold = 5 if request.check and not run.config.checks else 3
    if _parts(request.task.text) >= threshold:
        return fits_deadline(run, models)
    return has_tools and fits_deadline(run, models) and "offer"


def _parts(task: str) -> int:
    """A point for each thing that the task orders, and one each if it is broad, sequenced or a list of orders.

    Only its opening and closing are read, less quotations and code, so that pasted material adds nothing.
    """
    edges = task if len(task) <= 20 * _EDGE else f"{task[: 10 * _EDGE]}\n{task[-10 * _EDGE :]}"
    text = _PASTED.sub(" ", edges)
    text = text if len(text) <= 2 * _EDGE else f"{text[:_EDGE]}\n{text[-_EDGE:]}"
    orders = [clause for clause in _CLAUSE.split(_ITEM.sub("", text)) if _ORDER.match(clause)]
    if not orders:
        return 0
    broad = any(_BREADTH.search(order) for order in orders)
    return len(orders) + broad + bool(_SEQUENCE.search(text)) + (len(_ITEM.findall(text)) > 1)


def fits_deadline(run: Run, models: ModelClient) -> bool:
    """Whether there is time for the planner and two steps in a row, with half as much again to spare."""
    if run.deadline == math.inf:
        return True
    tokens = measure(run.config.instructions, [*run.request.history, run.request.task], ()).tokens
    planning = models.stats.call_seconds(models.endpoints("planner")[0], tokens, "plan")
    step = models.stats.call_seconds(models.endpoints("standard")[0], tokens)
    return 1.5 * (planning + 2 * step) <= run.seconds_left()
