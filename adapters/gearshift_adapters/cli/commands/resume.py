"""`gearshift resume`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from gearshift_adapters.cli.exits import run_until_stopped
from gearshift_adapters.cli.options import AgentOptions, Json, Temporal, state_folder


def resume(
    run_id: Annotated[str, Argument(metavar="ID", help="The run, as `gearshift runs` lists it.")],
    options: AgentOptions,
    approve: Annotated[list[str] | None, Option(metavar="CALL", help="Allow this call. It may be repeated.")] = None,
    refuse: Annotated[list[str] | None, Option(metavar="CALL", help="Refuse this call. It may be repeated.")] = None,
    reason: Annotated[str, Option(metavar="TEXT", help="What the model is told of the refused calls.")] = "",
    later: Annotated[
        bool, Option("--later", help="Only store the answers. The run goes on when its own command is repeated.")
    ] = False,
    as_json: Json = False,
    temporal: Temporal = None,
) -> None:
    """Go on with a run that paused or was cut off.

    Give the models and tools that it had. It keeps its budget, unless --seconds, --risk or --usd gives a new one. It
    pauses again at any call that is not answered. For a task of a batch with --check or --output, give --later.
    """
    from gearshift import ConfigError
    from gearshift_adapters.cli.running import always_pause, await_worker, finish, follow

    if both := set(approve or ()) & set(refuse or ()):
        raise ConfigError(f"{both.pop()} is given to both --approve and --refuse. Choose one.")
    if reason and not refuse:
        raise ConfigError("--reason goes with --refuse. Name the call to refuse.")
    approvals: dict[str, bool | str] = {**dict.fromkeys(approve or (), True), **dict.fromkeys(refuse or (), reason)}
    if later:
        if temporal is not None or not approvals:
            raise ConfigError(
                "--later stores answers in the state folder. Give --approve or --refuse, and no --temporal."
            )
        run_until_stopped(_store(state_folder(options.state), run_id, approvals))
        echo("Stored. Repeat the command that started the run to go on.", err=True)
        return
    renewed = (options.seconds, options.risk, options.usd) != (None, None, None)
    if temporal is None:
        agent, budget = options.build(approve=always_pause)
        finish(follow(agent, agent.resume_stream(run_id, approvals, budget=budget if renewed else None), as_json))
    else:
        client, budget = options.remote(temporal)
        finish(await_worker(client.resume(run_id, approvals, budget=budget if renewed else None), as_json))


async def _store(state: Path, run_id: str, approvals: dict[str, bool | str]) -> None:
    from gearshift.internal import ApprovalLog, JournalLog
    from gearshift_adapters.state.journal import SqliteJournal

    journal = SqliteJournal(state)
    log = JournalLog(journal, run_id, await journal.open(run_id))
    try:
        ApprovalLog(log).answer(approvals)
        await log.flush()
    finally:
        await log.close()
