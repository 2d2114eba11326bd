"""`gearshift resume`."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option

from gearshift_adapters.cli.options import AgentOptions, Json, Temporal


def resume(
    run_id: Annotated[str, Argument(metavar="ID", help="The run, as `gearshift runs` lists it.")],
    options: AgentOptions,
    approve: Annotated[list[str] | None, Option(metavar="CALL", help="Allow this call. It may be repeated.")] = None,
    refuse: Annotated[list[str] | None, Option(metavar="CALL", help="Refuse this call. It may be repeated.")] = None,
    reason: Annotated[str, Option(metavar="TEXT", help="What the model is told of the refused calls.")] = "",
    as_json: Json = False,
    temporal: Temporal = None,
) -> None:
    """Go on with a run that paused or was cut off.

    Give the models and tools that it had. It keeps its budget, unless --seconds, --risk or --usd gives a new one. It
    pauses again at any call that is not answered.
    """
    from gearshift import ConfigError
    from gearshift_adapters.cli.running import await_worker, finish, follow, put_off

    if both := set(approve or ()) & set(refuse or ()):
        raise ConfigError(f"{both.pop()} is given to both --approve and --refuse. Choose one.")
    if reason and not refuse:
        raise ConfigError("--reason goes with --refuse. Name the call to refuse.")
    approvals: dict[str, bool | str] = {**dict.fromkeys(approve or (), True), **dict.fromkeys(refuse or (), reason)}
    renewed = (options.seconds, options.risk, options.usd) != (None, None, None)
    if temporal is None:
        agent, budget = options.build(approve=put_off)
        finish(follow(agent, agent.resume_stream(run_id, approvals, budget=budget if renewed else None), as_json))
    else:
        client, budget = options.remote(temporal)
        finish(await_worker(client.resume(run_id, approvals, budget=budget if renewed else None), as_json))
