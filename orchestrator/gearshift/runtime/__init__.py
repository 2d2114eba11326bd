"""The state of a run and its steps, and the seams on it: hooks, checkpoints, the effect gate and locks."""
