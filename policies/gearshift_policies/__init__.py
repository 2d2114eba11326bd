"""The built-in routing policies. They use gearshift's public names only, so yours can do all that they do."""

from gearshift_policies.adaptive import Adaptive

__all__ = ["Adaptive"]
