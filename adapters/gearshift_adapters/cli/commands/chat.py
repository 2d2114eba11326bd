"""`gearshift chat`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from gearshift_adapters.cli.exits import FAILED, run_until_stopped
from gearshift_adapters.cli.options import AgentOptions

if TYPE_CHECKING:
    from gearshift import Orchestrator
    from gearshift.internal import Conversation


def chat(
    options: AgentOptions,
    first_token: Annotated[float, Option(metavar="N", help="Seconds within which each reply should begin.")] = 0.5,
    file: Annotated[
        Path | None, Option(metavar="PATH", help="Go on from this file if it exists, and save to it after each turn.")
    ] = None,
) -> None:
    """Hold a conversation, one line of stdin to a turn.

    Replies go to stdout, and each turn's time to first text goes to stderr. On a terminal, a new line interrupts the
    reply. /cancel stops background work, and Ctrl-D ends the conversation.
    """
    from gearshift.internal import require_number

    require_number("--first-token", first_token)
    agent, budget = options.build()
    conversation = agent.conversation(budget=replace(budget, first_token=first_token), history=_load(file))
    _save(conversation, file)  # a path that cannot be written is found before anything is said
    if not run_until_stopped(_hold(agent, conversation, file)):
        raise Exit(FAILED)


async def _hold(agent: Orchestrator, conversation: Conversation, file: Path | None) -> bool:
    from gearshift_adapters.cli.running import warmed
    from gearshift_adapters.terminal.dialogue import Dialogue

    try:
        async with warmed(agent), conversation:
            return await Dialogue(conversation, after_turn=lambda: _save(conversation, file)).hold()
    finally:
        _save(conversation, file)


def _load(file: Path | None) -> bytes | None:
    from gearshift import StorageError

    try:
        return file.read_bytes() if file else None
    except FileNotFoundError:
        return None
    except OSError as error:
        raise StorageError(f"Cannot read the conversation {file}: {error.strerror}.") from error


def _save(conversation: Conversation, file: Path | None) -> None:
    import tempfile

    from gearshift import StorageError

    if file is None:
        return
    try:
        target = file.resolve()
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".gearshift-") as folder:
            draft = Path(folder, "conversation")
            draft.touch(mode=0o600)
            draft.write_text(conversation.save(), encoding="ascii")
            draft.replace(target)
    except OSError as error:
        raise StorageError(f"Cannot save the conversation to {file}: {error.strerror}.") from error
