"""Records what a run has finished, so that the same call can pick it up again."""
