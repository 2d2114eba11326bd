"""The seam by which a run is steered from outside, as a conversation steers its turns."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gearshift.result import Effect
    from gearshift.run import Run
    from gearshift.tools.tool import Toolset


class Host:
    """This one leaves a run as it is."""

    provisional = False
    """The run may not be wanted. Until `Run.confirm` it only reads and writes text, and its clock stands still."""
    instructions = ""
    """Added to the orchestrator's own."""
    own: Collection[str] = ()
    """The names of the tools that it adds. They wait for no lock."""

    def begin(self, run: Run) -> None:
        """The run has been made, and has done nothing yet."""

    def tools(self, usual: Toolset) -> Toolset:
        """What to offer a model in place of the orchestrator's or the specialist's tools."""
        return usual

    async def carry(self, call: Callable[[], Awaitable[Any]], effect: Effect, timeout: float | None) -> Any:
        """Make a tool call that has effects outside the workspace."""
        return await call()
