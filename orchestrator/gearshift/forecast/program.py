"""Routes as programs of a few primitive moves that can be simulated. Routes that begin alike share moves."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import groupby
from typing import NamedTuple
from weakref import WeakValueDictionary

from gearshift.errors import ConfigError
from gearshift.forecast.learning.latency import REPLY_TOKENS
from gearshift.types.routes import Backstop, Cascade, Council, Ensemble, Race, Relay, Route, Single, draft_route

_CLEAR_MAJORITY = 0.75
_DISTILLING = 0.7
"""What a summary of drafts costs, as a share of an answer."""
_MENDING = 0.4
"""What going on from another stint costs, as a share of doing the whole step."""
_HANDOVER = 1.1
"""How much longer a draft holds a shared processor when the next starts on it, wanted or not, during its check."""


class AttemptDistribution(NamedTuple):
    """How one endpoint's attempts at this step are distributed on one lane."""

    median: float
    """Seconds, all told."""
    common: float
    """The spread of log seconds that attempts at one step share."""
    own: float
    """The rest of that spread."""
    doubt: float
    """The spread of what might be true of its median. It widens the distribution, and keeps its mean."""
    wrong: float
    prompt_usd: float
    reply_usd: float


class Scenario(NamedTuple):
    """Everything that a simulation depends on."""

    distributions: tuple[AttemptDistribution, ...]
    """Each model on its usual lane, then any other lanes."""
    rejected: tuple[int, ...]
    """For each model, its attempts that have already failed on this step."""
    within: float
    across: float
    length_correlation: float
    """This and the two before it are those of `ErrorCorrelation`."""
    check_miss_rate: float
    deadline: float
    due: float
    """An answer after this is late. It is before the deadline when a first token is wanted sooner."""


class RouteScore(NamedTuple):
    seconds: float
    usd: float
    p_wrong: float
    p_late: float


class Placement(NamedTuple):
    """Where a tier's calls go."""

    slot: int
    """Its place in `Scenario.distributions`."""
    model: int
    """The place of the same model on its usual lane. A lane changes nothing that a model writes."""
    queue: str
    places: float
    shares_processor: bool


class ModelLayout(NamedTuple):
    """Everything that a route's moves depend on."""

    placements: Mapping[Single, Placement]
    checked: bool
    typed: bool
    tools: bool


@dataclass(frozen=True, eq=False)
class CallNode:
    """One attempt by one model. `slot` and `model` are its `Placement`'s, and `number` counts that model's attempts."""

    slot: int
    model: int
    number: int
    stretch: float
    """How many times longer than usual it takes."""
    share: float
    """How much of a usual reply it writes."""
    after: CallNode | None
    """The call whose place in a queue it must wait for."""


@dataclass(frozen=True, eq=False)
class RaceNode:
    parts: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class SequenceNode:
    first: Node
    second: Node


@dataclass(frozen=True, eq=False)
class PartNode:
    """A node that takes a share of its time and money."""

    whole: Node
    share: float


@dataclass(frozen=True, eq=False)
class BackstopNode:
    preferred: Node
    backup: Node


@dataclass(frozen=True, eq=False)
class VoteNode:
    parts: tuple[Node, ...]
    votes: int
    comparable: bool


@dataclass(frozen=True, eq=False)
class MergeNode:
    """Unless `shortcut` is accepted first, `writer` reads a quorum of `parts` and answers."""

    parts: tuple[Node, ...]
    quorum: int
    shortcut: Node | None
    writer: Node
    calls: float
    patience: float
    """The most seconds that it waits for the quorum."""


Node = CallNode | RaceNode | SequenceNode | PartNode | BackstopNode | VoteNode | MergeNode
_Queues = defaultdict[str, list[Node]]

_nodes: WeakValueDictionary[tuple[object, ...], Node] = WeakValueDictionary()


def _node(kind: type[Node], *fields: object) -> Node:
    """Equal nodes are one object, so a simulation plays each once and looks it up by identity."""
    return _nodes.setdefault((kind, *fields), kind(*fields))  # type: ignore[arg-type]


def singles(route: Route) -> Iterator[Single]:
    """The lone models that a route is made of, in the order that it names them."""
    if isinstance(route, Single):
        yield replace(route, lookahead=None) if route.lookahead else route
    elif isinstance(route, Ensemble):
        yield from (draft_route(route, number) for number in range(route.drafts))
        yield Single(route.refiner)
    else:
        for part in getattr(route, "routes", ()):
            yield from singles(part)
        if isinstance(route, Council):
            yield Single(route.merger)


def to_program(route: Route, layout: ModelLayout) -> Node:
    keyed = isinstance(route, Race) and route.key is not None
    return _Compiler(layout, keyed).compile(route, defaultdict(list), Counter())


class _Compiler:
    def __init__(self, layout: ModelLayout, keyed: bool) -> None:
        self._placements = layout.placements
        self._checked = layout.checked
        self._tools = layout.tools
        self._comparable = layout.typed or keyed
        self._numbers: Counter[int] = Counter()

    def compile(self, route: Route, ahead: _Queues, beside: Counter[str], share: float = 1.0) -> Node:
        """`beside` counts the calls that start together in each queue, and `ahead` lists those already placed."""
        match route:
            case Single():
                return self._call(self._placements[next(singles(route))], ahead, beside, share)
            case Relay():
                first, *rest = (
                    self._later(leg, beside) if at else self.compile(leg, ahead, beside)
                    for at, leg in enumerate(route.routes)
                )
                return _in_turn([first, *(_node(PartNode, each, _MENDING) for each in rest)])
            case Cascade():
                # The widest rung is numbered first, so that it is the same moves as that race on its own.
                rungs = sorted(enumerate(route.routes), key=lambda rung: -len(list(rung[1].tiers())))
                nodes = {at: self.compile(rung, defaultdict(list) if at else ahead, beside) for at, rung in rungs}
                return _in_turn([nodes[at] for at in sorted(nodes)])
            case Race():
                parts = self._side_by_side(route.routes, ahead, beside)
                if route.agree > 1:
                    return _node(VoteNode, parts, route.agree, self._comparable)
                alike = groupby(zip(route.routes, parts, strict=True), key=lambda pair: pair[0])
                return _at_once([_at_once([part for _, part in group]) for _, group in alike])
            case Backstop():
                return _node(BackstopNode, *self._side_by_side(route.routes, ahead, beside))
            case Council():
                parts = self._side_by_side(route.routes, ahead, beside)
                writer = self._later(Single(route.merger), beside)
                return _node(MergeNode, parts, len(parts), None, writer, 1.0, math.inf)
            case Ensemble():
                return self._ensemble(route, ahead, beside)
        raise ConfigError(f"There is no forecast for {route!r}. Use one of gearshift's own routes.")

    def _call(self, placement: Placement, ahead: _Queues, beside: Counter[str], share: float) -> Node:
        queue, together = ahead[placement.queue], max(beside[placement.queue], 1)
        if self._tools:  # each turn queues anew, so the drafts take turns and all end late
            after = None
            stretch = share * (together if placement.shares_processor else max(1, together / placement.places))
        else:
            after, stretch = queue[-int(placement.places)] if len(queue) >= placement.places else None, share
            if placement.shares_processor:
                is_followed = together > len(queue) + placement.places
                stretch *= min(together, placement.places) * (_HANDOVER if is_followed else 1)
        self._numbers[placement.model] += 1
        queue.append(
            _node(CallNode, placement.slot, placement.model, self._numbers[placement.model], stretch, share, after)
        )
        return queue[-1]

    def _later(self, route: Route, beside: Counter[str]) -> Node:
        return self.compile(route, defaultdict(list), beside)

    def _ensemble(self, route: Ensemble, ahead: _Queues, beside: Counter[str]) -> Node:
        share = min(1.0, (route.draft_tokens or math.inf) / REPLY_TOKENS)
        drafts = [draft_route(route, number) for number in range(route.drafts)]
        parts = self._side_by_side(drafts, ahead, beside, share)
        shortcut = None
        if share == 1 and self._checked:
            shortcut = _at_once(parts)
        elif share == 1 and route.drafts > 1:
            shortcut = _node(VoteNode, parts, math.ceil(_CLEAR_MAJORITY * route.drafts), self._comparable)
        writer = self._later(Single(route.refiner), beside)
        # Further rounds are charged as more calls, and earn no credit until feedback shows some.
        calls = route.rounds * (share + _DISTILLING * (route.distill == "summary")) + 1 - share
        patience = math.inf if route.draft_seconds is None else max(route.draft_seconds, 1e-6)
        return _node(MergeNode, parts, route.quorum or route.drafts, shortcut, writer, calls, patience)

    def _side_by_side(
        self, routes: Sequence[Route], ahead: _Queues, beside: Counter[str], share: float = 1.0
    ) -> tuple[Node, ...]:
        beside = beside | Counter(self._placements[next(singles(route))].queue for route in routes)
        return tuple(self.compile(route, ahead, beside, share) for route in routes)


def _at_once(parts: Sequence[Node]) -> Node:
    return _node(RaceNode, tuple(parts)) if len(parts) > 1 else parts[0]


def _in_turn(parts: Sequence[Node]) -> Node:
    return reduce(lambda first, second: _node(SequenceNode, first, second), parts)
