"""A folder of code for agents to work on: file tools, a shell, test checks, and private forks."""

from gearshift_adapters.coding.fork import Fork
from gearshift_adapters.coding.tampering import changed_tests
from gearshift_adapters.coding.workspace import Workspace

__all__ = ["Fork", "Workspace", "changed_tests"]
