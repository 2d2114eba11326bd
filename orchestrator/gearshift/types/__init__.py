"""The public values. Nothing here runs a model, a tool or a plan."""
