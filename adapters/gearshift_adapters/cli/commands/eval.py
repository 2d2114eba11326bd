"""`gearshift eval`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from gearshift_adapters.cli.exits import FAILED, run_until_stopped
from gearshift_adapters.cli.options import Json, ModelOptions, state_folder, tell
from gearshift_adapters.cli.table_options import TableOptions
from gearshift_adapters.cli.user_code import import_from_here, load

if TYPE_CHECKING:
    from gearshift import Budget


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """What is compared, and how it is judged."""

    agent: Annotated[
        str | None,
        Option(
            metavar="MODULE:NAME",
            help="Your own Orchestrator, with its models, instructions, plans and tools. Its tools really run.",
        ),
    ] = None
    deps: Annotated[
        str | None, Option(metavar="MODULE:FUNCTION", help="With --agent: makes each run's deps from the task's row.")
    ] = None
    compare: Annotated[
        list[str] | None,
        Option(
            metavar="NAMES",
            help="Policies (a name or module:attribute) and pinned routes (fast, standard, planner, ensemble), "
            "with commas between. By default: adaptive,fast,standard; with --agent, agent,fast,standard.",
        ),
    ] = None
    seconds: Annotated[
        list[str] | None, Option(metavar="DEADLINES", help="Deadlines, such as 3,10,none. By default: none.")
    ] = None
    risk: Annotated[float | None, Option(metavar="P", help="Each run's accepted chance of being wrong or late.")] = None
    usd: Annotated[float | None, Option(metavar="N", help="The most to spend on each run, in US dollars.")] = None
    scorer: Annotated[
        str | None,
        Option(metavar="MODULE:FUNCTION", help="Says whether an answer is right. The router never sees it."),
    ] = None
    check: Annotated[
        str | None,
        Option(metavar="MODULE:FUNCTION", help="A check that the router may use. It is not given the expected answer."),
    ] = None

    def budgets(self) -> list[Budget]:
        from gearshift import Budget, ConfigError

        try:
            words = [word.lower() for word in _split(self.seconds)] or ["none"]
            deadlines = dict.fromkeys(None if word == "none" else float(word.removesuffix("s")) for word in words)
            return [Budget(seconds=deadline, risk=self.risk, usd=self.usd) for deadline in deadlines]
        except ValueError:
            raise ConfigError(f"--seconds is {','.join(words)!r}. Give numbers or none, such as 3,10,none.") from None
        except ConfigError as error:
            raise ConfigError(str(error).replace("Budget.", "--")) from None


def eval(
    tasks: Annotated[Path, Argument(metavar="TASKS", help="JSON Lines or CSV with task and expected, or lines.")],
    comparison: Comparison,
    table: TableOptions,
    options: ModelOptions,
    record: Annotated[
        Path | None, Option(metavar="FILE", help="Keep the calls here. Those it holds are not made again.")
    ] = None,
    replay: Annotated[
        Path | None, Option(metavar="FILE", help="Take every call from a recording: no key, network or cost.")
    ] = None,
    state: Annotated[
        Path | None, Option(metavar="FOLDER", help="What the router has learned. By default, yours or the agent's.")
    ] = None,
    seed: Annotated[bool, Option("--seed", help="Teach the router's state how each tier does on these tasks.")] = False,
    concurrency: Annotated[int, Option(metavar="N", min=1, max=1_000, help="Tasks at once.")] = 1,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Save a .png, .svg or .pdf of right answers against deadline.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Compare policies on your own tasks, across deadlines.

    The table goes to stdout. Only --seed changes what the router has learned. The exit status is 1 if a replay lacked
    a call, or every run failed.
    """
    from gearshift_adapters.cli.running import print_json
    from gearshift_adapters.evaluation import evaluate, plot_deadlines
    from gearshift_adapters.evaluation.display import print_scores, print_warnings, progress_bar
    from gearshift_adapters.evaluation.evaluate import CONTENDERS
    from gearshift_adapters.evaluation.plot import require_plottable
    from gearshift_adapters.task_files import read_tasks

    if plot:
        require_plottable(plot)
    rows = list(read_tasks(tasks, tell, template=table.task_template()))
    import_from_here()
    only_seed = seed and not comparison.compare and not comparison.seconds
    agent = load("--agent", comparison.agent)
    if agent is not None:
        tell("The agent's tools really run, for every task, contender and deadline, even in a replay.")
    with progress_bar() as progress:
        evaluation = evaluate(
            rows,
            models=None if (replay or agent) and options == ModelOptions() else options.models(),
            agent=agent,
            deps=load("--deps", comparison.deps),
            contenders=() if only_seed else _split(comparison.compare) or CONTENDERS,
            budgets=comparison.budgets(),
            scorer=load("--scorer", comparison.scorer),
            check=load("--check", comparison.check),
            output=table.output_type(),
            record=record,
            replay=replay,
            state=state if agent else state_folder(state),
            seed=seed,
            concurrency=concurrency,
            progress=progress,
        )
        report = run_until_stopped(evaluation)
    (print_json if as_json else print_scores)(report)
    print_warnings(report)
    if plot:
        plot_deadlines(report.curves(), plot, title=f"{len(rows):,} tasks, with 95% intervals")
    outcomes = {trial.outcome for score in (*report.scores, *report.seeded) for trial in score.trials}
    if "not_recorded" in outcomes or outcomes == {"failed"}:
        raise Exit(FAILED)


def _split(values: list[str] | None) -> list[str]:
    """The items of an option that may be repeated, or hold commas."""
    items = (item.strip() for value in values or () for item in value.split(","))
    return list(dict.fromkeys(filter(None, items)))
