"""The agent loop, and the strategies that nest it: one module for each kind of route."""
