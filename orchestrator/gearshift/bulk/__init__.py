"""`Orchestrator.map`: when to start each of many runs."""
