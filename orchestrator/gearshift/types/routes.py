"""Routes: immutable, nestable descriptions of which models work on a step, and how."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal, get_args

from pydantic_core import core_schema

from gearshift._util.validation import require_choice, require_count, require_number
from gearshift.errors import ConfigError
from gearshift.types.model import Lane


@dataclass(frozen=True, slots=True)
class Route:
    """Which models work on a step, and how.

    It is the base of `Single`, `Cascade`, `Relay`, `Race`, `Backstop`, `Ensemble` and `Council`.
    """

    kind: ClassVar[str]

    def tiers(self) -> Iterator[str]:
        """Every tier or specialist that the route names."""
        raise NotImplementedError

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        serializer = core_schema.plain_serializer_function_ser_schema(_to_json)
        return core_schema.no_info_plain_validator_function(_from_json, serialization=serializer)


@dataclass(frozen=True, slots=True)
class Single(Route):
    """One model, with tools."""

    kind = "single"
    tier: str
    """The name of a tier or a specialist."""
    lane: Lane | None = field(default=None, kw_only=True)
    """Replaces the usual lane of the tier's models."""
    index: int = field(default=0, kw_only=True)
    """Which of the tier's models is tried first. Past the last, it counts from the first again."""
    lookahead: str | None = field(default=None, kw_only=True)
    """A tier that guesses each turn's tool calls while it is written, so that `guessable` reads start sooner."""

    def __post_init__(self) -> None:
        if not isinstance(self.tier, str):
            raise ConfigError(f"Single takes the name of a tier or specialist, not {self.tier!r}.")
        if self.lane is not None:
            require_choice("lane", self.lane, get_args(Lane))
        if not isinstance(self.lookahead, str | None):
            raise ConfigError(f"Single's lookahead takes the name of a tier, such as 'fast', not {self.lookahead!r}.")
        require_count("Single's index", self.index, low=0)

    def tiers(self) -> Iterator[str]:
        yield self.tier

    def __str__(self) -> str:
        name = f"{self.tier}[{self.index}]" if self.index else self.tier
        notes = [f"{self.lane} lane"] * bool(self.lane) + [f"lookahead {self.lookahead}"] * bool(self.lookahead)
        return f"{name} ({', '.join(notes)})" if notes else name


@dataclass(frozen=True, slots=True, init=False)
class _Group(Route):
    routes: tuple[Route, ...]

    def __init__(self, *routes: Route | str) -> None:
        if not routes:
            raise ConfigError(f"{type(self).__name__} needs at least one route, such as 'fast'.")
        object.__setattr__(self, "routes", tuple(map(as_route, routes)))

    def tiers(self) -> Iterator[str]:
        for route in self.routes:
            yield from route.tiers()

    def __str__(self) -> str:
        return f"{self.kind}({', '.join(map(str, self.routes))})"


@dataclass(frozen=True, slots=True, init=False)
class Cascade(_Group):
    """Routes that are tried in turn. When an answer is not accepted, the next route is told why."""

    kind = "cascade"


@dataclass(frozen=True, slots=True, init=False)
class Relay(_Group):
    """Tiers that work in turn on one transcript and one fork. The next takes over when one cannot go on."""

    kind = "relay"
    routes: tuple[Single, ...]

    def __init__(self, *routes: Single | str) -> None:
        _Group.__init__(self, *routes)
        if stray := [each for each in self.routes if not isinstance(each, Single)]:
            raise ConfigError(f"Relay takes tiers and Singles, not {stray[0]}. A Cascade can hold any route.")


@dataclass(frozen=True, slots=True, init=False)
class Race(_Group):
    """Routes that start at once. The first accepted answer wins, and the rest are cancelled.

    With `agree=2`, two accepted answers must match, by value or by `key`.
    """

    kind = "race"
    agree: int
    key: Callable[[Any], object] | None = field(compare=False)

    def __init__(self, *routes: Route | str, agree: int = 1, key: Callable[[Any], object] | None = None) -> None:
        _Group.__init__(self, *routes)
        require_count("Race's agree", agree)
        if agree > len(routes):
            raise ConfigError(f"Race has agree={agree} but {len(routes)} routes. Add routes or lower agree.")
        object.__setattr__(self, "agree", agree)
        object.__setattr__(self, "key", key)

    def __str__(self) -> str:
        text = _Group.__str__(self)
        return text if self.agree == 1 else f"{text[:-1]}, agree={self.agree})"


@dataclass(frozen=True, slots=True, init=False)
class Backstop(_Group):
    """A preferred route, and a backup beside it whose answer stands if the preferred one has none in time."""

    kind = "backstop"

    def __init__(self, preferred: Route | str, backup: Route | str) -> None:
        _Group.__init__(self, preferred, backup)

    @property
    def preferred(self) -> Route:
        """The route whose answer wins if it comes in time."""
        return self.routes[0]

    @property
    def backup(self) -> Route:
        """The route whose answer stands otherwise."""
        return self.routes[1]


@dataclass(frozen=True, slots=True, init=False)
class Council(_Group):
    """The specialists that the task concerns answer side by side, and the `merger` tier merges their answers."""

    kind = "council"
    merger: str

    def __init__(self, *routes: Route | str, merger: str = "standard") -> None:
        _Group.__init__(self, *routes)
        object.__setattr__(self, "merger", merger)

    def tiers(self) -> Iterator[str]:
        yield from _Group.tiers(self)
        yield self.merger


@dataclass(frozen=True, slots=True)
class Ensemble(Route):
    """Parallel-distill-refine: drafts in parallel, distilled into a bounded summary, refined into one answer."""

    kind = "ensemble"
    drafts: int = 4
    """Drafts in each round."""
    rounds: int = 1
    drafter: str = "standard"
    """The tier that writes the drafts."""
    refiner: str = "standard"
    """The tier that distils them and writes the answer."""
    distill: Literal["summary", "top-k", "random-k"] = "summary"
    """What a round hands on: a summary, the drafts that the refiner ranks best, or random ones."""
    summary_tokens: int = 1_000
    """The bound on what one round hands to the next."""
    draft_tokens: int | None = None
    """Cut each draft at this length and distil it unfinished."""
    quorum: int | None = None
    """Move on once this many drafts are in."""
    draft_seconds: float | None = None
    """Cut the drafts after this long, and distil them unfinished."""
    keep: int = 2
    """The k of top-k and random-k."""
    spread: bool = False
    """Draw the drafts from each of the drafter's models in turn, not all from its first."""

    def __post_init__(self) -> None:
        for name in ("drafts", "rounds", "summary_tokens", "draft_tokens", "quorum", "keep"):
            if (value := getattr(self, name)) is not None:
                require_count(f"Ensemble's {name}", value)
        if self.draft_seconds is not None:
            require_number("Ensemble's draft_seconds", self.draft_seconds)
        require_choice("distiller", self.distill, ("summary", "top-k", "random-k"))
        if self.quorum is not None and self.quorum > self.drafts:
            raise ConfigError(f"Ensemble has quorum={self.quorum} but {self.drafts} drafts. Lower the quorum.")

    def tiers(self) -> Iterator[str]:
        yield self.drafter
        yield self.refiner

    def __str__(self) -> str:
        changed = [f"{f.name}={value}" for f in fields(self) if (value := getattr(self, f.name)) != f.default]
        return f"ensemble({', '.join(changed)})" if changed else "ensemble"


def draft_route(ensemble: Ensemble, number: int) -> Single:
    """The route of one of an ensemble's drafts."""
    return Single(ensemble.drafter, index=number if ensemble.spread else 0)


def lookaheads(route: Route) -> Iterator[str]:
    """The tiers that only guess in a route."""
    if isinstance(route, Single) and route.lookahead is not None:
        yield route.lookahead
    for part in route.routes if isinstance(route, _Group) else ():
        yield from lookaheads(part)


def as_route(route: Route | str) -> Route:
    """Expand the short forms: a tier's or specialist's name, and "ensemble"."""
    if isinstance(route, str):
        return Ensemble() if route == "ensemble" else Single(route)
    if not isinstance(route, Route):
        raise ConfigError(
            f"{route!r} is not a route. Give a tier's name, or a route such as Cascade('fast', 'standard')."
        )
    return route


_KINDS: dict[str, Callable[..., Route]] = {
    cls.kind: cls for cls in (Single, Cascade, Relay, Race, Backstop, Council, Ensemble)
}
_ONLY_IF_SET = ("index", "spread", "lookahead")
"""Options that the first release does not know. Leaving them out keeps all that it could run readable by it."""


def _to_json(route: Route) -> dict[str, Any]:
    data = {"kind": route.kind} | {f.name: getattr(route, f.name) for f in fields(route) if f.compare}
    data = {name: value for name, value in data.items() if value or name not in _ONLY_IF_SET}
    if isinstance(route, _Group):
        data["routes"] = [_to_json(part) for part in route.routes]
    return data


def _from_json(data: Any) -> Route:
    try:
        if not isinstance(data, dict):
            return as_route(data)
        options = dict(data)
        return _KINDS[options.pop("kind")](*map(_from_json, options.pop("routes", ())), **options)
    except (ConfigError, KeyError, TypeError) as error:
        raise ValueError(f"not a route: {error}") from error
