"""A private copy of a workspace."""

from __future__ import annotations

import asyncio
import math
import threading
from pathlib import Path

import anyio

from gearshift import WorkspaceError
from gearshift.internal import in_thread
from gearshift_adapters.coding.files import Files
from gearshift_adapters.coding.folder import run_command, wait_briefly
from gearshift_adapters.coding.hooks import ForkState, RunState
from gearshift_adapters.coding.patch import Patch
from gearshift_adapters.coding.real import RealFolder
from gearshift_adapters.coding.shell import Command, CommandResult
from gearshift_adapters.coding.views import Views
from gearshift_adapters.coding.working_copy import WorkingCopy


class Fork(Files):
    """A private copy of a workspace, made by `fork()` and ended by `commit()` or `discard()`."""

    def __init__(self, copy: WorkingCopy, parent: Files) -> None:
        above = parent._state if isinstance(parent, Fork) else None
        super().__init__(copy, parent._settings, Views(copy, above.views if above else None))
        self._state: ForkState = ForkState(copy, self._views, above.run if above else RunState(copy.changes))
        self._copy = copy
        self._parent = parent._folder
        self._start = copy.changes

    @property
    def root(self) -> Path:
        """The copy's folder, for tools and checks of your own. It blocks until the copy is complete."""
        return self._copy.lend()

    async def fork(self) -> Fork:
        """A private copy of this one, changes included."""
        self._copy.require_open()
        if self._copy.behind:
            await in_thread(self._copy.catch_up)
        return Fork(WorkingCopy(self._copy.snapshot, self._copy), self)

    async def diff(self) -> str:
        """How it differs from the real folder as that was when first forked, as a patch for `git apply`."""
        if self._copy.behind and not self._copy.ended:
            scan = in_thread(self._copy.catch_up)
            patient = self._copy.lent and anyio.current_effective_deadline() == math.inf
            await (scan if patient else wait_briefly(scan))  # if not lent, a command was cut short
        return Patch.of(self._copy.changes)

    async def commit(self) -> None:
        """Apply its changes to what it was forked from and end it, or raise `WorkspaceError` and apply none."""
        await asyncio.shield(in_thread(self._hand_over))
        await self.discard()

    async def discard(self) -> None:
        """End it without applying it. A large copy goes on being deleted in the background."""
        if not self._copy.ended:
            self._copy.ended = True
            removal = threading.Thread(target=self._copy.remove, name="gearshift-removal", daemon=False)
            removal.start()
            if isinstance(self._parent, RealFolder):
                await wait_briefly(in_thread(removal.join))

    def _hand_over(self) -> None:
        copy = self._copy
        copy.require_open()
        if copy.snapshot.taken.done():
            copy.snapshot.taken.result()
        copy.catch_up()
        if paths := copy.left_in_stash():
            raise WorkspaceError(f"The uncommitted work on {', '.join(paths)} was left in the fork's git stash.")
        self._parent.adopt(self._start, copy.changes)

    async def _test(self) -> CommandResult:
        """A fork that nothing has touched shares the baseline's run."""
        run, copy = self._state.run, self._copy
        if run.first_test and copy.changes is run.carried and not copy.provided:
            return await asyncio.shield(run.first_test)
        return await super()._test()

    async def _try_first(self, command: str, timeout: float, task: str) -> CommandResult:
        shared: asyncio.Future[CommandResult] = asyncio.get_running_loop().create_future()
        if command == self._settings.test:
            self._state.run.first_test = shared
        try:
            shared.set_result(await super()._try_first(command, timeout, task))
            return shared.result()
        finally:
            shared.cancel()

    async def _passes_unchanged(self, command: Command) -> bool:
        """Whether the run has changed nothing, and what it began with, if anything, is not needed for a pass."""
        if (patch := await self.diff()) != Patch.of(self._state.run.carried) or not patch:
            return not patch
        untouched = Fork(WorkingCopy(self._copy.snapshot), self)
        try:
            return not (await run_command(untouched._folder, command, keep=False)).failure
        finally:
            await untouched.discard()
