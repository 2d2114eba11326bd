"""The outside world: model backends, storage, workspaces, the terminal and the command line."""
