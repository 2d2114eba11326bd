"""The graph of a run's steps, over its first plan, the rounds that add to it, and every revision."""

from __future__ import annotations

from collections.abc import Mapping

from gearshift.runtime.step import StepState
from gearshift.types.plan import in_order

Needs = Mapping[str, list[str]]


class StepGraph:
    """The steps that still count, which are the finished ones and all of the latest plan's, and what each needs."""

    def __init__(self, steps: Mapping[str, StepState]) -> None:
        self._steps = steps
        self.needs: Needs = {}
        self.ends: list[StepState] = []
        """The steps that the answer comes from: those that no other needs."""
        self.fan_outs: list[StepState] = []
        """Those of earlier plans, oldest first, even if their ids have been taken since."""

    @property
    def only_end(self) -> StepState | None:
        return self.ends[0] if len(self.ends) == 1 else None

    def finished(self) -> dict[str, StepState]:
        """The steps that ended ok. A replan step has not finished until the steps that it added have."""
        return {name: state for name, state in self._steps.items() if all(each.ok for each in state.sources())}

    def unfinished(self) -> list[StepState]:
        return [state for name in self.needs if not (state := self._steps[name]).ok]

    def standing(self) -> dict[str, StepState]:
        """The steps that a round may build on: all but those that fell short in a plan which has been revised."""
        counting = self.finished().keys() | self.needs.keys()
        return {
            name: state for name, state in self._steps.items() if all(each.id in counting for each in state.sources())
        }

    def remember_fan_outs(self) -> None:
        self.fan_outs += [state for state in self._steps.values() if state.items and state not in self.fan_outs]

    def adopt(self, plan: Needs) -> None:
        """Let a valid plan replace the unfinished steps. A refused answer counts only if that plan builds on it."""
        finished, plan = self.finished(), self._resolved(plan)
        used = {need for needs in plan.values() for need in needs}
        kept = {name for name, state in finished.items() if state.rejection is None or name in used}
        counting = kept | (plan.keys() - finished.keys())
        self._become({name: needs for name, needs in {**self.needs, **plan}.items() if name in counting})

    def extend(self, replan: StepState, added: Needs) -> None:
        """Put the steps of a round in the place of the step that asked for it. Raises `PlanError` at a cycle."""
        added, before = self._resolved(added), self.needs[replan.id]
        used = {need for needs in added.values() for need in needs}
        last = [name for name in added if name not in used]
        graph = {**self.needs, **{name: [*before, *needs] for name, needs in added.items()}}
        in_order({**graph, replan.id: [*before, *last]})
        replan.stands_for = [self._steps[name] for name in last or before]
        self._become(self._resolved(graph))

    def _resolved(self, graph: Needs) -> Needs:
        """The graph without the replan steps that have had their round."""
        return {
            name: [source.id for need in needs for source in self._steps[need].sources()]
            for name, needs in graph.items()
            if self._steps[name].stands_for is None
        }

    def _become(self, graph: Needs) -> None:
        needed = {need for needs in graph.values() for need in needs}
        self.needs = graph
        self.ends = [state for name, state in self._steps.items() if name in graph and name not in needed]
