"""`Orchestrator.conversation`: a live dialogue in which each turn is a run."""
