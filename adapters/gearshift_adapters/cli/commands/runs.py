"""`gearshift runs`."""

from __future__ import annotations

import json
from dataclasses import asdict
from datetime import timedelta
from typing import Annotated

from typer import Option, echo

from gearshift_adapters.cli.options import Json, State, state_folder

_MOST_DAYS = 36_500
_ID_WIDTH, _TASK_WIDTH = 40, 60


def runs(
    prune: Annotated[
        float | None, Option(metavar="DAYS", help="Delete the finished runs that are at least this old: 0 for all.")
    ] = None,
    unfinished: Annotated[
        bool, Option("--unfinished", help="List only unfinished runs; or prune them too, which forgets their effects.")
    ] = False,
    state: State = None,
    as_json: Json = False,
) -> None:
    """List the journalled runs, newest first, with the calls that wait for approval; or prune them."""
    from gearshift.internal import require_number
    from gearshift_adapters.state.journal import SqliteJournal
    from gearshift_adapters.terminal.text import one_line, waiting_call

    journal = SqliteJournal(state_folder(state))
    if prune is not None:
        require_number("--prune", prune, high=_MOST_DAYS)
        count = journal.prune(timedelta(days=prune), unfinished=unfinished)
        echo(json.dumps({"pruned": count}) if as_json else f"Pruned {count:,} run{'' if count == 1 else 's'}.")
        return
    listed = [run for run in journal.runs() if not (unfinished and run.finished)]
    if not listed:
        echo("There are no such runs. A run is journalled when it is given a --run-id.", err=True)
    width = min(_ID_WIDTH, max((len(run.run_id) for run in listed), default=0))
    for run in listed:
        if as_json:
            echo(json.dumps(asdict(run) | {"updated": run.updated.isoformat()}))
        else:
            when, task = run.updated.astimezone(), one_line(run.task, _TASK_WIDTH)
            echo(f"{when:%Y-%m-%d %H:%M}  {run.status:<12}  {one_line(run.run_id):<{width}}  {task}")
            for call in run.pending:
                echo(f"    {waiting_call(call)}")
