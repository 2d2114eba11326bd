"""What is learned about models: plain data, changed only by observations, so that it can be stored and replayed."""
