"""`gearshift doctor`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from gearshift_adapters.cli.exits import FAILED, run_until_stopped
from gearshift_adapters.cli.options import Json, ModelOptions

if TYPE_CHECKING:
    from gearshift_adapters.models.checkup import Checkup, Finding

_FIGURES = ("first token", "tokens/s")


def doctor(
    options: ModelOptions,
    seconds: Annotated[float, Option(metavar="N", help="How long each call may take.")] = 60,
    as_json: Json = False,
) -> None:
    """Try each tier's model: its key, speed and tool support.

    Each model gets two short calls, which its provider charges for.
    """
    from gearshift.internal import ModelPool, require_number
    from gearshift_adapters.cli.running import print_json
    from gearshift_adapters.models.checkup import check_up

    require_number("--seconds", seconds)
    tiers = options.models()
    preset = tiers.pop("preset")
    checkup = run_until_stopped(check_up(ModelPool(tiers, preset, {}), seconds))
    for finding in checkup.models:
        if finding.problem and options.base_url:
            finding.problem = finding.problem.replace("Model(api_key=...)", "GEARSHIFT_API_KEY")
    (print_json if as_json else _print)(checkup)
    if not checkup.ok:
        raise Exit(FAILED)


def _print(checkup: Checkup) -> None:
    from gearshift_adapters.terminal.console import cell, console, print_table

    out = console(stderr=False)
    print_table(out, map(_row, checkup.models), ("tier", "model", "key", *_FIGURES, "tools"), right=_FIGURES)
    if not checkup.ok:
        out.line()
    for problem in dict.fromkeys(finding.problem for finding in checkup.models if finding.problem):
        out.print(cell(problem, "red"))


def _row(finding: Finding) -> list[str]:
    return [
        ", ".join(finding.tiers),
        finding.model,
        finding.key or "-",
        "-" if finding.first_token is None else f"{finding.first_token:.2f} s",
        "-" if finding.tokens_per_second is None else f"{finding.tokens_per_second:,.0f}",
        {True: "yes", False: "no", None: "-"}[finding.tools],
    ]
