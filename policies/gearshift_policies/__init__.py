"""The built-in routing policies. They use gearshift's public names only, so yours can do all that they do."""

from gearshift_policies.adaptive import Adaptive
from gearshift_policies.simple import Escalating, Fixed

__all__ = ["Adaptive", "Escalating", "Fixed"]
