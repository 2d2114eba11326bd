"""One module for each contender, written as its own documentation would write it.

Each has `connect(url, tools)`: an async context manager that gives `ask(task, streamed)`, which returns the answer.
With `streamed`, the answer is put together from the pieces that a user would be shown.
"""
