"""The record of what a run has finished, from which the same call picks it up again."""
