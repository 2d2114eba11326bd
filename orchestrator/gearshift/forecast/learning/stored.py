"""The names under which learned state is stored."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

from pydantic import ConfigDict

T = TypeVar("T", bound=type[Any])


def stored_as(names: str) -> Callable[[T], T]:
    """Pin the stored names of a dataclass's fields, in their order, so that a field can be renamed and still load."""

    def pin(cls: T) -> T:
        stored = dict(zip((field.name for field in fields(cls)), names.split(), strict=True))
        cls.__pydantic_config__ = ConfigDict(
            alias_generator=lambda name: stored.get(name, name), serialize_by_alias=True
        )
        return cls

    return pin
