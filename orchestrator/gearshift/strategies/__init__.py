"""Strategies carry out routes, one module for each kind."""
