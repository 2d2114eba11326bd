"""The `gearshift` command."""

from gearshift_adapters.cli.app import main

__all__ = ["main"]
