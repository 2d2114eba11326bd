"""The seam by which a run is steered from outside, as a conversation steers its turns."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gearshift.runtime.run import Run
    from gearshift.types.result import Effect
    from gearshift.types.tool import Toolset


class Host:
    """This one leaves a run as it is."""

    provisional = False
    """The run may not be wanted. Until `Run.confirm` it only reads and writes text, and its clock stands still."""
    instructions = ""
    """Added to the orchestrator's own."""
    own: Collection[str] = ()
    """The names of the tools that it adds. They wait for no lock."""
    attributes: Mapping[str, Any] = MappingProxyType({})
    """Added to the run's span."""

    def begin(self, run: Run) -> None:
        """The run has been made, and has done nothing yet."""

    def tools(self, usual: Toolset) -> Toolset:
        """What to offer a model in place of the orchestrator's or the specialist's tools."""
        return usual

    def calling(self) -> None:
        """A model has begun to write a tool call, which may yet wait for its arguments, approval or a lock."""

    async def carry(self, call: Callable[[], Awaitable[Any]], effect: Effect, timeout: float | None) -> Any:
        """Make a tool call that has effects outside the workspace."""
        return await call()
