"""An extension of the API reference that leaves a dataclass's private fields out of its signature."""

from typing import Any

import griffe


class PrivateFields(griffe.Extension):
    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        if isinstance(init := cls.members.get("__init__"), griffe.Function):
            init.parameters = griffe.Parameters(*(each for each in init.parameters if not each.name.startswith("_")))
