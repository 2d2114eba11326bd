"""Plans: whether to make one, the planner that writes it, and the scheduler that runs its steps."""
