"""Measurements of `gearshift serve`."""
