"""The model calls that a plan has yet to make, from which each step's share of the budget follows."""

from __future__ import annotations

import math
from collections.abc import Iterable

from gearshift.planning.graph import StepGraph
from gearshift.routing.context import Position
from gearshift.runtime.step import StepState, with_items
from gearshift.types.plan import in_order


class Workload:
    """The model steps of one plan and its rounds, with each item of a fan-out as one."""

    def __init__(self, graph: StepGraph) -> None:
        self._graph = graph
        self._all: set[StepState] = set()
        self._open: set[StepState] = set()
        self._after: dict[str, int] = {}
        self._soundness = 1.0
        self.recount()

    def add(self, states: Iterable[StepState]) -> None:
        added = [each for each in states if each.step.tool is None]
        self._all.update(added)
        self._open.update(added)

    def remove(self, states: Iterable[StepState]) -> None:
        for state in states:
            self._all.discard(state)
            self._open.discard(state)

    def end(self, state: StepState) -> None:
        self._open.discard(state)
        if state.ok:
            self._soundness *= 1 - state.risk

    def recount(self) -> None:
        """Work out again the chance that every finished step was right, since one of them counts no longer."""
        self._soundness = math.prod(1 - state.risk for state in with_items(self._graph.finished().values()))

    def measure_chains(self) -> None:
        """Count the model calls that must follow each step. A replan step is the planner's call and one step more."""
        steps = {state.id: state.step for state in self._graph.unfinished()}
        graph, self._after = in_order({name: self._graph.needs[name] for name in steps}), {}
        for name in reversed(graph):
            chain = self._after.get(name, 0) + (steps[name].tool is None) + steps[name].replan
            for need in graph[name]:
                self._after[need] = max(self._after.get(need, 0), chain)

    def position(self, state: StepState, *, sealed: bool) -> Position:
        """Where a step stands in the plan.

        One more step follows if the answer has to be written, and is assumed to until the plan is complete.
        """
        end = self._graph.only_end
        more = int(not sealed or end is None or end.step.each is not None)
        after = self._after.get(state.step.id, 0) if sealed else 0
        return Position(len(self._all) + more, len(self._open) + more, after + more, self._soundness)
