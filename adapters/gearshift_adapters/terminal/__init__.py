"""The display of runs in a terminal or a plain log."""

from gearshift_adapters.terminal.progress import watch
from gearshift_adapters.terminal.summary import print_summary
from gearshift_adapters.terminal.text import printable

__all__ = ["print_summary", "printable", "watch"]
