"""Plumbing that knows nothing of agents: threads, forks, queues, JSON and the checking of arguments."""
