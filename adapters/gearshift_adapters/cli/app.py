"""The application that holds the commands."""

from __future__ import annotations

import io
import sys
from importlib import import_module
from typing import Annotated

import typer

from gearshift_adapters.cli.exits import clean_exit
from gearshift_adapters.cli.groups import with_groups

COMMANDS = (
    "run",
    "resume",
    "chat",
    "explain",
    "doctor",
    "code",
    "batch",
    "eval",
    "report",
    "runs",
    "serve",
    "worker",
)


def main() -> None:
    """The console script."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    with clean_exit():
        build()(prog_name="gearshift")


def build() -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    app.callback()(_gearshift)
    for name in COMMANDS:
        command = getattr(import_module(f"gearshift_adapters.cli.commands.{name}"), name)
        # Typer has its own ideas about Ctrl-C and closed pipes, so they are caught before it sees them.
        app.command(name)(clean_exit()(with_groups(command)))
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"gearshift {version('gearshift')}")
        raise typer.Exit


def _gearshift(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Get the most reliable answer that fits a deadline, from a mix of fast and slow models."""
