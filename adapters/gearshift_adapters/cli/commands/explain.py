"""`gearshift explain`."""

from __future__ import annotations

from gearshift_adapters.cli.exits import run_until_stopped
from gearshift_adapters.cli.options import AgentOptions, Json, TaskOptions


def explain(task: TaskOptions, options: AgentOptions, as_json: Json = False) -> None:
    """Show the route a task would take, and why.

    The task is routed as one step, and no model is called.
    """
    from gearshift_adapters.cli.running import print_json
    from gearshift_adapters.terminal.console import console
    from gearshift_adapters.terminal.decision import print_decision

    agent, budget = options.build()
    decision = run_until_stopped(agent.explain(task.read(), **task.run_options(budget)))
    (print_json if as_json else print_decision)(decision)
    if task.plan:
        console().print("This is for the task as one step. With --plan, a run routes each planned step by itself.")
