"""Models that run on this machine, served by llama.cpp."""

from gearshift_adapters.models.local.backend import LocalBackend
from gearshift_adapters.models.local.presets import preset

__all__ = ["LocalBackend", "preset"]
