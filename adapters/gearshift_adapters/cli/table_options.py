"""The options by which `batch` and `eval` make tasks of a table's rows, and say what an answer is."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from gearshift_adapters.cli.user_code import load


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """How a row becomes a task, and the type of its answer."""

    template: Annotated[
        str | None, Option(metavar="TEXT", help='Makes each task from its columns: "Classify {subject}: {body}".')
    ] = None
    column: Annotated[str | None, Option(metavar="NAME", help="The column that holds the task, if not task.")] = None
    output: Annotated[
        str | None, Option(metavar="MODULE:TYPE", help="The type of each answer, from a module in this folder.")
    ] = None

    def task_template(self) -> str | None:
        from gearshift import ConfigError

        if self.column is not None and self.template is not None:
            raise ConfigError("Give --column or --template, not both.")
        return self.template if self.column is None else f"{{{self.column}}}"

    def output_type(self) -> Any:
        from gearshift.internal import output_type

        found = str if self.output is None else load("--output", self.output, "module:Type")
        output_type(found)
        return found
