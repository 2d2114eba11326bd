"""Tool calls: one from approval to result, and those of a model's turn together."""
